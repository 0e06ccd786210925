"""The parts of an arrival that are judged by themselves."""

import numpy as np
from numpy.typing import NDArray

from trainshed.data.settings import DataSettings
from trainshed.data.splits.selection import Selection
from trainshed.data.stretches import Mask
from trainshed.kinds.screening import Arrival
from trainshed.kinds.table.breakages.fit import Fit
from trainshed.kinds.table.breakages.labels import ENOUGH_ROWS

_LEAST_SURROUNDINGS = 0.1  # of the file
_MOST_CORRECTED = 0.25  # of a file
_PLAIN_BREAK = 7  # standard errors; the worst of all stretches is several off by chance


def later_words(arrival: Arrival, selection: Selection, settings: DataSettings) -> Mask:
    """The rows that correct another file's, by their id and time, where that file mostly stays as it was."""
    found, names = np.zeros_like(arrival.rows), list(filter(None, [settings.id, settings.time]))
    for source in selection.sources:
        if source.path in selection.corrected and source.path != arrival.source.path:
            ours, theirs = (file.row_keys(None, names) for file in (arrival.source, source))
            if np.isin(theirs, ours).mean() < _MOST_CORRECTED:
                found |= np.isin(ours, theirs)
    return found & arrival.rows


def surroundings(arrival: Arrival, relabelled: Mask) -> Arrival:
    """The relabelled rows with the unchanged ones among and around them."""
    places, rows = np.flatnonzero(relabelled), np.zeros_like(relabelled)
    others = np.flatnonzero(relabelled | ~arrival.rows)
    first, last = np.searchsorted(others, places[[0, -1]])
    count = max(last + 1 - first, int(_LEAST_SURROUNDINGS * len(others)))
    start = np.clip((first + last + 1 - count) // 2, 0, len(others) - count)
    rows[others[start : start + count]] = True
    return Arrival(arrival.source, rows)


def worst_stretch(fit: Fit) -> NDArray[np.int64] | None:
    """The run of rows on which the champion does plainly worse than on the others, if there is one."""
    count, found = len(fit), {}
    for losses in (fit.errors, -fit.agreement):
        ranks = np.argsort(np.argsort(losses + np.random.default_rng(0).normal(0, 1e-12, count))) / count
        sums = np.append(0, np.cumsum(ranks - ranks.mean()))
        stop = int(np.argmax(sums - np.minimum.accumulate(sums)))
        length = stop - (start := int(np.argmin(sums[: stop + 1])))
        if ENOUGH_ROWS <= length <= count - ENOUGH_ROWS:
            found[start, stop] = (sums[stop] - sums[start]) / np.sqrt(length * (1 - length / count) / 12)
    worst = max(found, key=lambda span: found[span], default=None)
    return np.arange(*worst) if worst and found[worst] > _PLAIN_BREAK else None
