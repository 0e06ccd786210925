"""Numbers that stand for times. A column has one unit, which no single cell decides."""

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from trainshed.runtime.columns.notation import Floats, Notation, TimeUnit, seconds

YEAR = 365 * 86_400
# From the coarsest. Micro- and nanoseconds are rare, and only considered where none of the others fits.
_USUAL: tuple[TimeUnit, ...] = ("yyyymmdd", "spreadsheet days", "seconds", "milliseconds")
_UNITS: tuple[TimeUnit, ...] = (*_USUAL, "microseconds", "nanoseconds")
_PER_SECOND = {"seconds": 1, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
_SPREADSHEET_1970 = 25_569
_LIKELY_DAYS = (10_000, 80_000)  # 1927 to 2119
_LIKELY_TIMES = (-170.0 * YEAR, 150.0 * YEAR)
_CALENDAR = (-1_969.0 * YEAR, 8_036.0 * YEAR)  # the years 1 to 9999
_ALMOST_ZERO = 60 * 86_400  # any likely time, read in too fine a unit, is this close to 1970
_ENOUGH_VALUES = 20
_MOST_LOOKED_AT = 2_000


def in_seconds(numbers: Floats, unit: TimeUnit) -> Floats:
    """Since 1970; NaN for a number that is no date in this unit."""
    if unit == "spreadsheet days":
        times = np.round((numbers - _SPREADSHEET_1970) * 86_400)
    elif unit == "yyyymmdd":
        times = np.full(len(numbers), np.nan)
        if (fits := (numbers >= 1e7) & (numbers < 1e8) & (numbers == np.floor(numbers))).any():
            stamps = pd.to_datetime(numbers[fits].astype(int).astype(str), format="%Y%m%d", errors="coerce")
            times[fits] = seconds(pa.array(stamps))
    else:
        times = numbers / _PER_SECOND[unit]
    return np.where(_within(times, _CALENDAR), times, np.nan)


def _within(times: Floats, span: tuple[float, float]) -> NDArray[np.bool_]:
    return (times >= span[0]) & (times <= span[1])


def _looked_at(numbers: Floats) -> Floats:
    """Zero is no evidence: it is 1970 in most units, and often stands for no time at all."""
    numbers = numbers[:: len(numbers) // _MOST_LOOKED_AT + 1]
    return np.unique(numbers[(numbers != 0) & ~np.isnan(numbers)])


def guess_unit(numbers: Floats, may_be_days: bool = True) -> TimeUnit:
    """The coarsest unit in which nearly all of a column's numbers are likely times."""
    numbers = _looked_at(numbers)
    for unit in _UNITS if len(numbers) else ():
        if unit == "spreadsheet days":
            is_likely = _within(numbers, _LIKELY_DAYS) & may_be_days
        else:
            is_likely = _within(in_seconds(numbers, unit), _LIKELY_TIMES)
        if is_likely.mean() >= 0.9:
            return unit
    return "seconds"


def span_of(times: Floats) -> tuple[float, float] | None:
    """Where a column's times lie, apart from a few strays and those that may be in another unit."""
    times = times[~np.isnan(times)]
    if (is_clear := np.abs(times) > _ALMOST_ZERO).any():
        times = times[is_clear]
    if not len(times):
        return None
    earliest, latest = np.quantile(times, [0.005, 0.995], method="nearest")
    return float(earliest), float(latest)


def times_from_numbers(numbers: Floats, trained: Notation) -> Floats:
    """In the unit that puts them near the times of training. NaN for a number that could as well be in another."""
    if trained.span is None:
        return in_seconds(numbers, trained.unit or guess_unit(numbers))
    near = (trained.span[0] - 5 * YEAR, trained.span[1] + 50 * YEAR)
    if trained.unit and (_within(times := in_seconds(numbers, trained.unit), near) | np.isnan(numbers)).all():
        return times
    readings = {unit: in_seconds(numbers, unit) for unit in _UNITS}
    fits = {unit: _within(times, near) & (numbers != 0) for unit, times in readings.items()}
    counts = {unit: int(fit.sum()) for unit, fit in fits.items()}
    best = [unit for unit in _UNITS if counts[unit] == max(counts.values()) > 0]
    best = [unit for unit in best if unit in _USUAL] or best
    if not best or trained.unit in best:
        unit = trained.unit or guess_unit(numbers)
    elif len(best) == 1 or best[0] == "yyyymmdd" or len(_looked_at(numbers)) >= _ENOUGH_VALUES:
        unit = best[0]  # in a finer unit, so many times would all be in the first weeks of 1970
    else:
        return np.where(numbers == 0, 0.0, np.nan)
    return np.where(~fits[unit] & np.any(list(fits.values()), axis=0), np.nan, readings[unit])
