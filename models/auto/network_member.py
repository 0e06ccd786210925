"""Training the blend's networks, on a GPU where there is one."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from trainshed.data.prepare.prepared import Prepared
from trainshed.models.auto.network import Inputs, Networks, forward
from trainshed.models.trees.bag import BagLearner
from trainshed.models.trees.flat import Flat
from trainshed.models.trees.folds import Folds
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.torch.tensors import to_device
from trainshed.training.learner import State
from trainshed.training.settings import GradientSettings, Period, TrainSettings
from trainshed.training.torch.learner import threads_for
from trainshed.training.torch.table import TablePlan
from trainshed.training.torch.trainer import GradientTrainer

_OPTIMIZER = GradientSettings(weight_decay=0.1, betas=(0.9, 0.99), precision="fp32")
_RATE = 8e-3
_DEPTH = 3
_HALF_LIFE = 0.15  # of a recent network's memory, as a share of the rows
_STEPS_PER_EPOCH = 48  # about, until batches are at their largest
_NARROW_FROM = 50_000  # rows times folds, where the bag makes up for narrower layers
_ROWS_AT_ONCE = 16_384


@dataclass
class _Batch:
    """[folds, rows, …]: each network has rows of its own."""

    inputs: Tensor
    labels: Tensor
    weights: Tensor

    def __len__(self) -> int:
        return self.labels.shape[1]

    def all_ids(self) -> Tensor:
        return self.labels.new_zeros(0, dtype=torch.int32)


def _layers(folds: int, widths: list[int]) -> nn.ParameterList:
    layers = nn.ParameterList()
    for inputs, outputs in pairwise(widths):
        layers.extend([(2 * torch.rand(folds, inputs, outputs) - 1) / inputs**0.5, torch.zeros(folds, 1, outputs)])
    return layers


class NetworkMember(GradientTrainer, BagLearner):
    can_split_batches = False

    def __init__(self, data: Prepared, settings: TrainSettings, folds: Folds, is_recent: bool = False) -> None:
        """A recent one follows change by forgetting old rows, and not by the trend."""
        super().__init__(data, settings, folds)
        features = self.encoder.features
        self._unseen = [len(features.numeric) - 1] if is_recent and features.trend else []
        fading = 0.5 ** (folds.ages / _HALF_LIFE) if is_recent and folds.ages is not None else np.ones(len(folds.rows))
        self._weights = (folds.weights * fading / fading.mean()).astype(np.float32)
        self._inputs = Inputs.fit(flat := folds.flat_for_training())
        self._flat, self._rows = flat, min(map(len, folds.trained))
        width = 64 if folds.count > 1 and self._rows * folds.count > _NARROW_FROM else 128
        first = self._inputs(folds.rows.numbers[:0], Flat(*(columns[:0] for columns in flat))).shape[1]
        widths, rated = [first, *[width] * _DEPTH, self.target.outputs], {"learning_rate": _RATE}
        self.start(settings.model_copy(update=rated), _OPTIMIZER, lambda: _layers(folds.count, widths), TablePlan())
        self._start = self.target.objective.constant_logits(self.target)
        self._offset = to_device(self._start.astype(np.float32), self.device)
        wanted = np.clip(2 ** np.round(np.log2(self._rows / _STEPS_PER_EPOCH)), 32, 1_024)
        self.steps_per_epoch = max(self._rows // int(wanted), 1)
        self.useful_threads = threads_for(self._rows // self.steps_per_epoch, self.network)
        self.default_epochs, self.default_patience = (40, 5) if folds.count > 1 else (20, 3)
        self.default_validation_period = Period(1, "epoch")
        self._shuffled: tuple[tuple[int, int], Tensor] | None = None

    @cached_property
    def _tensors_of_rows(self) -> tuple[list[Tensor], list[Tensor]]:
        """The inputs, labels and weights to learn from, and each fold's held-out inputs."""
        folds = self.folds
        learnt = self._inputs(folds.rows.numbers, self._flat), folds.labels.astype(np.float32), self._weights
        held = list(map(self._inputs, (folds.held_rows.numbers[rows] for rows in folds.held), folds.held_flats))
        for inputs in (learnt[0], *held):
            inputs[:, self._unseen] = 0
        return [to_device(array, self.device) for array in learnt], [to_device(array, self.device) for array in held]

    def batch(self, seed: int, epoch: int, position: int) -> _Batch:
        if self._shuffled is None or self._shuffled[0] != (seed, epoch):
            random = np.random.default_rng([seed, epoch])
            order = np.stack([random.permutation(rows)[: self._rows] for rows in self.folds.trained])
            self._shuffled = (seed, epoch), to_device(order, self.device)
        size = self._rows // self.steps_per_epoch
        rows = self._shuffled[1][:, position * size : (position + 1) * size].flatten()
        picked = (values.index_select(0, rows) for values in self._tensors_of_rows[0])
        return _Batch(*(values.unflatten(0, (-1, size)) for values in picked))

    def loss(self, batch: _Batch, looked_up: Tensor) -> Tensor:
        logits = forward(self._parameters, batch.inputs, nn.functional.silu).flatten(0, 1) + self._offset
        return self.target.objective.loss(logits, batch.labels.flatten(), batch.weights.flatten())

    def held_logits(self) -> Floats:
        def of_fold(fold: int, inputs: Tensor) -> Floats:
            layers = [layer.detach()[fold] for layer in self._averages]
            runs = [forward(layers, run, nn.functional.silu) for run in inputs.split(_ROWS_AT_ONCE)]
            return np.asarray(torch.cat(runs).cpu().numpy() + self._start)

        return self.folds.held_out([of_fold(*numbered) for numbered in enumerate(self._tensors_of_rows[1])])

    def held_out(self) -> tuple[Floats, Rows]:
        logits, rows = super().held_out()
        return logits, replace(rows, weights=self._weights) if self.folds.is_pooled else rows

    def logits(self, rows: Rows) -> Floats:
        return Networks(self.weights())(rows, self.folds.flattener(rows))

    def restore(self, state: State) -> None:
        self.restore_into(state, slice(0))

    def weights(self) -> State:
        layers = {f"layer.{at}": layer.detach().cpu().numpy().copy() for at, layer in enumerate(self._averages)}
        layers["layer.0"][:, self._unseen] = 0
        return layers | self._inputs.arrays() | {"start": self._start}
