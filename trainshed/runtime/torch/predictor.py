"""Prediction with a torch network over one embedding table."""

import copy
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.predictor import TabularPredictor
from trainshed.runtime.storage import Document
from trainshed.runtime.torch.tensors import TensorRows, to_device

# From the features and its own arguments, a network that maps numbers, their bins and the fields' vectors to logits.
NetworkBuilder = Callable[..., nn.Module]
Forward = Callable[[Tensor, Tensor, Tensor], Tensor]

_ROWS_WORTH_A_GPU = 1_024


class Architecture(Document):
    """The arguments that build the network again."""

    FILE: ClassVar[str] = "network.json"
    arguments: dict[str, Any]


def network_logits(network: Forward, look_up: Callable[[Tensor], Tensor], device: torch.device, rows: Rows) -> Floats:
    """Always in float32, so that the trainer and the exported model agree."""
    with torch.no_grad():
        batch = TensorRows.of(rows, device)
        looked_up = look_up(batch.all_ids())
        logits = network(batch.numbers, batch.bins, batch.field_vectors(looked_up)) if len(rows) else torch.zeros(0)
    return np.asarray(logits.cpu(), np.float64)


class NeuralPredictor(TabularPredictor):
    def __init__(self, folder: Path, build: NetworkBuilder) -> None:
        super().__init__(folder)
        weights = {name: torch.from_numpy(array) for name, array in self.weights.items()}
        self.table = weights.pop("table")
        with torch.random.fork_rng(devices=[]):
            self.network = build(self.encoder.features, **Architecture.read(folder).arguments).eval()
        self.network.load_state_dict(weights)

    def look_up(self, ids: Tensor) -> Tensor:
        """The table stays on the host, mapped, whatever its size."""
        return to_device(self.table.index_select(0, ids.cpu()), ids.device)

    @cached_property
    def _network_on_gpu(self) -> nn.Module:
        return copy.deepcopy(self.network).cuda()

    def network_for(self, rows: Rows) -> tuple[nn.Module, torch.device]:
        if len(rows) >= _ROWS_WORTH_A_GPU and torch.cuda.is_available():
            return self._network_on_gpu, torch.device("cuda")
        return self.network, self.table.device

    def logits(self, rows: Rows) -> Floats:
        network, device = self.network_for(rows)
        return network_logits(network, self.look_up, device, rows)
