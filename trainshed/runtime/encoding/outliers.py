"""Telling a few absurd values, such as 999999 for "unknown", from the tail of a distribution."""

from math import inf

import numpy as np

from trainshed.runtime.columns.notation import Floats

_MOST_SHARE = 0.2  # of a code such as 999999
_MOST_CODES = 3
_MOST_STRAYS = 0.003  # of values that differ; more are a group of their own, such as bulk orders
_ABSURD_LABEL = 100


def usual_bounds(values: Floats, gap: float = 2) -> tuple[float, float]:
    """The last values before a gap of so many times their range, with only a few beyond it. Or else infinite."""
    ordered = np.sort(values)
    # In a column that is mostly zeros, the other values are no outliers for being few.
    most = int(_MOST_SHARE * np.count_nonzero(ordered != ordered[len(ordered) // 2])) if len(ordered) else 0
    return (-_ceiling(-ordered[::-1], most, gap), _ceiling(ordered, most, gap)) if most else (-inf, inf)


def _ceiling(ordered: Floats, most: int, gap: float) -> float:
    tail = ordered[-most - 1 :]
    ranges, steps = tail[:-1] - ordered[most], np.diff(tail)
    distinct_beyond, beyond = np.cumsum(steps[::-1] > 0)[::-1], np.arange(most, 0, -1)
    are_few = (distinct_beyond <= _MOST_CODES) | (beyond <= _MOST_STRAYS * len(ordered))
    before_gap = tail[:-1][(steps > gap * ranges) & (ranges > 0) & are_few]
    return float(before_gap[0]) if len(before_gap) else inf


def without_outliers(values: Floats, gap: float = 2) -> Floats:
    floor, ceiling = usual_bounds(values, gap)
    return values[(values >= floor) & (values <= ceiling)]


def label_limits(labels: Floats) -> tuple[float, float]:
    """Far wider than a feature's bounds, since a rare large label is often what matters most."""
    usual = without_outliers(labels[~np.isnan(labels)], _ABSURD_LABEL)
    room = _ABSURD_LABEL * float(np.ptp(usual)) if len(usual) else 0
    return (float(usual.min()) - room, float(usual.max()) + room) if room else (-inf, inf)
