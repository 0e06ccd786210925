"""The rule that gives each row its split, and the record of which rows a model has used."""

from contextlib import suppress
from functools import cached_property
from math import inf
from typing import ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainshed.data.files import DataFile, Split
from trainshed.data.mends.steps import Mend
from trainshed.data.source import Source
from trainshed.runtime.columns.hashing import Keys, mix, unit_interval
from trainshed.runtime.columns.names import ColumnNames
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
    valid_stretches: list[float] = []  # starts and ends, in turn, of older times that validate as well
    # An arrival of too few distinct times to cut is dealt by hash, from this time on and at these two cuts.
    dealt_from: float = inf
    dealt_at: tuple[float, float] = (inf, inf)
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

    def splits(self, source: Source, span: slice, positions: NDArray[np.float64]) -> NDArray[np.int8]:
        splits = (positions >= self.valid_from).astype(np.int8) + (positions >= self.test_from)
        if self.valid_stretches:
            splits[np.searchsorted(self.valid_stretches, positions, "right") % 2 == 1] = VALID
        if self.dealt_from < inf and (is_dealt := positions >= self.dealt_from).any():
            places = unit_interval(source.row_keys(self.id, self.hashed)[span][is_dealt])
            splits[is_dealt] = np.searchsorted(self.dealt_at, places, "right")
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
    rows: int = 0
    marks: list[str] | None = None  # as its `Source` had it, for a rollback
    mends: list[Mend] = []


class Lineage(Document):
    FILE: ClassVar[str] = "lineage.json"
    format: int = 3
    rule: str  # fingerprint of the settings behind the split
    splitter: Splitter = stored_as("split", "splitter")
    files: list[SeenFile]
    refitted: list[int] = []  # the splits of the training files that it learnt once it had been judged

    @cached_property
    def _files_by_digest_or_path(self) -> dict[str, SeenFile]:
        return {key: file for file in reversed(self.files) for key in (file.digest, file.path)}

    def seen(self, source: DataFile) -> SeenFile | None:
        """The same bytes under any name, or else what the same path held."""
        return self._files_by_digest_or_path.get(source.digest) or self._files_by_digest_or_path.get(source.path)

    def _earlier(self, source: Source) -> Source | None:
        """What a training file that has changed held for this model, while the cache has that."""
        seen = self.seen(source)
        if not seen or seen.split != "train" or seen.digest == source.digest:
            return None
        earlier = source.model_copy(update={"folder": source.folder.with_name(seen.ingested)})
        return earlier if earlier.folder.exists() else None

    def known_rows(self, source: Source) -> NDArray[np.bool_]:
        """Which of a training file's rows were there for this model. In doubt, a row is new."""
        if earlier := self._earlier(source):
            lost = set(source.manifest.added) - set(earlier.manifest.added)
            shared = [name for name in earlier.manifest.columns if name not in lost] if lost else None
            return _are_among(source.row_keys(None, shared), earlier.row_keys(None, shared))
        seen = self.seen(source)
        is_known = bool(seen and seen.split == "train" and seen.digest == source.digest)
        return np.broadcast_to(is_known, source.manifest.rows)

    def corrected_rows(self, source: Source, label: str) -> NDArray[np.bool_]:
        """Those that were there with another label."""
        corrected, earlier = np.zeros(source.manifest.rows, bool), self._earlier(source)
        if earlier and (is_gone := ~_are_among(earlier.row_keys(), source.row_keys())).any():
            columns, is_new = source.manifest.columns, ~self.known_rows(source)
            others = [name for name in columns if name != ColumnNames(columns).find(label)]
            gone = earlier.row_keys(None, others)[is_gone]
            corrected[is_new] = _are_among(source.row_keys(None, others)[is_new], gone)
        return corrected

    def held_out(self, source: Source, span: slice) -> NDArray[np.bool_]:
        """The rows that the judged model cannot have trained or stopped on. In doubt, it has."""
        seen, splitter = self.seen(source), self.splitter
        count = span.stop - span.start
        if seen and seen.split != "train":
            return np.full(count, seen.split == "test")
        if seen is None and source.split == "test":
            return np.full(count, True)
        if splitter.day_starts and not (seen and seen.digest == source.digest):
            return np.full(count, seen is None)
        if not splitter.day_starts and splitter.time is None and splitter.test_from == inf:
            return np.full(count, seen is None)
        try:
            positions = splitter.positions(source, span)
            return np.asarray((splitter.splits(source, span, positions) == TEST) | (positions > splitter.newest))
        except FileError:  # the file lacks the column that this model was split by
            return np.full(count, seen is None)

    def untouched(self, source: Source, span: slice) -> NDArray[np.bool_]:
        """The same for the model as it was exported."""
        held_out = self.held_out(source, span)
        if TEST not in self.refitted or source.split != "train" or not held_out.any():
            return held_out
        if self.splitter.time:
            with suppress(FileError):
                return held_out & (self.splitter.positions(source, span) > self.splitter.newest)
        return held_out & ~self.known_rows(source)[span]


def _are_among(keys: Keys, others: Keys) -> NDArray[np.bool_]:
    """Each of the others stands for one occurrence."""
    return np.asarray(pd.Index(_numbered(keys)).isin(_numbered(others)))


def _numbered(keys: Keys) -> Keys:
    """Tell a row's second occurrence from its first."""
    occurrence = pd.Series(keys).groupby(keys, sort=False).cumcount().to_numpy()
    return keys ^ mix(occurrence.astype(np.uint64))
