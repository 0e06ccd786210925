"""A feature or the label in another unit."""

from dataclasses import dataclass
from math import inf, log

import numpy as np

from trainshed.kinds.screening import Objection
from trainshed.kinds.table.breakages.case import Case
from trainshed.kinds.table.breakages.fit import Fit, gain
from trainshed.kinds.table.breakages.raw_rows import converting
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.errors import listing

_LEAP = 6  # any factor beyond this may be a unit; seasons and growth reach those below it, so only known ones count
_VAST = 20
_ROUND_FACTORS = np.array([7, 10, 12, 24, 60, 100, 1e3, 3_600, 1e4, 86_400, 1e5, 1e6, 1e9])
_SMALL_FACTORS = (1.609, 1.8, 2.205, 2.54, 3.281, 3.6, 3.785, 4.184)  # miles, degrees, pounds, inches, feet, …
_LEVELS = np.linspace(0.1, 0.9, 9)
_FEWEST_VALUES = 10
_ABRUPT = 3  # times as far from each period before as those lie from their whole
_MOST_COLUMNS, _MOST_TRIED = 200, 6


@dataclass(frozen=True)
class Unit:
    """A value is written as so many times the usual one, plus the offset."""

    words: str
    factor: float
    offset: float = 0.0
    usual_range: tuple[float, float] = (-inf, inf)

    def undo(self, values: Floats) -> Floats:
        return (values - self.offset) / self.factor

    def exceeds(self, factor: float) -> bool:
        return not 1 / factor < abs(self.factor) < factor


def _times(factor: float) -> Unit:
    size = max(factor, 1 / factor)
    return Unit(f"about {size:,.{0 if size > _LEAP else 2}f} times as {'large' if factor > 1 else 'small'}", factor)


_KNOWN = [
    Unit("the negative of what it was", -1),
    Unit("in Fahrenheit, and was in Celsius", 1.8, 32, (-60, 45)),
    Unit("in Celsius, and was in Fahrenheit", 1 / 1.8, -32 / 1.8, (-76, 113)),
    Unit("in Kelvin, and was in Celsius", 1, 273.15),
    Unit("in Celsius, and was in Kelvin", 1, -273.15),
    *(_times(factor**power) for factor in _SMALL_FACTORS for power in (1, -1)),
]


def _guess(case: Case, column: str, now: Floats) -> Unit | None:
    """The unit that puts values back where they were, if they are like none before them."""
    periods = case.history.filled_periods(case.history.rows.numbers(column))
    if len(now := now[~np.isnan(now)]) < _FEWEST_VALUES or not periods:
        return None
    before = np.concatenate(periods)
    return (
        _leap(now, before, periods[-1]) or _known_unit(now, periods, periods[-1]) or _known_unit(now, periods, before)
    )


def _sizes(values: Floats) -> Floats:
    """The logs of their quantiles. Zeros are the same in most units."""
    sizes = np.abs(values[values != 0])
    return np.log(np.quantile(sizes, _LEVELS)) if len(sizes) >= _FEWEST_VALUES else np.full(len(_LEVELS), np.nan)


def _stretch(now: Floats, before: Floats) -> float:
    """The log of how much wider they are spread; NaN where either is all but constant."""
    ours, usual = (np.ptp(np.quantile(values, [0.02, 0.98])) for values in (now, before))
    return log(ours / usual) if ours and usual else np.nan


def _leap(now: Floats, before: Floats, newest: Floats) -> Unit | None:
    rises, step = _sizes(now) - _sizes(before), np.median(_sizes(now) - _sizes(newest))
    rise = float(np.median(rises))
    # A count that grows from file to file takes no such step, and a level that moves does not stretch.
    if not abs(rise) > log(_LEAP) or step / rise < 1 / 2 or _stretch(now, before) / rise < 1 / 4:
        return None
    if abs(rise) < log(_VAST) and rises.std() > 0.3:  # the shape has changed too
        return None
    # A season blurs the factor, and the commonest units are given the benefit of that.
    misses = np.abs(np.log(_ROUND_FACTORS) - abs(rise)) / np.where(np.isin(_ROUND_FACTORS, (100, 1e3)), 2, 1)
    return _times(_ROUND_FACTORS[misses.argmin()] ** np.sign(rise) if misses.min() < 0.5 else np.exp(rise))


