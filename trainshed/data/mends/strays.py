"""Telling a slip such as the year 2099 from a real pause in the data."""

from collections.abc import Sequence
from math import inf

import numpy as np

from trainshed.runtime.columns.epochs import YEAR
from trainshed.runtime.columns.notation import EARLIEST_DATE, Floats

_DAY = 86_400
_FEW_ROWS = 20
_TINY_FILE = 3  # rows, which are too few to show that time has moved on
_MOST_SHARE = 0.2  # of a file that goes on beyond the clock
_SAMPLED = 2_000  # of each file


class Strays:
    """A few times that a wide gap parts from all the others. Once more rows follow them, they are no strays."""

    def __init__(self, files: Sequence[Floats], now: float) -> None:
        self._files = files
        sample = np.sort(np.concatenate([np.zeros(0), *(times[:: len(times) // _SAMPLED + 1] for times in files)]))
        sample = sample[~np.isnan(sample)]
        self.early, self.late, self.gap = -inf, inf, inf  # the first strays on each side, and the gap before a late one
        if len(sample) < 5 * _FEW_ROWS:
            return
        middle = sample[len(sample) // 4 : -len(sample) // 4]
        median, span = middle[len(middle) // 2], 2 * float(np.ptp(middle))
        has_dates = abs(median) > EARLIEST_DATE
        self.gap = max(10 * float(np.diff(middle).max()), 7 * _DAY if has_dates else span) or inf
        # Nothing is dated after today, unless most rows are.
        clock = now + _DAY if has_dates and median <= now else inf
        self.late = self._first(1, min(sample[-_FEW_ROWS - 1], sample[sample <= clock][-1]), self.gap, clock)
        # Histories often begin thinly, and an old row holds up nothing.
        self.early = -self._first(-1, -sample[_FEW_ROWS], max(self.gap, span, 5 * YEAR * has_dates), inf)

    def _first(self, sign: int, start: float, gap: float, clock: float) -> float:
        ends = [sign * times[times >= start if sign > 0 else times <= -start] for times in self._files]
        distinct, sizes = np.unique(np.concatenate(ends)), np.array([len(times) for times in self._files])
        for first in distinct[1:][np.diff(distinct) > gap].tolist():
            counts = np.array([np.count_nonzero(times >= first) for times in ends])
            is_arrival = ((counts == sizes) & (sizes > _TINY_FILE)).any()
            if counts.sum() <= _FEW_ROWS and not is_arrival:
                return float(first)
            if first > clock and (counts <= np.maximum(_MOST_SHARE * sizes, _FEW_ROWS)).all():
                return float(first)
        return inf
