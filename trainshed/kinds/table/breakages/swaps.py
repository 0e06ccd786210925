"""Two columns that have changed places, of which one may be the label."""

from functools import cache
from heapq import nlargest
from typing import NamedTuple

import numpy as np

from trainshed.kinds.screening import Objection
from trainshed.kinds.table.breakages.case import Case
from trainshed.kinds.table.breakages.fit import Fit, gain
from trainshed.kinds.table.breakages.habits import Habit, Ties
from trainshed.kinds.table.breakages.raw_rows import swapping
from trainshed.runtime.columns.notation import Floats

_MOST_DRIFTED, _MOST_WEAKENED = 8, 4  # columns for which a partner is sought
_PARTNERS = 3  # for each of them, by each measure
_MOST_TRIED = 8
_FEW_CELLS = 200_000  # so few are searched even while nothing seems amiss


class Swap(NamedTuple):
    """What speaks for it, before the champion is asked."""

    one: str
    other: str
    cells: float  # the share that fit their column only once swapped back, summed over both
    least_fit: float  # the share that then fit, in the worse of the two
    outcome: float  # how much more of the label the two then explain
    ties: float  # in standard errors, how much better they then go with the other columns

    @property
    def is_plain(self) -> bool:
        return self.cells > 0.5 and self.least_fit > 0.2

    @property
    def is_supported(self) -> bool:
        return self.is_plain or (self.ties > 5 and self.cells > -0.35) or (self.cells > 0.15 and self.least_fit > 0.7)


def swapped_columns(case: Case, is_chosen: bool) -> Objection | None:
    """On rows that are chosen for their errors, a lower loss alone proves nothing."""
    fit, usual = case.fit, case.usual_skill
    is_weakened = abs(fit.skill) < min(0.95 * usual, usual - 2 * (1 - usual**2) / np.sqrt(len(fit)))
    is_thorough = is_weakened or len(fit) * len(case.changes) < _FEW_CELLS
    if not (is_thorough or case.drifted):
        return None
    found = {}
    for swap in _likeliest(case, is_thorough, needs_support=is_chosen or not is_weakened):
        fits = case.tried(swapping(swap.one, swap.other))
        if fits and _is_restored(*fits, swap, usual):
            found[swap] = swap.cells + fits[1].skill
    if not found:
        return None
    one, other, *_ = max(found, key=lambda swap: found[swap])
    return Objection(f"the columns {one} and {other} are swapped: swapping them back restores the champion's loss")


def _is_restored(before: Fit, after: Fit, swap: Swap, usual_skill: float) -> bool:
    errors, order = gain(before.errors, after.errors), gain(before.misorder, after.misorder)
    if after.skill <= 0:
        return False
    if swap.is_plain and swap.cells > 1:
        return order.sigmas > 2 or (errors.sigmas > 3 and order.sigmas > -2)
    if swap.ties > 20 and swap.cells > 0.1 and swap.least_fit > 0.8 and errors.sigmas > 2 and order.sigmas > 1:
        return True
    is_better = order.share > min(0.05, usual_skill**2 / 3) and errors.share > 0
    if swap.is_supported:
        return (is_better or swap.is_plain) and order.sigmas > 3
    is_most_regained = after.skill - abs(before.skill) > (usual_skill - abs(before.skill)) / 2
    return is_better and is_most_regained and order.sigmas > 4


def _standardised(values: Floats) -> Floats:
    if np.isnan(values).all():
        return np.zeros(len(values))
    values = np.nan_to_num(values - np.nanmean(values))
    return np.asarray((values / (values.std() or 1)).clip(-3, 3))


def _likeliest(case: Case, is_thorough: bool, needs_support: bool) -> list[Swap]:
    """A few columns are each held against all others, so that the work grows with the width and not its square."""
    features, rows, past = case.encoder.features, case.rows, case.history.rows
    target, label = features.target, features.target.column
    # A date in place of another kind of value cannot be read at all.
    others = [*features.categorical, *features.multi_valued, *features.roles["free_text"], *features.left_out]
    present = rows.cells()[0]
    columns = [name for name in (label, *case.numeric, *others) if present.has(name) and name not in case.unchecked]
    # Classes count as numbers in an arbitrary order, which shows most of what tells them apart.
    labels, labels_before = _standardised(rows.labels()), _standardised(past.labels())
    scores = _standardised(
        case.as_written.chances @ np.arange(len(target.classes)) if target.classes else case.as_written.scores
    )
    ties = Ties(past, rows, list(case.numeric))

    @cache
    def habit(column: str) -> Habit:
        return Habit(past, column, column in case.numeric or (column == label and not target.classes), labels_before)

    @cache
    def likeness(column: str, place: str) -> tuple[float, float]:
        """For the label's place, the scores stand in for labels that may be another column."""
        return habit(place).likeness(rows, column, scores if place == label else labels)

    def weighed(one: str, other: str) -> Swap:
        swapped = np.array([likeness(one, other), likeness(other, one)])
        gains = swapped - [likeness(other, other), likeness(one, one)]
        outcome = gains[int(one == label), 1] if label in (one, other) else gains[:, 1].sum()
        return Swap(one, other, gains[:, 0].sum(), swapped[:, 0].min(), outcome, ties.restored_by(one, other))

    suspects = [name for name in case.drifted if name in columns][:_MOST_DRIFTED]
    if is_thorough:
        losses = {name: habit(name).strength - likeness(name, name)[1] for name in columns if name != label}
        suspects += [label, *sorted(losses, key=lambda name: -losses[name])[:_MOST_WEAKENED]]
    drifted, pairs = set(case.drifted), set[tuple[str, str]]()
    for one in suspects:
        # Many columns may be alike. The partner is one that is out of place itself.
        rest = [name for name in columns if name != one]
        measures = [{name: likeness(name, one)[0] + (name in drifted) / 2 for name in rest}]
        if is_thorough:
            measures.append({name: likeness(name, one)[1] - likeness(name, name)[1] for name in rest})
        for measure in measures:
            pairs |= {(min(one, other), max(one, other)) for other in nlargest(_PARTNERS, rest, measure.__getitem__)}
    swaps = [swap for pair in sorted(pairs) if (swap := weighed(*pair)).ties > -3]
    swaps = [
        swap for swap in swaps if swap.is_supported or (not needs_support and swap.cells > -0.3 and swap.outcome > 0)
    ]
    return sorted(swaps, key=lambda swap: -swap.cells - 2 * swap.outcome)[:_MOST_TRIED]
