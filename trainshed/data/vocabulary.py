"""One table of ids for all fields. It only grows, at its end, so an id keeps its index for good."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from trainshed.data.arrow_files import read_arrow, write_arrow
from trainshed.data.cells import Coded
from trainshed.data.hashing import Keys, hash_texts, is_given, mix

_FILE = "vocabulary.arrow"
_SCHEMA = pa.schema({"key": pa.uint64(), "field": pa.int32(), "text": pa.large_string()})
_COUNTED = _SCHEMA.append(pa.field("count", pa.int64()))
_LEAST_MERGE = 6_000_000


def _entries(columns: Sequence[Coded], first_field: int = 0) -> tuple[pa.Array, NDArray[np.int32]]:
    """The distinct texts of all fields in one run, with the field of each."""
    fields = np.arange(first_field, first_field + len(columns), dtype=np.int32)
    sizes = [len(column.texts) for column in columns]
    return pa.concat_arrays([column.texts for column in columns]), np.repeat(fields, sizes)


class Vocabulary:
    """Index 2f is field f's missing value and 2f + 1 its unknown one; the known ids follow."""

    def __init__(self, fields: int, buckets: int | None = None, entries: pa.Table | None = None) -> None:
        self.reserved = 2 * fields
        self.buckets = buckets  # where set, ids that hash alike share an entry
        self.entries = _SCHEMA.empty_table() if entries is None else entries

    def __len__(self) -> int:
        return int(self.reserved + self.entries.num_rows)

    @cached_property
    def _index(self) -> "pd.Index[Any]":
        index = pd.Index(np.asarray(self.entries["key"], np.uint64))
        index.get_indexer(index[:1])  # builds its hash table now, before threads share it
        return index

    def _keys(self, texts: pa.Array, fields: NDArray[np.int32]) -> Keys:
        hashes = hash_texts(texts)
        if self.buckets:
            hashes = mix(hashes % np.uint64(self.buckets))
        return mix(hashes + fields.astype(np.uint64))

    def indices(self, texts: pa.Array, fields: NDArray[np.int32]) -> NDArray[np.int32]:
        found = self._index.get_indexer(self._keys(texts, fields))  # type: ignore[arg-type]
        given = is_given(texts)
        return np.where(given & (found >= 0), found + self.reserved, 2 * fields + given).astype(np.int32)

    def lookup(self, columns: Sequence[Coded], first_field: int = 0) -> list[NDArray[np.int32]]:
        """Each field's cells as indices."""
        if not columns:
            return []
        ends = np.cumsum([len(column.texts) for column in columns])
        by_field = np.split(self.indices(*_entries(columns, first_field)), ends[:-1])
        return [index.take(column.codes) for index, column in zip(by_field, columns, strict=True)]

    def count(self, columns: Sequence[Coded]) -> pa.Table:
        """One block's ids as entries with a count, for a Tally."""
        if not columns:
            return _COUNTED.empty_table()
        texts, fields = _entries(columns)
        counts = np.concatenate([column.counts() for column in columns])
        table = pa.table([self._keys(texts, fields), fields, texts.cast(pa.large_string()), counts], schema=_COUNTED)
        return table.filter((counts > 0) & is_given(texts))

    def grown(self, tally: "Tally", min_count: int) -> "Vocabulary":
        seen = tally.total()
        keys, counts = seen["key"].to_numpy(), seen["count"].to_numpy()
        new = np.flatnonzero(counts >= min_count)
        new = new[self._index.get_indexer(keys[new]) < 0]
        # Frequent ids share cache lines, and the order does not depend on that of the rows.
        new = new[np.argsort(keys[new])]
        new = new[np.argsort(-counts[new].clip(max=2**15 - 1).astype(np.int16), kind="stable")]
        entries = pa.concat_tables([self.entries, seen.drop_columns("count").take(new)])
        return Vocabulary(self.reserved // 2, self.buckets, entries)

    def unknowns_from(self, index: int) -> NDArray[np.int64]:
        """For each id from `index` on, its field's unknown entry: how a model without it scored it."""
        return 2 * np.asarray(self.entries["field"][index - self.reserved :], np.int64) + 1

    def write(self, folder: Path) -> None:
        write_arrow(self.entries, folder / _FILE)

    @classmethod
    def read(cls, folder: Path, fields: int, buckets: int | None) -> "Vocabulary":
        return cls(fields, buckets, read_arrow(folder / _FILE))


class Tally:
    """How often each id occurs, in memory that grows with the distinct ids and not with the rows."""

    def __init__(self) -> None:
        self._tables = [_COUNTED.empty_table()]
        self._unmerged = 0

    def add(self, counted: pa.Table) -> None:
        self._tables.append(counted)
        self._unmerged += counted.num_rows
        if self._unmerged > max(self._tables[0].num_rows, _LEAST_MERGE):
            self.total()

    def total(self) -> pa.Table:
        table = pa.concat_tables(self._tables)
        numbered = table.select(["key", "count"]).append_column("row", pa.array(np.arange(table.num_rows)))
        groups = numbered.group_by("key").aggregate([("count", "sum"), ("row", "min")])
        counts = np.zeros(table.num_rows, np.int64)
        counts[groups["row_min"].to_numpy()] = groups["count_sum"].to_numpy()
        self._tables = [table.drop_columns("count").append_column("count", pa.array(counts)).filter(counts > 0)]
        self._unmerged = 0
        return self._tables[0]
