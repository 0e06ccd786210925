"""One table of ids for all fields. It only grows, at its end, so an id keeps its index for good."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainshed.runtime.arrow_files import read_arrow, write_arrow
from trainshed.runtime.columns.coded import Coded
from trainshed.runtime.columns.hashing import Keys, hash_texts, is_given, mix
from trainshed.runtime.columns.key_index import KeyIndex

_FILE = "vocabulary.arrow"
ENTRIES = pa.schema({"key": pa.uint64(), "field": pa.int32(), "text": pa.large_string()})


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
        self.entries = ENTRIES.empty_table() if entries is None else entries

    def __len__(self) -> int:
        return int(self.reserved + self.entries.num_rows)

    @cached_property
    def _index(self) -> KeyIndex:
        return KeyIndex(np.asarray(self.entries["key"], np.uint64))

    def keys_of(self, texts: pa.Array, fields: NDArray[np.int32]) -> Keys:
        hashes = hash_texts(texts)
        if self.buckets:
            hashes = mix(hashes % np.uint64(self.buckets))
        return mix(hashes + fields.astype(np.uint64))

    def find(self, texts: pa.Array, fields: NDArray[np.int32]) -> NDArray[np.int32]:
        """Each one's place among the entries, or -1."""
        return self._index.find(self.keys_of(texts, fields))

    def indices(self, texts: pa.Array, fields: NDArray[np.int32]) -> NDArray[np.int32]:
        found, given = self.find(texts, fields), is_given(texts)
        return np.where(given & (found >= 0), found + self.reserved, 2 * fields + given).astype(np.int32)

    def lookup(self, columns: Sequence[Coded], first_field: int = 0) -> list[NDArray[np.int32]]:
        """Each field's cells as indices."""
        if not columns:
            return []
        ends = np.cumsum([len(column.texts) for column in columns])
        by_field = np.split(self.indices(*_entries(columns, first_field)), ends[:-1])
        return [index.take(column.codes) for index, column in zip(by_field, columns, strict=True)]

    def unknowns_from(self, index: int) -> NDArray[np.int64]:
        """For each id from `index` on, its field's unknown entry: how a model without it scored it."""
        fields: NDArray[np.int64] = np.asarray(self.entries["field"][index - self.reserved :], np.int64)
        return 2 * fields + 1

    def write(self, folder: Path, name: str = _FILE) -> None:
        write_arrow(self.entries, folder / name)

    @classmethod
    def read(cls, folder: Path, fields: int, buckets: int | None, name: str = _FILE) -> "Vocabulary":
        return cls(fields, buckets, read_arrow(folder / name))
