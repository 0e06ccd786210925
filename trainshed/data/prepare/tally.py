"""Growing a vocabulary in the same pass that encodes the rows.

A block is encoded with numbers of its own, which the tally turns into provisional indices. Once all rows are counted,
one lookup turns those into the vocabulary's.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainshed.compiled import kernel, prefetch
from trainshed.runtime.columns.hashing import Keys, is_given
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.encoding.vocabulary import ENTRIES, Vocabulary

Indices = NDArray[np.int32]

_SLOT = np.dtype([("key", "u8"), ("number", "i4"), ("times", "i4")], align=True)  # number 0 is reserved, so marks none
_MOST_LOAD = 0.75
_AHEAD = 12


class BlockIds(Vocabulary):
    """Stands in for the vocabulary while one block is encoded: its entries are the block's distinct texts."""

    def indices(self, texts: pa.Array, fields: Indices) -> Indices:
        texts = texts.cast(pa.large_string())
        self.entries = pa.table([self.keys_of(texts, fields), fields, texts], schema=ENTRIES)
        return np.where(is_given(texts), np.arange(self.reserved, len(self), dtype=np.int32), 2 * fields)

    def count(self, rows: Rows, is_trained: NDArray[np.bool_]) -> None:
        """Each entry's occurrences in the training rows, or -1 where no row has it."""
        self.counts = np.full(len(self), -1, np.int32)
        _count(rows.ids, rows.bag_ends, rows.bag_ids, is_trained, self.counts)


@kernel
def _count(
    ids: Indices, bag_ends: NDArray[np.int64], bag_ids: Indices, is_trained: NDArray[np.bool_], counts: Indices
) -> None:
    start = 0
    for row in range(len(ids)):
        for field in range(ids.shape[1]):
            index = np.uint32(ids[row, field])
            counts[index] = max(counts[index], 0) + is_trained[row]
        for place in range(start, bag_ends[row]):
            counts[bag_ids[place]] = max(counts[bag_ids[place]], 0) + is_trained[row]
        start = bag_ends[row]


def renumber(rows: Rows, indices: Indices) -> None:
    """Replace each id, in place, by its entry in `indices`."""
    for ids in (rows.ids.reshape(-1), rows.bag_ids):
        _replace(ids, indices)


@kernel
def _replace(ids: Indices, indices: Indices) -> None:
    for place in range(len(ids)):
        ids[place] = indices[np.uint32(ids[place])]


@kernel
def _add(slots: NDArray[np.void], size: int, keys: Keys, counts: Indices, numbers: Indices) -> NDArray[np.int64]:
    """Count the keys in, and write their numbers. Returns the places of those that are new."""
    new, found, mask = np.empty(len(keys), np.int64), 0, np.uint64(len(slots) - 1)
    for place in range(len(keys)):
        if place + _AHEAD < len(keys):
            prefetch(slots, keys[place + _AHEAD] & mask)
        if counts[place] >= 0:
            at = keys[place] & mask
            while slots[at].number and slots[at].key != keys[place]:
                at = (at + np.uint64(1)) & mask
            if not slots[at].number:
                slots[at].key, slots[at].number, new[found] = keys[place], size + found, place
                found += 1
            slots[at].times = min(slots[at].times + counts[place], 2**31 - 1)
            numbers[place] = slots[at].number
    return new[:found]


@kernel
def _move(old: NDArray[np.void], slots: NDArray[np.void]) -> None:
    mask = np.uint64(len(slots) - 1)
    for entry in old:
        if entry.number:
            at = entry.key & mask
            while slots[at].number:
                at = (at + np.uint64(1)) & mask
            slots[at] = entry


class Tally:
    """How often each id occurs, in memory that grows with the distinct ids and not with the rows."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._size = vocabulary.reserved
        self._slots = np.zeros(0, _SLOT)
        self._strangers = [ENTRIES.empty_table().drop_columns("key")]
        self._count_in(np.asarray(vocabulary.entries["key"]), np.zeros(vocabulary.entries.num_rows, np.int32))

    def add(self, block: BlockIds, rows: Rows) -> None:
        """Count a block's ids in, and give its rows their provisional indices."""
        numbers, new = self._count_in(np.asarray(block.entries["key"]), block.counts[block.reserved :])
        self._strangers.append(block.entries.drop_columns("key").take(new))
        renumber(rows, np.concatenate([np.arange(block.reserved, dtype=np.int32), numbers]))

    def _count_in(self, keys: Keys, counts: Indices) -> tuple[Indices, NDArray[np.int64]]:
        if (wanted := int((self._size + len(keys)) / _MOST_LOAD)) >= len(self._slots):
            old, self._slots = self._slots, np.zeros(1 << wanted.bit_length(), _SLOT)
            _move(old, self._slots)
        numbers = np.empty(len(keys), np.int32)
        keys.flags.writeable = False  # as Arrow's usually are: one compiled form serves all
        new = _add(self._slots, self._size, keys, counts, numbers)
        self._size += len(new)
        return numbers, new

    def settle(self, min_count: int) -> tuple[Vocabulary, Indices]:
        """The grown vocabulary, and each provisional index's place in it."""
        old = self._vocabulary
        new = self._slots[(self._slots["times"] >= min_count) & (self._slots["number"] >= len(old))]
        # Frequent ids share cache lines, and the order does not depend on that of the rows.
        new = new[np.argsort(new["key"])]
        new = new[np.argsort(-new["times"].clip(max=2**15 - 1).astype(np.int16), kind="stable")]
        strangers, chosen = pa.concat_tables(self._strangers).combine_chunks(), new["number"] - len(old)
        places = 2 * np.asarray(strangers["field"], np.int32) + 1
        places[chosen] = np.arange(len(old), len(old) + len(new))
        entries = pa.table([new["key"].copy(), *strangers.take(chosen).columns], schema=ENTRIES)
        grown = Vocabulary(old.reserved // 2, old.buckets, pa.concat_tables([old.entries, entries]))
        return grown, np.concatenate([np.arange(len(old), dtype=np.int32), places])
