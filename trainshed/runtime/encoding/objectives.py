"""What a model learns of its label: the loss, the link from logits to scores, and the baseline."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

    from trainshed.runtime.encoding.target import Target

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Goal:
    """What a model is for. Each metric names the kinds of score that it suits."""

    name: str
    title: str
    measured_as: tuple[str, ...]


@dataclass(frozen=True)
class Objective(Goal, ABC):
    """Logits are [rows, outputs]. Scores have one number a row, or one for each class."""

    has_classes: bool = False
    kernel: int | None = None  # its case in `training/losses.py`, for the learners that write their gradients out

    def outputs(self, target: "Target") -> int:
        return 1

    @abstractmethod
    def loss(self, logits: "Tensor", labels: "Tensor", weights: "Tensor") -> "Tensor": ...

    @abstractmethod
    def scores(self, target: "Target", logits: Floats) -> Floats: ...

    @abstractmethod
    def traced_scores(self, target: "Target", logits: "Tensor") -> "Tensor":
        """The same in torch, for the ONNX form."""

    @abstractmethod
    def constant_logits(self, target: "Target") -> Floats:
        """Where the output's bias starts, so that an untrained model is the best constant."""

    def constant_scores(self, target: "Target", rows: int) -> Floats:
        return np.full(rows, target.prior[-1])

    @abstractmethod
    def answers(self, target: "Target", scores: Floats) -> dict[str, NDArray[Any]]:
        """The columns of a prediction."""


class _Binary(Objective):
    def loss(self, logits: "Tensor", labels: "Tensor", weights: "Tensor") -> "Tensor":
        from torch.nn import functional  # a linear model does without torch

        return functional.binary_cross_entropy_with_logits(logits.view(-1), labels, weights)

    def scores(self, target: "Target", logits: Floats) -> Floats:
        return np.exp(-np.logaddexp(0, -logits[:, 0]))

    def traced_scores(self, target: "Target", logits: "Tensor") -> "Tensor":
        return logits[:, 0].sigmoid()

    def constant_logits(self, target: "Target") -> Floats:
        return np.diff(np.log(target.prior))

    def answers(self, target: "Target", scores: Floats) -> dict[str, NDArray[Any]]:
        return {"prediction": target.values_of(1.0 * (scores >= 0.5)), "probability": scores}


class _Multiclass(Objective):
    def outputs(self, target: "Target") -> int:
        return len(target.classes)

    def loss(self, logits: "Tensor", labels: "Tensor", weights: "Tensor") -> "Tensor":
        from torch.nn import functional

        return (functional.cross_entropy(logits, labels.long(), reduction="none") * weights).mean()

    def scores(self, target: "Target", logits: Floats) -> Floats:
        odds = logits - logits.max(axis=1, keepdims=True)
        np.exp(odds, out=odds)
        return np.asarray(np.divide(odds, odds.sum(axis=1, keepdims=True), out=odds))

    def traced_scores(self, target: "Target", logits: "Tensor") -> "Tensor":
        return logits.softmax(dim=1)

    def constant_logits(self, target: "Target") -> Floats:
        return np.log(target.prior)

    def constant_scores(self, target: "Target", rows: int) -> Floats:
        return np.tile(target.prior, (rows, 1))

    def answers(self, target: "Target", scores: Floats) -> dict[str, NDArray[Any]]:
        shares = {f"probability_{name}": scores[:, place] for place, name in enumerate(target.classes)}
        return {"prediction": target.values_of(scores.argmax(axis=1)), **shares}


class SquaredError(Objective):
    """On the standardised label."""

    def loss(self, logits: "Tensor", labels: "Tensor", weights: "Tensor") -> "Tensor":
        return ((logits.view(-1) - labels).square() * weights).mean() / 2

    def scores(self, target: "Target", logits: Any) -> Any:
        return logits[:, 0] * target.scale + target.mean

    traced_scores = scores

    def constant_logits(self, target: "Target") -> Floats:
        return np.zeros(1)

    def answers(self, target: "Target", scores: Floats) -> dict[str, NDArray[Any]]:
        return {"prediction": scores}


OBJECTIVES = {
    objective.name: objective
    for objective in (
        _Binary("binary", "a binary task", ("binary",), has_classes=True, kernel=0),
        _Multiclass("multiclass", "a multiclass task", ("multiclass",), has_classes=True, kernel=1),
        SquaredError("regression", "a regression task", ("numbers",), kernel=2),
    )
}
