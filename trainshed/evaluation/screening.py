"""Checking a new file against what the champion saw, before any of it is trained on."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np

from trainshed.data.prepare.profile import Change, Profile
from trainshed.data.prepare.sample import Piece
from trainshed.data.source import Source
from trainshed.data.splits.lineage import Lineage
from trainshed.data.splits.selection import Selection
from trainshed.evaluation.comparison import skill
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.encoding.target import Target
from trainshed.runtime.errors import listing
from trainshed.runtime.parallel import ordered_map

_ENOUGH_ROWS = 30
# In standard errors: noise all but never reaches the first, and a signal of the second all but never misses it.
NOISE = 3.5
_PLAIN_SIGNAL = 8


@dataclass
class Arrival:
    """A sample of a file's new rows, as the champion encodes and scores them."""

    rows: Rows
    scores: Floats


def sample_arrival(
    source: Source,
    selection: Selection,
    lineage: Lineage,
    encoder: Encoder,
    score: Callable[[Rows], Floats],
    most: int,
    blanked: Collection[str],
) -> Arrival | None:
    """None where the file has no new row that is ready. The `blanked` columns are read as empty."""
    is_new = ~lineage.known_rows(source)
    if time := selection.split.time:
        times = selection.split.positions(source)
        has_waited = times > (lineage.split.newest if time == lineage.split.time else np.inf)
        is_new = (is_new | has_waited) & (times <= selection.split.newest)
    if not (count := np.count_nonzero(is_new)):
        return None
    random = np.random.default_rng(0)
    pieces = []
    for part in source.parts():
        chosen = np.flatnonzero(is_new[part.span])
        if len(chosen := chosen[random.random(len(chosen)) * count < most]):
            pieces.append((part, chosen))

    def encode(piece: Piece) -> Rows:
        with piece[0].cells(piece[1], blanked) as cells:
            return encoder.encode_labelled(cells)[0]

    if not pieces:
        return None
    rows = Rows.joined(list(ordered_map(encode, pieces)))
    return Arrival(rows, score(rows))


def emptied_columns(changes: Mapping[str, Change], arrival: Arrival) -> str | None:
    if len(arrival.rows) < _ENOUGH_ROWS:
        return None
    emptied = [name for name, change in changes.items() if change.missing_before < 0.5 and change.missing_now > 0.99]
    return f"{listing(emptied)} is empty, which was filled for the champion" if emptied else None


def odd_labels(arrival: Arrival, target: Target, profile: Profile) -> str | None:
    labels = arrival.rows.labels
    if not len(labels):
        return "no row has a label"
    if len(labels) < _ENOUGH_ROWS or not target.column:
        return None
    if target.task == "regression":
        if abs(labels.mean() - profile.label_mean) > 10 * target.scale:
            return f"the mean label is {labels.mean():.4g}, and was {profile.label_mean:.4g} for the champion"
    elif target.task == "binary":
        for index, before in enumerate([1 - profile.label_mean, profile.label_mean]):
            now, expected = int(np.count_nonzero(labels == index)), before * len(labels)
            if max(now, expected) >= _ENOUGH_ROWS and not expected / 10 <= now <= expected * 10:
                share = now / len(labels)
                return f"{share:.1%} of the labels are {target.classes[index]}, against {before:.1%} for the champion"
    if np.ptp(labels) == 0 and (not target.classes or (1 - target.prior[int(labels[0])]) * len(labels) >= _ENOUGH_ROWS):
        return "every row has the same label"
    return None


def defeats_champion(arrival: Arrival, usual_skill: float) -> bool:
    """Whether the champion does no better than chance, on enough rows that it plainly should."""
    root = np.sqrt(len(arrival.rows))
    return bool(usual_skill * root > _PLAIN_SIGNAL and skill(arrival.scores, arrival.rows.labels) * root < NOISE)
