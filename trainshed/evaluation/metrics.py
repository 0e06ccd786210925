"""Metrics as per-unit statistics and a reducer: one form for validation, slices and the bootstrap."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from trainshed.evaluation.overlap import corpus_score
from trainshed.runtime.encoding.objectives import Floats, Goal
from trainshed.runtime.encoding.target import Target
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
    # From a model's target to the statistics, where they depend on its threshold, quantiles or power.
    of_target: Callable[[Target, Floats, Floats], Floats] | None = None

    def of_rows(self, target: Target, scores: Floats, labels: Floats) -> Floats:
        """The statistics of a model that has this target."""
        if self.of_target:
            return self.of_target(target, scores, labels)
        return self.statistics(target.objective.points(scores), labels)

    @property
    def of_statistics(self) -> "Metric":
        """The same metric, for scores that are its statistics already."""
        return replace(self, statistics=_as_they_are)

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


def flagged_by_score(scores: Floats, labels: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
    """The distinct scores from the highest down, and for any weights the negatives and positives at or above each."""
    distinct, ranks = np.unique(-scores, return_inverse=True)
    cells = 2 * ranks + labels.astype(np.int64)
    return -distinct, lambda weights: np.bincount(cells, weights, 2 * len(distinct)).reshape(-1, 2).T.cumsum(axis=1)


def _area_under_roc(statistics: Floats) -> Reducer:
    flagged = flagged_by_score(*statistics.T)[1]

    def area(weights: Floats) -> float:
        wrong, right = flagged(weights)
        ordered_pairs = np.diff(wrong, prepend=0) @ (right - np.diff(right, prepend=0) / 2)  # a tie counts half
        return float(ordered_pairs / (right[-1] * wrong[-1] or np.nan))

    return area


def _average_precision(statistics: Floats) -> Reducer:
    flagged = flagged_by_score(*statistics.T)[1]

    def area(weights: Floats) -> float:
        wrong, right = flagged(weights)
        return float(np.diff(right, prepend=0) @ (right / (right + wrong).clip(1e-300)) / (right[-1] or np.nan))

    return area


def _paired(scores: Floats, labels: Floats) -> Floats:
    return np.column_stack([scores, labels])


def _of_flags(name: str, flagged: float, positive: float) -> Metric:
    """Right flags over a mix of the flagged rows and the positive ones. Flagging nothing has a precision of 0."""

    def statistics(target: Target, scores: Floats, labels: Floats) -> Floats:
        flags = target.decisions(scores)
        return np.column_stack([flags * labels, flagged * flags + positive * labels, labels])

    def figure(sums: Floats) -> float:
        return float(sums[0] / (sums[1] or 1)) if sums[2] else np.nan

    return Metric(name, ("binary",), 1, _as_they_are, partial(_of_sums, figure), statistics)


def _deviance(target: Target, scores: Floats, labels: Floats) -> Floats:
    """Tweedie's, of which Poisson's is that of power 1."""
    means, power = target.objective.points(scores).clip(1e-9 * target.scale), target.power
    labels = np.where(labels < 0, np.nan, labels)
    if power == 1:
        return np.asarray(2 * (labels * np.log(labels.clip(1e-300) / means) - labels + means))
    fall, rise = 1 - power, 2 - power
    return np.asarray(2 * (labels**rise / (fall * rise) - labels * means**fall / fall + means**rise / rise))


def _pinball(target: Target, scores: Floats, labels: Floats) -> Floats:
    errors = labels[:, None] - scores[:, 1:]
    return np.asarray((errors * (np.array(target.quantiles) - (errors < 0))).mean(axis=1))


def _covered(target: Target, scores: Floats, labels: Floats) -> Floats:
    """From the lowest quantile to the highest, or up to the only one."""
    return np.asarray((labels <= scores[:, -1]) & ((labels >= scores[:, 1]) | (len(target.quantiles) == 1)), np.float64)


def _surprise(scores: Floats, labels: Floats) -> Floats:
    if scores.ndim == 1:
        likelihood = np.where(labels == 1, scores, 1 - scores)
    else:
        likelihood = scores[np.arange(len(labels)), labels.astype(np.int64)]
    return np.asarray(-np.log(likelihood.clip(_LEAST_PROBABILITY)))


def _hits(target: Target, scores: Floats, labels: Floats) -> Floats:
    return np.asarray(target.decisions(scores) == labels, np.float64)


def _as_they_are(scores: Floats, labels: Floats) -> Floats:
    return scores


METRICS = {
    metric.name: metric
    for metric in (
        Metric("logloss", _CLASSES, -1, _surprise, _mean),
        Metric("auc", ("binary",), 1, _paired, _area_under_roc),
        Metric("accuracy", _CLASSES, 1, _as_they_are, _mean, _hits),
        Metric("pr_auc", ("binary",), 1, _paired, _average_precision),
        _of_flags("precision", 1, 0),
        _of_flags("recall", 0, 1),
        _of_flags("f1", 0.5, 0.5),
        Metric("rmse", ("numbers",), -1, lambda scores, labels: (scores - labels) ** 2, _root_mean),
        Metric("mae", ("numbers", "medians"), -1, lambda scores, labels: np.abs(scores - labels), _mean),
        Metric("poisson_deviance", ("counts",), -1, _as_they_are, _mean, _deviance),
        Metric("tweedie_deviance", ("amounts",), -1, _as_they_are, _mean, _deviance),
        Metric("pinball", ("quantiles",), -1, _as_they_are, _mean, _pinball),
        Metric("coverage", ("quantiles",), 1, _as_they_are, _mean, _covered),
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
    return list({name: 0 for scores in goal.measured_as for name, metric in METRICS.items() if scores in metric.suits})


def choose_metric(goal: Goal, name: str | None, setting: str = "train.early_stopping.metric") -> Metric:
    names = metrics_of(goal)
    if name is not None and name not in names:
        raise InputError(f"{setting}: {name} does not suit {goal.title}; choose from {listing(names)}")
    if name == "coverage" and setting != "gate.floors":
        raise InputError(f"{setting}: calibration fixes the coverage of any model; use pinball")
    return METRICS[name or names[0]]


def evaluate(target: Target, scores: Floats, labels: Floats, weights: Floats) -> dict[str, float]:
    metrics = {name: METRICS[name] for name in metrics_of(target.objective)}
    if np.isnan(scores).any() or not len(scores):
        return dict.fromkeys(metrics, np.nan)
    return {name: metric.reducer(metric.of_rows(target, scores, labels))(weights) for name, metric in metrics.items()}


def defined(metrics: dict[str, float], split: str) -> dict[str, float | None]:
    """As results give them."""
    return {f"{split}_{name}": value if np.isfinite(value) else None for name, value in metrics.items()}


def describe(metrics: dict[str, float]) -> str:
    return ", ".join(f"{name} {'undefined' if np.isnan(value) else f'{value:.4f}'}" for name, value in metrics.items())
