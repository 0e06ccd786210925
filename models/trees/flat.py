"""Encoded rows as one matrix of numbers, however many ids they hold."""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainshed.runtime.arrays import Arrays
from trainshed.runtime.encoding.rows import Rows

Float32s = NDArray[np.float32]


class Flat(NamedTuple):
    """[rows, columns] each."""

    numbers: Float32s  # never clipped, then dates as days; NaN where missing
    summaries: Float32s  # of the ids in fields that have many
    marks: Float32s  # 1 where a list holds one of its commonest ids
    codes: Float32s  # of the fields with few ids; -1 for one that training never met

    def matrix(self) -> Float32s:
        return np.concatenate(self, axis=1)


@dataclass
class Flattener:
    """An id's effect is the mean standardised label of its rows, drawn towards zero."""

    effects: Float32s  # [vocabulary, outcomes]
    frequencies: Float32s  # [vocabulary]
    places: NDArray[np.int32]  # [vocabulary]: an id's code, or the column of its mark, or -1
    coded: NDArray[np.int64]  # the single-valued fields with few ids
    summarised: NDArray[np.int64]  # the others
    clipped: NDArray[np.int64]  # the numeric columns that `Rows.unclipped` has
    mark_count: NDArray[np.int64]

    def arrays(self) -> Arrays:
        return {f"flat.{field.name}": getattr(self, field.name) for field in fields(self)}

    @classmethod
    def of(cls, arrays: Arrays) -> "Flattener":
        return cls(*(arrays[f"flat.{field.name}"] for field in fields(cls)))

    def __call__(self, rows: Rows, effects: tuple[Float32s, Float32s] | None = None) -> Flat:
        """`effects` has one for each summarised id of these rows, and for each id in their lists."""
        numbers = np.where(rows.bins == 0, np.float32("nan"), rows.numbers)
        if rows.unclipped is not None:
            numbers[:, self.clipped] = rows.unclipped[:, : len(self.clipped)]
            numbers = np.hstack([numbers, rows.unclipped[:, len(self.clipped) :]])
        ids, count = rows.ids[:, self.summarised], len(rows)
        singles, listed = effects or (self.effects[ids], self.effects.take(rows.bag_ids, axis=0))
        summaries = [singles.reshape(count, ids.shape[1] * self.effects.shape[1]), self.frequencies[ids]]
        marks = np.zeros((count, int(self.mark_count)), np.float32)
        if len(rows.bag_ids):
            sizes = rows.bag_sizes.ravel()
            starts, roots = np.cumsum(sizes) - sizes, np.sqrt(sizes, dtype=np.float32)[:, None]
            # Over the root of the size, a sum means as much in a long text as in a short one.
            found = [np.add.reduceat(listed, starts) / roots, np.maximum.reduceat(listed, starts), np.log(roots)]
            found += [np.minimum.reduceat(listed, starts)] * (listed.shape[1] == 1)
            summaries += [columns.reshape(count, -1) for columns in found]
            marked = np.flatnonzero((places := self.places.take(rows.bag_ids)) >= 0)
            marks[np.searchsorted(rows.bag_ends, marked, "right"), places[marked]] = 1
        codes = self.places[rows.ids[:, self.coded]].astype(np.float32)
        return Flat(numbers, np.concatenate(summaries, axis=1), marks, codes)