def _known_unit(now: Floats, periods: list[Floats], before: Floats) -> Unit | None:
    ours, usual = np.quantile(now, _LEVELS), np.quantile(before, _LEVELS)
    past, shift = np.array([np.quantile(values, _LEVELS) for values in periods]), np.abs(ours - usual).mean()

    def left(unit: Unit) -> float:
        """In the larger of the two units, so that shrinking the values is no gain in itself."""
        return float(np.abs(unit.undo(ours) - usual).mean() * max(abs(unit.factor), 1))

    unit = min(
        (unit for unit in _KNOWN if unit.usual_range[0] <= usual[0] <= usual[-1] <= unit.usual_range[1]), key=left
    )
    if abs(unit.factor) != 1 and _stretch(now, before) / log(unit.factor) < 1 / 2:
        return None
    if unit.offset or unit.factor < 0:  # a summer in Celsius looks like a winter in Fahrenheit
        is_abrupt = len(past) < 2 or shift > _ABRUPT * np.abs(np.diff(past, axis=0)).mean()
        return unit if is_abrupt and left(unit) < shift / 3 else None
    is_abrupt = np.abs(past - ours).mean(axis=1).min() > _ABRUPT * np.abs(past - usual).mean()
    return unit if is_abrupt and left(unit) < shift / 8 else None


def features_in_another_unit(case: Case) -> Objection | None:
    suspects = [name for name in case.drifted if name in case.numeric][:_MOST_COLUMNS]
    units = {name: unit for name in suspects if (unit := _guess(case, name, case.rows.numbers(name)))}
    alone = [{name: units[name]} for name in list(units)[:_MOST_TRIED]]
    for tried in [units] * (len(units) > 1) + alone:
        fits = case.tried(converting({name: unit.undo for name, unit in tried.items()}))
        if fits and _is_restored(*fits, all(unit.exceeds(_VAST) for unit in tried.values()), case.usual_skill):
            found = listing((f"{name} is {unit.words}" for name, unit in tried.items()), 3)
            return Objection(f"another unit: {found}, and undoing that restores the champion's loss")
    return None


def _is_restored(before: Fit, after: Fit, is_vast: bool, usual_skill: float) -> bool:
    errors, order = gain(before.errors, after.errors), gain(before.misorder, after.misorder)
    if is_vast:
        # Where the champion lags behind a season, a wrong value may happen to help it. Its usual skill is then enough.
        is_used = np.std(after.scores - before.scores) > after.scores.std() / 20
        is_usual = is_used and after.skill > max(usual_skill / 2, 2 / np.sqrt(len(after))) and errors.share > -0.5
        return bool(is_usual or max(errors.sigmas, order.sigmas) > 3)
    is_better = min(errors.sigmas, order.sigmas) > 2 or (
        errors.sigmas > 3 and errors.share > 0.15 and order.sigmas > -2
    )
    return is_better and after.skill > 2 / 3 * usual_skill


def label_in_another_unit(case: Case, is_chosen: bool) -> Objection | None:
    """Rows that are chosen for their errors may simply have the largest labels, and must lie beyond all before them."""
    fit, target = case.fit, case.fit.target
    if target.classes or (np.median(fit.errors) < target.scale / 2 and 1 / 3 < fit.labels.std() / target.scale < 3):
        return None
    if not (unit := _guess(case, target.column, fit.labels)):
        return None
    if is_chosen:
        low, high = np.nanquantile(case.history.rows.labels(), [0.01, 0.99])
        if np.mean((fit.labels < low) | (fit.labels > high)) < 0.5 or not unit.exceeds(_LEAP):
            return None
    undone = Fit(target, fit.scores, unit.undo(fit.labels))
    if unit.factor < 0:
        is_restored = gain(fit.errors, undone.errors).sigmas > 3 and fit.skill < 1 / np.sqrt(len(fit))
    elif unit.exceeds(_LEAP):  # both errors are in the smaller unit
        is_restored = gain(fit.errors / min(unit.factor, 1), undone.errors).share > 0.5
    else:  # growth may well reach such a factor, and a mere shift of the level must not do as well
        shift = np.median(fit.labels - fit.scores)
        is_scaled = (
            unit.factor == 1 or gain(Fit(target, fit.scores, fit.labels - shift).errors, undone.errors).sigmas > 3
        )
        is_restored = is_scaled and abs(shift) > 3 * target.scale * min(unit.factor, 1) + 3 * undone.errors.mean()
    cause = f"another unit: the label {target.column} is {unit.words}, and undoing that restores the champion's loss"
    return Objection(cause) if is_restored else None
