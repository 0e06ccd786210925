"""Encoding the selected rows of each part, on all cores."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trainshed.data.prepare.labels import has_weight
from trainshed.data.prepare.tally import BlockIds, Tally
from trainshed.data.settings import DataSettings
from trainshed.data.source import Part
from trainshed.data.splits.lineage import TRAIN, UNUSED
from trainshed.data.splits.selection import BAD_ROWS, Selection
from trainshed.runtime.columns.cells import Cells
from trainshed.runtime.columns.frames import refuse_misnamed
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.encoding.features import Features
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.encoding.spellings import Spellings
from trainshed.runtime.encoding.target import Target
from trainshed.runtime.parallel import ordered_map

_ROWS_WORTH_THREADS = 2_000  # on smaller parts, they only wait for each other's turn in Python


@dataclass
class EncodedPart:
    number: int  # among the selection's parts
    part: Part
    rows: Rows
    origins: NDArray[np.int64]  # each row's place in the part
    splits: NDArray[np.int8]
    is_learnt: NDArray[np.bool_]
    passed_over: Counter[str]

    def are_in(self, split: int) -> NDArray[np.bool_]:
        """In a refit, a held-out row is a training row too."""
        return self.is_learnt if split == TRAIN else np.asarray(self.splits == split)

    def on(self, split: int) -> Rows:
        chosen = np.flatnonzero(self.are_in(split))
        is_unbroken = len(chosen) and chosen[-1] - chosen[0] < len(chosen)
        return self.rows[slice(chosen[0], chosen[-1] + 1) if is_unbroken else chosen]


def _over_parts[Value](selection: Selection, encode: Callable[[int, Part], Value | None]) -> Iterator[Value]:
    parts = selection.parts()
    is_small = sum(part.size for part in parts) < _ROWS_WORTH_THREADS * len(parts)
    found = (map if is_small else ordered_map)(lambda at: encode(at, parts[at]), range(len(parts)))
    return filter(None, found)


def encoded_parts(selection: Selection, encoder: Encoder, settings: DataSettings) -> Iterator[EncodedPart]:
    """The usable rows of each part that has any selected, in order."""
    return _over_parts(selection, lambda number, part: _encode(selection, number, part, encoder, settings))


def tallied_parts(
    selection: Selection, features: Features, spellings: Spellings, tally: Tally, settings: DataSettings
) -> Iterator[EncodedPart]:
    """The same, with the tally's provisional indices. It counts the ids of the training rows."""

    def encode(number: int, part: Part) -> tuple[EncodedPart, BlockIds] | None:
        ids = BlockIds(len(features.fields), features.buckets)
        if not (block := _encode(selection, number, part, Encoder(features, ids, spellings), settings)):
            return None
        ids.count(block.rows, block.is_learnt)
        return block, ids

    for block, ids in _over_parts(selection, encode):
        tally.add(ids, block.rows)
        yield block


def _encode(
    selection: Selection, number: int, part: Part, encoder: Encoder, settings: DataSettings
) -> EncodedPart | None:
    splits, features = selection.splits(part), encoder.features
    if not (splits != UNUSED).any():
        return None
    dropped = _sub_sample(splits, part, features.target, settings.sub_sample_rate)
    with part.blamed():
        is_weightless = ~has_weight(Cells(part.table(), features.notation), features.weight) & (splits != UNUSED)
    splits[is_weightless] = UNUSED
    with part.cells(used := np.flatnonzero(splits != UNUSED)) as cells:
        rows, usable = encoder.encode_labelled(cells)
        if part.manifest.has_optional_columns and not settings.traits.is_sparse:
            refuse_misnamed(cells, features.columns)
            rows, usable = rows[np.flatnonzero(~cells.bad[usable])], usable[~cells.bad[usable]]
    is_absurd = (rows.labels < features.target.limits[0]) | (rows.labels > features.target.limits[1])
    origins, bad = used[usable[~is_absurd]], int(cells.bad.sum())
    rows = rows[np.flatnonzero(~is_absurd)] if is_absurd.any() else rows
    passed_over = {
        BAD_ROWS: bad,
        "rows without a label": len(used) - len(usable) - bad,
        "rows with a label far beyond all others": int(is_absurd.sum()),
        "rows of weight zero": int(is_weightless.sum()),
        "negative rows that data.sub_sample_rate drops": dropped,
    }
    if settings.sub_sample_rate:  # those kept stand for those dropped, so probabilities stay calibrated
        rows.weights[(splits[origins] == TRAIN) & (rows.labels == 0)] /= 1 - settings.sub_sample_rate
    splits = splits[origins]
    return EncodedPart(number, part, rows, origins, splits, selection.are_learnt(part, splits), Counter(passed_over))


def _sub_sample(splits: NDArray[np.int8], part: Part, target: Target, rate: float) -> int:
    """Take a share of the negative training rows out of the split, and return how many."""
    if not (rate and (splits == TRAIN).any()):
        return 0
    draws = np.random.default_rng([int(part.source.digest, 16), part.index]).random(len(splits))
    with part.blamed():
        is_dropped = (splits == TRAIN) & (target.read(Cells(part.table())) == 0) & (draws < rate)
    splits[is_dropped] = UNUSED
    return int(is_dropped.sum())
