"""The learner that neural families share: devices, precision, dense and row-sparse updates, averaging."""

import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.adamw import adamw

from trainshed.data.notation import Floats
from trainshed.data.prepare import Prepared
from trainshed.data.rows import Rows
from trainshed.training.devices import choose_device, uses_bf16
from trainshed.training.learner import State
from trainshed.training.neural import Architecture, NetworkBuilder, network_margins
from trainshed.training.settings import GradientSettings, TrainSettings
from trainshed.training.shuffle import Shuffler
from trainshed.training.sparse import RowWiseAdaGrad
from trainshed.training.tabular import TabularLearner
from trainshed.training.tensors import TensorRows

_LEARNING_RATE = 2e-3
_EMBEDDING_SPREAD = 0.01
_MOMENTS = ("step", "exp_avg", "exp_avg_sq")


def usual_batch_size(rows: int) -> int:
    """A power of two that gives an epoch a few hundred updates."""
    return int(np.clip(2 ** np.round(np.log2(rows / 256)), 32, 2048))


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
        self._learning_rate = settings.learning_rate or _LEARNING_RATE
        self._uses_bf16 = uses_bf16(model.precision, self.device)
        self._updates = 0

        # Drawn on the CPU, so that a seed gives the same start on any device.
        torch.default_generator.manual_seed(settings.seed)
        self.network = build(self.encoder.features, **arguments).to(self.device)
        self.table = (
            torch.empty(len(self.encoder.vocabulary), model.embedding_dim).normal_(0, _EMBEDDING_SPREAD).to(self.device)
        )
        self.average = copy.deepcopy(self.network).eval().requires_grad_(False)
        self._parameters: list[Tensor] = list(self.network.parameters())
        self._averages: list[Tensor] = list(self.average.parameters())
        self._sparse = RowWiseAdaGrad(self.table)
        self._moments = {
            name: [value.new_zeros(() if name == "step" else value.shape) for value in self._parameters]
            for name in _MOMENTS
        }
        batch_size = settings.batch_size or usual_batch_size(len(self.training_rows))
        self._shuffler = Shuffler(self.training_rows, batch_size, self._stage)
        self.steps_per_epoch = self._shuffler.steps_per_epoch

    def _stage(self, rows: Rows) -> TensorRows:
        """A whole window moves to the device at once; its batches are views."""
        return TensorRows.of(self.for_training(rows), self.device)

    def batch(self, seed: int, epoch: int, position: int) -> TensorRows:
        window, rows = self._shuffler.locate(seed, epoch, position)
        return window[rows]

    def step(self, batch: TensorRows, seed: int) -> Tensor:
        is_cuda = self.device.type == "cuda"
        (torch.cuda.default_generators[self.table.device.index] if is_cuda else torch.default_generator).manual_seed(
            seed
        )
        ids = batch.all_ids()
        # The rows are looked up outside autograd, so no gradient of the table's size ever exists.
        looked_up = self.table.index_select(0, ids).requires_grad_()
        with torch.autocast("cuda" if is_cuda else "cpu", torch.bfloat16, enabled=self._uses_bf16):
            margins = self.network(batch, batch.field_vectors(looked_up))
        loss = (self._losses(margins.float(), batch.labels) * batch.weights).mean()
        row_gradients, *gradients = torch.autograd.grad(loss, [looked_up, *self._parameters], materialize_grads=True)
        self._updates += 1
        with torch.no_grad():
            warmth = min(self._updates / max(self._model.warmup_updates, 1), 1)
            self._sparse.step(ids, row_gradients, warmth * self._model.embedding_learning_rate)
            self._dense_step(gradients, warmth * self._learning_rate)
        return loss.detach()

    def _losses(self, margins: Tensor, labels: Tensor) -> Tensor:
        if self.target.task == "binary":
            return functional.binary_cross_entropy_with_logits(margins[:, 0], labels, reduction="none")
        if self.target.task == "multiclass":
            return functional.cross_entropy(margins, labels.long(), reduction="none")
        return functional.mse_loss(margins[:, 0], labels, reduction="none")

    def _dense_step(self, gradients: list[Tensor], rate: float) -> None:
        if self._model.clip_norm:
            norm = nn.utils.get_total_norm(gradients)
            torch._foreach_mul_(gradients, (self._model.clip_norm / (norm + 1e-6)).clamp(max=1))
        # The function, since the optimizer class imports torch's compiler: over a second of each run.
        adamw(
            self._parameters,
            [gradient.contiguous() for gradient in gradients],
            self._moments["exp_avg"],
            self._moments["exp_avg_sq"],
            [],
            self._moments["step"],
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=rate,
            weight_decay=self._model.weight_decay,
            eps=1e-8,
            maximize=False,
        )
        # Early on the average follows closely, or it would hold on to the random start.
        decay = min(self._model.averaging, self._updates / (self._updates + 9))
        torch._foreach_lerp_(self._averages, self._parameters, 1 - decay)

    def margins(self, rows: Rows) -> Floats:
        return network_margins(self.average, self.table, rows)

    def _tensors(self) -> dict[str, Tensor]:
        tensors = {"table": self.table, "table.squares": self._sparse.squares}
        for prefix, network in (("network", self.network), ("average", self.average)):
            tensors |= {f"{prefix}.{name}": value for name, value in network.state_dict().items()}
        names = [name for name, _ in self.network.named_parameters()]
        for moment, values in self._moments.items():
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
