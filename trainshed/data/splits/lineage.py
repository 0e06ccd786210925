"""The rule that gives each row its split, and the record of which rows a model has used."""

from functools import cached_property
from math import inf
from typing import ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainshed.data.files import Split
from trainshed.data.source import Source
from trainshed.runtime.columns.hashing import Keys, mix, unit_interval
from trainshed.runtime.errors import FileError
from trainshed.runtime.storage import Document, Record, stored_as

UNUSED, TRAIN, VALID, TEST = -1, 0, 1, 2
_COPIES_HELD_OUT = 0.15


class Splitter(Record):
    """Rows lie along one axis, time or a hash from 0 to 1, which is cut into train, valid and test."""

    time: str | None = None
    day_first: bool | None = None  # for a file whose own times do not tell
    id: str | None = None
    hashed: list[str] | None = None  # the columns that a row's hash is of, unless it is of all
    valid_from: float = inf
    test_from: float = inf
    oldest: float = -inf  # the rolling window's start
    newest: float = inf  # later rows wait for their labels
    # A split by days goes by each row's place in all the files, and has its test before its validation.
    first_rows: dict[str, int] = {}  # by digest
    day_starts: list[int] = []

    def positions(self, source: Source, span: slice = slice(None)) -> NDArray[np.float64]:
        if self.time is not None:
            return source.times(self.time, self.day_first)[span]
        if self.day_starts:
            start, stop, _ = span.indices(source.manifest.rows)
            return np.arange(start, stop, dtype=np.float64) + self.first_rows[source.digest]
        if self.valid_from == inf:
            return np.zeros(source.manifest.rows)[span]
        return unit_interval(source.row_keys(self.id, self.hashed)[span])

    def split_of_copies(self, source: Source, span: slice) -> NDArray[np.int8]:
        """For snapshots that are split by time, the one split in which each row and its copies may be."""
        places = unit_interval(source.row_keys(None, self.hashed)[span])
        is_tested = (places >= 1 - _COPIES_HELD_OUT) & (self.test_from < inf)
        is_validated = (places < _COPIES_HELD_OUT) & (self.valid_from < self.test_from)
        return np.select([is_tested, is_validated], [TEST, VALID], TRAIN).astype(np.int8)

    def splits(self, positions: NDArray[np.float64]) -> NDArray[np.int8]:
        splits = (positions >= self.valid_from).astype(np.int8) + (positions >= self.test_from)
        if self.day_starts:
            return np.select([positions >= self.valid_from, positions >= self.test_from], [VALID, TEST], TRAIN).astype(
                np.int8
            )
        is_used = (positions <= self.newest) & ((splits != TRAIN) | (positions >= self.oldest))
        return np.where(is_used, splits, np.int8(UNUSED))


class SeenFile(Record):
    path: str
    digest: str
    split: Split = stored_as("side", "split")
    ingested: str  # its folder in the cache, which tells old rows from new once the file has changed
    trained_before: float
    added: list[str] | None = None  # as its `Source` had it, for a rollback


class Lineage(Document):
    FILE: ClassVar[str] = "lineage.json"
    format: int = 2
    rule: str  # fingerprint of the settings behind the split
    splitter: Splitter = stored_as("split", "splitter")
    files: list[SeenFile]

    @cached_property
    def _files_by_digest_or_path(self) -> dict[str, SeenFile]:
        return {key: file for file in reversed(self.files) for key in (file.digest, file.path)}

    def seen(self, source: Source) -> SeenFile | None:
        """The same bytes under any name, or else what the same path held."""
        return self._files_by_digest_or_path.get(source.digest) or self._files_by_digest_or_path.get(source.path)

    def known_rows(self, source: Source) -> NDArray[np.bool_]:
        """Which of a training file's rows were there for this model. In doubt, a row is new."""
        seen = self.seen(source)
        rows = source.manifest.rows
        if seen and seen.split == "train":
            if seen.digest == source.digest:
                return np.broadcast_to(True, rows)
            earlier = source.model_copy(update={"folder": source.folder.with_name(seen.ingested)})
            if earlier.folder.exists():
                return np.asarray(pd.Index(_numbered(source.row_keys())).isin(_numbered(earlier.row_keys())))
        return np.broadcast_to(False, rows)

    def untouched(self, source: Source, span: slice) -> NDArray[np.bool_]:
        """The rows that this model cannot have trained or stopped on. In doubt, a row is touched."""
        seen = self.seen(source)
        count = span.stop - span.start
        if seen and seen.split != "train":
            return np.full(count, seen.split == "test")
        if seen is None and source.split == "test":
            return np.full(count, True)
        if self.splitter.day_starts and seen and seen.digest == source.digest:
            return np.asarray(self.splitter.splits(self.splitter.positions(source, span)) == TEST)
        if self.splitter.day_starts or (self.splitter.time is None and self.splitter.test_from == inf):
            return np.full(count, seen is None)
        try:
            positions = self.splitter.positions(source, span)
        except FileError:  # the file lacks the column that this model was split by
            return np.full(count, False)
        return (positions >= self.splitter.test_from) | (positions > self.splitter.newest)


def _numbered(keys: Keys) -> Keys:
    """Tell a row's second occurrence from its first."""
    occurrence = pd.Series(keys).groupby(keys, sort=False).cumcount().to_numpy()
    return keys ^ mix(occurrence.astype(np.uint64))
