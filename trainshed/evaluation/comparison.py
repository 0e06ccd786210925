"""Comparing two models on the same rows, under a paired bootstrap."""

import numpy as np

from trainshed.evaluation.metrics import Metric
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.target import Target
from trainshed.runtime.storage import Record

_RESAMPLES = 400
_STRETCHES = 8
CLEARLY, VERY_CLEARLY = 1.645, 2.33  # standard errors, for 95% and 99% on one side
NOISE = 3.5  # standard errors, which chance all but never reaches


class Comparison(Record):
    ours: float
    theirs: float
    gain: float  # positive when ours is better, whichever way the metric points
    least_gain: float  # its one-sided lower confidence bound; NaN where the metric is undefined
    error: float = 0.0  # its standard error

    def is_clearly_worse(self, margin: float) -> bool:
        """By more than this share of their figure."""
        return self.gain + CLEARLY * self.error < -margin * abs(self.theirs)


def compare(
    metric: Metric, ours: Floats, theirs: Floats, labels: Floats, weights: Floats, confidence: float
) -> Comparison:
    reducers = metric.over(ours, labels), metric.over(theirs, labels)

    def gain(weights: Floats) -> float:
        return metric.sign * (reducers[0](weights) - reducers[1](weights))

    random = np.random.default_rng(0)
    units = len(labels)
    draws = (np.bincount(random.integers(units, size=units), minlength=units) for _ in range(_RESAMPLES))
    gains = np.array([gain(weights * draw) for draw in draws])
    # A resample that leaves the metric undefined counts against ours.
    least = np.quantile(np.nan_to_num(gains, nan=-np.inf), 1 - confidence, method="lower")
    # Neighbouring rows often share their luck, as those of one day do. A jackknife over stretches shows that.
    stretches = np.arange(units) * _STRETCHES // units
    without_each = np.array([gain(weights * (stretches != left_out)) for left_out in range(_STRETCHES)])
    return Comparison(
        ours=reducers[0](weights),
        theirs=reducers[1](weights),
        gain=gain(weights),
        least_gain=least if np.isfinite(least) else np.nan,
        error=max(_deviation(gains), _deviation(without_each) * np.sqrt(_STRETCHES - 1)),
    )


def _deviation(gains: Floats) -> float:
    return float(np.std(gains[np.isfinite(gains)])) if np.isfinite(gains).any() else 0.0


def skill(target: Target, scores: Floats, labels: Floats) -> float:
    """The correlation of scores with labels: zero for a constant, however well or badly calibrated.

    Without any signal, it is about normal with a deviation of one over the root of the row count.
    """
    scores = scores[:, 0] if target.quantiles else scores
    truth = labels[:, None] == np.arange(scores.shape[1]) if scores.ndim == 2 else labels
    scores, truth = scores - scores.mean(axis=0), truth - truth.mean(axis=0)
    return float(np.sum(scores * truth) / (np.sqrt(np.sum(scores**2) * np.sum(truth**2)) or np.inf))
