"""What a model learns of its label: the loss, the link from logits to scores, and the baseline."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

    from trainshed.runtime.encoding.target import Target

Floats = NDArray[np.float64]

MOST_LOG_MEAN = 12.0  # a log link's logits are cut off here, so that an odd row cannot overflow
_TINY = 1e-16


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
    booster: str | None = None  # LightGBM's name for it
    levels: tuple[float, ...] = ()  # a regression has a further output for each of these quantiles
    power: float = 1.0  # Tweedie's
    is_logged = False  # whether it has a log link; the label is then only divided by its scale, and never negative

    def outputs(self, target: "Target") -> int:
        return 1 + len(self.levels)

    def points(self, scores: Floats) -> Floats:
        """Without the quantiles."""
        return scores[:, 0] if self.levels else scores

    def linked(self, scores: Floats) -> Floats:
        """From what LightGBM predicts back to its logits."""
        return scores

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

    def linked(self, scores: Floats) -> Floats:
        return np.asarray(np.log(scores.clip(_TINY) / (1 - scores).clip(_TINY)))

    def answers(self, target: "Target", scores: Floats) -> dict[str, NDArray[Any]]:
        return {"prediction": target.values_of(target.decisions(scores)), "probability": scores}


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

    def linked(self, scores: Floats) -> Floats:
        return np.log(scores.clip(_TINY))

    def constant_scores(self, target: "Target", rows: int) -> Floats:
        return np.tile(target.prior, (rows, 1))

    def answers(self, target: "Target", scores: Floats) -> dict[str, NDArray[Any]]:
        shares = {f"probability_{name}": scores[:, place] for place, name in enumerate(target.classes)}
        return {"prediction": target.values_of(target.decisions(scores)), **shares}


class Regression(Objective):
    """On the standardised label. Methods that take `library` serve both NumPy and torch."""

    is_median = False

    @abstractmethod
    def point_loss(self, logits: "Tensor", labels: "Tensor") -> "Tensor":
        """Of the first output, for each row."""

    def loss(self, logits: "Tensor", labels: "Tensor", weights: "Tensor") -> "Tensor":
        losses = self.point_loss(logits[:, 0], labels)
        for place, level in enumerate(self.levels, 1):
            errors = labels - logits[:, place]
            losses = losses + (level * errors).maximum((level - 1) * errors)
        return (losses * weights).mean()

    def scores(self, target: "Target", logits: Any, library: Any = np) -> Any:
        point = library.exp(logits[:, 0].clip(max=MOST_LOG_MEAN)) if self.is_logged else logits[:, 0]
        scores = point * target.scale + target.mean
        if self.levels:
            scores = library.stack(self._in_order(scores, self.quantiles(target, logits), library), 1)
        return scores.clip(min=0) if target.is_never_negative else scores

    def quantiles(self, target: "Target", logits: Any) -> list[Any]:
        """Each on its own, and so they may cross."""
        offsets = target.offsets or [0.0] * len(self.levels)
        return [logits[:, at] * target.scale + target.mean + offset for at, offset in enumerate(offsets, 1)]

    def _in_order(self, point: Any, quantiles: list[Any], library: Any) -> list[Any]:
        """A median lies among the quantiles too. A mean need not."""
        quantiles = list(accumulate(quantiles, library.maximum))
        for level, quantile in zip(self.levels, quantiles, strict=True) if self.is_median else ():
            point = quantile if level == 0.5 else (library.maximum if level < 0.5 else library.minimum)(point, quantile)
        return [point, *quantiles]

    def traced_scores(self, target: "Target", logits: "Tensor") -> "Tensor":
        import torch

        return self.scores(target, logits, torch)  # type: ignore[no-any-return]

    def _constants(self, target: "Target") -> list[float]:
        point = target.quantile(0.5) if self.is_median else target.prior[-1]
        return [point, *map(target.quantile, self.levels)]

    def constant_logits(self, target: "Target") -> Floats:
        logits = target.standardised(np.array(self._constants(target)))
        logits[:1] = self.linked(logits[:1])
        return logits

    def constant_scores(self, target: "Target", rows: int) -> Floats:
        return np.tile(self._constants(target), (rows, 1) if self.levels else rows)

    def linked(self, scores: Floats) -> Floats:
        return np.log(scores.clip(_TINY)) if self.is_logged else scores

    def answers(self, target: "Target", scores: Floats) -> dict[str, NDArray[Any]]:
        quantiles = {f"quantile_{level}": scores[:, place] for place, level in enumerate(self.levels, 1)}
        return {"prediction": self.points(scores), **quantiles}


class _Squared(Regression):
    def point_loss(self, logits: "Tensor", labels: "Tensor") -> "Tensor":
        return (logits - labels).square() / 2


class _Absolute(Regression):
    is_median = True

    def point_loss(self, logits: "Tensor", labels: "Tensor") -> "Tensor":
        return (logits - labels).abs()


class _Tweedie(Regression):
    """Poisson's is that of power 1."""

    is_logged = True

    def point_loss(self, logits: "Tensor", labels: "Tensor") -> "Tensor":
        held, rise = logits.clamp(-MOST_LOG_MEAN, MOST_LOG_MEAN), 2 - self.power
        logits = logits + (held - logits).detach()  # with the gradient that leads back
        pull = logits if self.power == 1 else ((rise - 1) * logits).exp() / (rise - 1)
        return (rise * logits).exp() / rise - labels * pull


OBJECTIVES = {
    objective.name: objective
    for objective in (
        _Binary("binary", "a binary task", ("binary",), has_classes=True, kernel=0, booster="binary"),
        _Multiclass("multiclass", "a multiclass task", ("multiclass",), True, kernel=1, booster="multiclass"),
        _Squared("regression", "a regression task", ("numbers",), kernel=2, booster="l2"),
        _Absolute("absolute", "a median regression", ("medians", "numbers"), kernel=3, booster="l1"),
        _Absolute("quantile", "a quantile regression", ("quantiles", "numbers"), kernel=3, booster="l1"),
        _Tweedie("poisson", "a Poisson regression", ("counts", "numbers"), kernel=4, booster="poisson"),
        _Tweedie("tweedie", "a Tweedie regression", ("amounts", "numbers"), kernel=4, booster="tweedie"),
    )
}


def regression_objectives() -> list[str]:
    """As `model.objective` names them."""
    return ["squared", *(name for name, found in OBJECTIVES.items() if not found.has_classes and name != "regression")]


@cache
def objective_of(name: str, levels: tuple[float, ...], power: float) -> Objective:
    objective = OBJECTIVES[name]
    return replace(
        objective, levels=levels, power=power, measured_as=objective.measured_as + ("quantiles",) * bool(levels)
    )
