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
from trainshed.data.hashing import Keys, hash_texts, mix

_FILE = "vocabulary.arrow"
_SCHEMA = pa.schema({"key": pa.uint64(), "field": pa.int32(), "text": pa.large_string()})


def _entries(columns: Sequence[Coded]) -> tuple[pa.Array, NDArray[np.int32], Keys]:
    """The distinct texts of all fields in one run, with the field and key of each."""
    texts = pa.concat_arrays([column.texts for column in columns])
    field = np.repeat(np.arange(len(columns), dtype=np.int32), [len(column.texts) for column in columns])
    return texts, field, mix(hash_texts(texts) + field.astype(np.uint64))


class Vocabulary:
    """Index 2f is field f's missing value and 2f + 1 its unknown one; the known ids follow."""

    def __init__(self, fields: int, entries: pa.Table | None = None) -> None:
        self.reserved = 2 * fields
        self.entries = _SCHEMA.empty_table() if entries is None else entries

    def __len__(self) -> int:
        return int(self.reserved + self.entries.num_rows)

    @cached_property
    def _index(self) -> "pd.Index[Any]":
        return pd.Index(np.asarray(self.entries["key"], np.uint64))

    def lookup(self, columns: Sequence[Coded]) -> list[NDArray[np.int32]]:
        """Each field's cells as indices."""
        if not columns:
            return []
        texts, field, keys = _entries(columns)
        found = self._index.get_indexer(pd.Index(keys))
        indices = np.where(found >= 0, found + self.reserved, 2 * field + np.asarray(texts.is_valid()))
        ends = np.cumsum([len(column.texts) for column in columns])
        by_field = np.split(indices.astype(np.int32), ends[:-1])
        return [index.take(column.codes) for index, column in zip(by_field, columns, strict=True)]

    def grown(self, tally: "Tally", min_count: int) -> "Vocabulary":
        seen = tally.total()
        keys, counts = seen["key"].to_numpy(), seen["count"].to_numpy()
        new = np.flatnonzero((counts >= min_count) & (self._index.get_indexer(pd.Index(keys)) < 0))
        # Frequent ids share cache lines, and the order does not depend on that of the rows.
        new = new[np.lexsort((keys[new], -counts[new]))]
        return Vocabulary(self.reserved // 2, pa.concat_tables([self.entries, seen.drop_columns("count").take(new)]))

    def unknowns_from(self, index: int) -> NDArray[np.int64]:
        """For each id from `index` on, its field's unknown entry: how a model without it scored it."""
        return 2 * np.asarray(self.entries["field"][index - self.reserved :], np.int64) + 1

    def write(self, folder: Path) -> None:
        write_arrow(self.entries, folder / _FILE)

    @classmethod
    def read(cls, folder: Path, fields: int) -> "Vocabulary":
        return cls(fields, read_arrow(folder / _FILE))


class Tally:
    """How often each id occurs, in memory that grows with the distinct ids and not with the rows."""

    def __init__(self) -> None:
        self._tables = [_SCHEMA.append(pa.field("count", pa.int64())).empty_table()]
        self._unmerged = 0

    def add(self, columns: Sequence[Coded]) -> None:
        if not columns:
            return
        texts, field, keys = _entries(columns)
        counts = np.concatenate([column.counts() for column in columns])
        table = pa.table([keys, field, texts.cast(pa.large_string()), counts], schema=self._tables[0].schema)
        self._tables.append(table.filter((counts > 0) & np.asarray(texts.is_valid())))
        self._unmerged += self._tables[-1].num_rows
        if self._unmerged > max(self._tables[0].num_rows, 2_000_000):
            self.total()

    def total(self) -> pa.Table:
        table = pa.concat_tables(self._tables)
        codes, keys = pd.factorize(table["key"].to_numpy())
        example = np.empty(len(keys), np.int64)
        example[codes] = np.arange(len(codes))
        counts = np.bincount(codes, table["count"].to_numpy(), len(keys)).astype(np.int64)
        self._tables = [table.drop_columns("count").take(example).append_column("count", pa.array(counts))]
        self._unmerged = 0
        return self._tables[0]
