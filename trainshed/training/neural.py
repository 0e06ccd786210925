"""Prediction with a torch network over one embedding table."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from trainshed.data.notation import Floats
from trainshed.data.rows import Rows
from trainshed.storage import Document
from trainshed.training.predictor import TabularPredictor
from trainshed.training.tensors import TensorRows

# From the features and its own arguments, a network that maps numbers, their bins and the fields' vectors to margins.
NetworkBuilder = Callable[..., nn.Module]
Forward = Callable[[Tensor, Tensor, Tensor], Tensor]


class Architecture(Document):
    """The arguments that build the network again."""

    FILE: ClassVar[str] = "network.json"
    arguments: dict[str, Any]


def network_margins(network: Forward, table: Tensor, rows: Rows) -> Floats:
    """Always in float32, so that the trainer and the exported model agree."""
    with torch.inference_mode():
        batch = TensorRows.of(rows, table.device)
        margins = network(batch.numbers, batch.bins, batch.field_vectors(table.index_select(0, batch.all_ids())))
    return np.asarray(margins.cpu(), np.float64)


class NeuralPredictor(TabularPredictor):
    def __init__(self, folder: Path, build: NetworkBuilder) -> None:
        super().__init__(folder)
        weights = {name: torch.from_numpy(array) for name, array in self.weights.items()}
        self.table = weights.pop("table")
        with torch.random.fork_rng(devices=[]):
            self.network = build(self.encoder.features, **Architecture.read(folder).arguments).eval()
        self.network.load_state_dict(weights)

    def margins(self, rows: Rows) -> Floats:
        return network_margins(self.network, self.table, rows)
