"""Metrics as per-unit statistics and a reducer: one form for validation, slices and the bootstrap."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from trainshed.evaluation.overlap import corpus_score
from trainshed.runtime.encoding.objectives import OBJECTIVES, Floats, Goal
from trainshed.runtime.errors import InputError, listing

Reducer = Callable[[Floats], float]  # from each unit's weight to the figure; NaN where undefined

_LEAST_PROBABILITY = 1e-15
_CLASSES, _TEXT = ("binary", "multiclass"), ("translation",)


@dataclass(frozen=True)
class Metric:
    name: str
    suits: tuple[str, ...]  # kinds of score, as a `Goal` names them
    sign: int  # 1 where higher is better, -1 where lower is
    statistics: Callable[[Floats, Floats], Floats]  # from scores and labels, one entry a unit
    reducer: Callable[[Floats], Reducer]  # sorts or sums once, however many weightings follow

    def over(self, scores: Floats, labels: Floats) -> Reducer:
        if np.isnan(scores).any():
            return lambda weights: np.nan
        return self.reducer(self.statistics(scores, labels))


def _mean(values: Floats) -> Reducer:
    return lambda weights: float(np.sum(values * weights) / (weights.sum() or np.nan))


def _root_mean(values: Floats) -> Reducer:
    return lambda weights: float(np.sqrt(_mean(values)(weights)))


def _of_sums(figure: Callable[[Floats], float], statistics: Floats) -> Reducer:
    return lambda weights: float(figure(weights @ statistics))


def _area_under_roc(statistics: Floats) -> Reducer:
    distinct, ranks = np.unique(statistics[:, 0], return_inverse=True)
    cells = 2 * ranks + statistics[:, 1].astype(np.int64)

    def area(weights: Floats) -> float:
        negatives, positives = np.bincount(cells, weights, 2 * len(distinct)).reshape(-1, 2).T
        ordered_pairs = np.sum(positives * (np.cumsum(negatives) - negatives / 2))  # a tie counts half
        return float(ordered_pairs / (positives.sum() * negatives.sum() or np.nan))

    return area


def _surprise(scores: Floats, labels: Floats) -> Floats:
    if scores.ndim == 1:
        likelihood = np.where(labels == 1, scores, 1 - scores)
    else:
        likelihood = scores[np.arange(len(labels)), labels.astype(np.int64)]
    return np.asarray(-np.log(likelihood.clip(_LEAST_PROBABILITY)))


def _hits(scores: Floats, labels: Floats) -> Floats:
    return np.asarray((scores >= 0.5 if scores.ndim == 1 else scores.argmax(axis=1)) == labels, np.float64)


def _as_they_are(scores: Floats, labels: Floats) -> Floats:
    return scores


METRICS = {
    metric.name: metric
    for metric in (
        Metric("logloss", _CLASSES, -1, _surprise, _mean),
        Metric("auc", ("binary",), 1, lambda scores, labels: np.column_stack([scores, labels]), _area_under_roc),
        Metric("accuracy", _CLASSES, 1, _hits, _mean),
        Metric("rmse", ("numbers",), -1, lambda scores, labels: (scores - labels) ** 2, _root_mean),
        Metric("mae", ("numbers",), -1, lambda scores, labels: np.abs(scores - labels), _mean),
        # A ranking's unit is a user, whose score is the figure itself.
        Metric("ndcg_at_10", ("ranking",), 1, _as_they_are, _mean),
        Metric("recall_at_10", ("ranking",), 1, _as_they_are, _mean),
        # A sentence's scores are its statistics already.
        Metric("bleu", _TEXT, 1, _as_they_are, partial(_of_sums, partial(corpus_score, "bleu"))),
        Metric("chrf", _TEXT, 1, _as_they_are, partial(_of_sums, partial(corpus_score, "chrf"))),
        Metric("cross_entropy", _TEXT, -1, _as_they_are, partial(_of_sums, lambda sums: sums[0] / sums[1])),
    )
}


def metrics_of(goal: Goal) -> list[str]:
    """The first is the default for early stopping and the gate."""
    return [name for scores in goal.measured_as for name, metric in METRICS.items() if scores in metric.suits]


def choose_metric(goal: Goal, name: str | None, setting: str = "train.early_stopping.metric") -> Metric:
    names = metrics_of(goal)
    if name is not None and name not in names:
        raise InputError(f"{setting}: {name} does not suit {goal.title}; choose from {listing(names)}")
    return METRICS[name or names[0]]


def evaluate(task: str, scores: Floats, labels: Floats, weights: Floats) -> dict[str, float]:
    return {name: METRICS[name].over(scores, labels)(weights) for name in metrics_of(OBJECTIVES[task])}


def defined(metrics: dict[str, float], split: str) -> dict[str, float | None]:
    """As results give them."""
    return {f"{split}_{name}": value if np.isfinite(value) else None for name, value in metrics.items()}


def describe(metrics: dict[str, float]) -> str:
    return ", ".join(f"{name} {'undefined' if np.isnan(value) else f'{value:.4f}'}" for name, value in metrics.items())
