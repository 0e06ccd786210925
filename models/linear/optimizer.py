"""A linear model's weights together with its optimizer's state."""

import numpy as np
from numpy.typing import NDArray

from trainshed.models.linear.kernel import dual_weights, set_dual_weights
from trainshed.models.linear.rules import LOSSES, OPTIMIZERS, SCHEDULES, Rule, rate_at
from trainshed.models.linear.settings import LinearSettings
from trainshed.runtime.encoding.objectives import Objective
from trainshed.runtime.errors import InputError

Float32s = NDArray[np.float32]


def make_rule(model: LinearSettings, objective: Objective, rate: float, batch: int) -> Rule:
    loss = model.loss_for(objective.name)
    if not objective.has_classes:
        code = LOSSES["absolute"] if model.is_rateless else objective.kernel
    else:
        code = objective.kernel if loss == "logistic" else LOSSES[loss]
    if code is None:
        raise InputError(f"model.family: linear has no kernel for {objective.title}")
    optimizer = "dual_adagrad" if model.optimizer == "adagrad" and model.is_dual else model.optimizer
    return Rule(
        loss=code,
        optimizer=OPTIMIZERS[optimizer],
        rate=1.0 if model.is_rateless else float(rate),
        l1=float(model.l1),
        l2=float(model.l2),
        beta=float(model.beta),
        aggressiveness=float(model.aggressiveness),
        batch=batch,
        schedule=SCHEDULES[model.rate_schedule],
        schedule_rows=float(model.schedule_rows),
        schedule_base=float(model.schedule_base),
    )


class Optimizer:
    def __init__(self, model: LinearSettings, rule: Rule, features: int, outputs: int) -> None:
        self._model = model
        self.rule = rule
        self.table = np.zeros((features, outputs, 2), np.float32)
        self.table[:, :, 1] = model.optimizer == "adagrad"  # so that a rare id's first gradient is not a full step
        self.steps = 0.0  # averaged over the shards, like the table

    def weights(self) -> Float32s:
        """A copy."""
        return dual_weights(self.table, self.rule, self.steps) if self._model.is_dual else self.table[:, :, 0].copy()

    def set_weights(self, weights: Float32s) -> None:
        if self._model.is_dual:
            set_dual_weights(self.table, weights, weights != self.weights(), self.rule, self.steps)
        else:
            self.table[:, :, 0] = weights

    def advance(self, steps: float) -> None:
        """End a round of so many steps, and truncate for each period that it spans."""
        before, self.steps = self.steps, self.steps + steps
        if truncation := self._model.truncation:
            periods = np.diff(np.array([before, self.steps]) * self.rule.batch // truncation.period)[0]
            amount = np.float32(periods * truncation.alpha * rate_at(self.rule, (before + self.steps) / 2))
            weights = self.table[1:, :, 0]
            weights -= weights.clip(-amount, amount) * (np.abs(weights) < truncation.threshold)
