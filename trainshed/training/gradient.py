"""The learner that neural families share: devices, precision, dense and row-sparse updates, averaging."""

import copy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from trainshed.data.notation import Floats
from trainshed.data.prepare import Prepared
from trainshed.data.rows import Rows
from trainshed.parallel import reuse_freed_memory
from trainshed.training.dense import DenseOptimizer
from trainshed.training.devices import choose_device, uses_bf16
from trainshed.training.learner import State
from trainshed.training.neural import Architecture, NetworkBuilder, network_margins
from trainshed.training.settings import GradientSettings, TrainSettings
from trainshed.training.shuffle import Shuffler
from trainshed.training.sparse import SparseOptimizer
from trainshed.training.tabular import TabularLearner
from trainshed.training.tensors import TensorRows

_LEARNING_RATES = {"adamw": 2e-3, "adagrad": 1e-2, "sgd": 0.1}
_EMBEDDING_RATE_BESIDE_ADAMW = 0.02
_EMBEDDING_SPREAD = 0.01


def usual_batch_size(rows: int, earlier_rows: int = 0) -> int:
    """A power of two that gives an epoch a few hundred updates.

    A warm start stays near its parent's size: a smaller one adds more noise than a few new rows make up for.
    """
    return int(np.clip(2 ** np.round(np.log2(min(rows + earlier_rows, 4 * rows) / 256)), 32, 2048))


class Gradients(NamedTuple):
    loss: Tensor | float
    rows: Tensor  # one for each of the batch's `all_ids`
    dense: list[Tensor]  # one for each of the network's parameters


class GradientLearner(TabularLearner):
    def __init__(
        self,
        data: Prepared,
        settings: TrainSettings,
        model: GradientSettings,
        build: NetworkBuilder,
        arguments: dict[str, Any],
    ) -> None:
        super().__init__(data, settings)
        self.device = choose_device(settings.device)
        self._model = model
        self._arguments = arguments
        self._learning_rate = settings.learning_rate or _LEARNING_RATES[model.optimizer]
        usual_rate = _EMBEDDING_RATE_BESIDE_ADAMW if model.optimizer == "adamw" else self._learning_rate
        self._embedding_rate = model.embedding_learning_rate or usual_rate
        self.uses_bf16 = uses_bf16(model.precision, self.device)
        self._updates = 0
        reuse_freed_memory()

        # Drawn on the CPU, so that a seed gives the same start on any device.
        torch.default_generator.manual_seed(settings.seed)
        self.network = build(self.encoder.features, **arguments).to(self.device)
        self.table = (
            torch.empty(len(self.encoder.vocabulary), model.embedding_dim).normal_(0, _EMBEDDING_SPREAD).to(self.device)
        )
        # Validation and the export use this one. Without averaging it shares the network's own weights.
        shared = {} if model.averaging else {id(value): value for value in self.network.parameters()}
        self.average = copy.deepcopy(self.network, shared).eval()
        self._parameters: list[Tensor] = list(self.network.parameters())
        self._averages: list[Tensor] = list(self.average.parameters())
        self._sparse = SparseOptimizer(self.table, is_adaptive=model.optimizer != "sgd")
        self._dense = DenseOptimizer(self._parameters, model)
        batch_size = settings.batch_size or usual_batch_size(len(self.training_rows), data.contents.earlier_rows)
        self._shuffler = Shuffler(self.training_rows, batch_size, self._stage, data.contents.shuffle_ends)
        self.steps_per_epoch = self._shuffler.steps_per_epoch

    def _stage(self, positions: NDArray[np.int64]) -> TensorRows:
        """A whole window moves to the device at once; its batches are views."""
        rows = self.training_rows[positions]
        # Labels and weights near one, so that a learning rate means the same in any unit.
        rows.labels, rows.weights = (
            (rows.labels - self.target.mean) / self.target.scale,
            rows.weights / self.mean_weight,
        )
        return TensorRows.of(rows, self.device)

    def batch(self, seed: int, epoch: int, position: int) -> TensorRows:
        window, rows = self._shuffler.locate(seed, epoch, position)
        return window[rows]

    def gradients(self, batch: TensorRows, seed: int) -> Gradients:
        is_cuda = self.device.type == "cuda"
        generator = torch.cuda.default_generators[self.table.device.index] if is_cuda else torch.default_generator
        generator.manual_seed(seed)
        # The rows are looked up outside autograd, so no gradient of the table's size ever exists.
        looked_up = self.table.index_select(0, batch.all_ids()).requires_grad_()
        with torch.autocast("cuda" if is_cuda else "cpu", torch.bfloat16, enabled=self.uses_bf16):
            margins = self.network(batch.numbers, batch.bins, batch.field_vectors(looked_up))
        loss = self._loss(margins.float(), batch)
        rows, *dense = torch.autograd.grad(loss, [looked_up, *self._parameters], materialize_grads=True)
        return Gradients(loss.detach(), rows, dense)

    def step(self, batch: TensorRows, seed: int) -> Tensor | float:
        loss, row_gradients, gradients = self.gradients(batch, seed)
        self._updates += 1
        with torch.no_grad():
            warmth = min(self._updates / max(self._model.warmup_updates, 1), 1)
            self._sparse.step(batch.all_ids(), row_gradients, warmth * self._embedding_rate)
            self._dense.step(gradients, warmth * self._learning_rate)
            if self._model.averaging:
                # Early on the average follows closely, or it would hold on to the random start.
                decay = min(self._model.averaging, self._updates / (self._updates + 9))
                torch._foreach_lerp_(self._averages, self._parameters, 1 - decay)
        return loss

    def _loss(self, margins: Tensor, batch: TensorRows) -> Tensor:
        if self.target.task == "binary":
            return functional.binary_cross_entropy_with_logits(margins.view(-1), batch.labels, batch.weights)
        if self.target.task == "multiclass":
            return (functional.cross_entropy(margins, batch.labels.long(), reduction="none") * batch.weights).mean()
        return ((margins.view(-1) - batch.labels).square() * batch.weights).mean() / 2

    def margins(self, rows: Rows) -> Floats:
        return network_margins(self.average, self.table, rows)

    def _tensors(self) -> dict[str, Tensor]:
        tensors = {"table": self.table, "table.squares": self._sparse.squares}
        for prefix, network in (("network", self.network), ("average", self.average)):
            tensors |= {f"{prefix}.{name}": value for name, value in network.state_dict().items()}
        names = [name for name, _ in self.network.named_parameters()]
        for moment, values in self._dense.state.items():
            tensors |= {f"{moment}.{name}": value for name, value in zip(names, values, strict=True)}
        return tensors

    def state(self) -> State:
        return {name: value.cpu().numpy() for name, value in self._tensors().items()} | {
            "updates": np.array(self._updates)
        }

    def restore(self, state: State) -> None:
        known = len(state["table"])
        for name, value in self._tensors().items():
            (value[:known] if name.startswith("table") else value).copy_(torch.from_numpy(state[name]))
        self.table[known:] = self.table[torch.from_numpy(self.encoder.vocabulary.unknowns_from(known))]
        self._updates = int(state["updates"])

    def weights(self) -> State:
        tensors = {"table": self.table, **self.average.state_dict()}
        return {name: value.cpu().numpy() for name, value in tensors.items()}

    def export(self, folder: Path) -> None:
        super().export(folder)
        Architecture(arguments=self._arguments).write(folder)
        from trainshed.training.onnx_export import export_onnx  # training alone needs no ONNX

        export_onnx(copy.deepcopy(self.average).cpu(), self.table.cpu(), self.target, self.training_rows[0:2], folder)
