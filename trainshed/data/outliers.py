"""Telling a few absurd values, such as 999999 for "unknown", from the tail of a distribution."""

from math import inf

import numpy as np

from trainshed.data.notation import Floats

_MOST_SHARE = 0.05
_GAP = 2  # times the range of the values before it


def usual_bounds(values: Floats) -> tuple[float, float]:
    """The last values before a wide gap with only a few beyond it. Infinite where there is no such gap."""
    ordered = np.sort(values)
    # In a column that is mostly zeros, the other values are no outliers for being few.
    most = int(_MOST_SHARE * np.count_nonzero(ordered != ordered[len(ordered) // 2])) if len(ordered) else 0
    return (-_ceiling(-ordered[::-1], most), _ceiling(ordered, most)) if most else (-inf, inf)


def _ceiling(ordered: Floats, most: int) -> float:
    tail = ordered[-most - 1 :]
    ranges = tail[:-1] - ordered[most]
    before_gap = tail[:-1][(np.diff(tail) > _GAP * ranges) & (ranges > 0)]
    return float(before_gap[0]) if len(before_gap) else inf


def without_outliers(values: Floats) -> Floats:
    floor, ceiling = usual_bounds(values)
    return values[(values >= floor) & (values <= ceiling)]
