"""The rows of one run: the split that each is in, or why it is in none."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from math import inf
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainshed.data.files import SPLITS
from trainshed.data.settings import DataSettings, Trend
from trainshed.data.source import Part, Source
from trainshed.data.splits.copies import copies_of_held_out
from trainshed.data.splits.lineage import TEST, TRAIN, UNUSED, VALID, Lineage, SeenFile, Splitter
from trainshed.runtime.columns.hashing import mix, unit_interval
from trainshed.runtime.columns.notation import EARLIEST_DATE
from trainshed.runtime.encoding.target import Target
from trainshed.runtime.storage import Record, stored_as

BAD_ROWS = "bad rows"
HELD_OUT_TOO = "training rows that data.valid or data.test has too"
CHAMPION_HAD = "rows that the champion has had"
REPEATED = "rows that another file has too"


class Fold(Record):
    """One round of a cross-validation. A row's fold follows from its hash, and so never changes."""

    index: int
    count: int
    id: str | None
    valid_share: float

    def splits(self, part: Part, hashed: list[str] | None) -> NDArray[np.int8]:
        keys = part.source.row_keys(self.id, hashed)[part.span]
        is_tested = (unit_interval(keys) * self.count).astype(np.int64) == self.index
        is_validated = unit_interval(mix(keys + np.uint64(self.index + 1))) < self.valid_share
        return np.select([is_tested, is_validated], [TEST, VALID], TRAIN).astype(np.int8)


class Refit(Record):
    """What a model learns once it has been judged."""

    splits: list[int]  # those that were held out of the training files
    is_whole: bool  # from scratch on all rows, or else in one pass over those splits


class Selection(Record):
    sources: list[Source]
    tables: list[Source] = []  # of a recommender's users and items
    rule: str
    splitter: Splitter = stored_as("split", "splitter")
    new_rows: int  # those that the champion did not have
    next_label_at: float | None = None  # when the oldest row that waits for its label is ready
    parent: Lineage | None = None  # set for a warm start, which passes over the rows that it trained on
    replay: float = 0.0
    replay_pool: int | None = None  # it draws on just so many of the old rows, since each part costs time to read
    anchored: dict[str, list[int]] = {}  # by path, old rows that the gate will use, and replay therefore spares
    refit: Refit | None = None  # with it, held-out rows are training rows as well
    trend: Trend = "never"  # when the time itself becomes a feature
    label: str | None = None
    arrived: list[str] = []  # the training files' paths, in the order in which they came
    corrected: list[str] = []  # those of which a new file corrects some rows
    repeated: dict[str, list[int]] = {}  # by path, the starts and ends, in turn, of rows that count elsewhere
    fold: Fold | None = None  # deals the rows that the split uses anew
    champions_target: Target | None = None  # whose classes a rebuild keeps
    callers_columns: list[str] | None = None  # where set, no other column is given a role by inference
    compared: DataSettings | None = None  # set where a training row may be a copy of one in a held-out file
    totals: dict[str, list[int]] = {}  # by path, the rows that sum a sheet up and are skipped

    @property
    def newest_date(self) -> float | None:
        """None unless the time column holds dates."""
        return self.splitter.newest if EARLIEST_DATE < self.splitter.newest < inf else None

    def parts(self) -> list[Part]:
        return [part for source in self.sources for part in source.parts()]

    @cached_property
    def _known(self) -> dict[str, NDArray[np.bool_]]:
        parent = self.parent
        return {source.path: parent.known_rows(source) for source in self.sources} if parent else {}

    @cached_property
    def _relearnt(self) -> dict[str, NDArray[np.bool_]]:
        """Corrected rows alone would skew a warm start, so all that the parent had of their file trains again."""
        parent, label = self.parent, self.label
        found = (
            {source.path: parent.corrected_rows(source, label) for source in self.sources} if parent and label else {}
        )
        return {path: rows | self._known[path] for path, rows in found.items() if rows.any() or path in self.corrected}

    @cached_property
    def parents_rows(self) -> int:
        return sum(int(np.count_nonzero(known)) for known in self._known.values())

    @cached_property
    def _replayed(self) -> dict[tuple[str, int], float]:
        """For each part that replay draws on, the share of its old rows."""
        parts, wanted = self.parts(), self.replay * self.new_rows
        sizes = np.array([np.count_nonzero(self._known[part.source.path][part.span]) for part in parts])
        order = np.random.default_rng([self.parents_rows, self.new_rows]).permutation(len(parts))
        chosen = order[: np.searchsorted(sizes[order].cumsum(), max(self.replay_pool or inf, wanted)) + 1]
        return {(parts[at].source.path, parts[at].index): wanted / max(sizes[chosen].sum(), 1) for at in chosen}

    @cached_property
    def _copies(self) -> dict[str, NDArray[np.bool_]]:
        return copies_of_held_out(self.sources, self.compared) if self.compared else {}

    def splits(self, part: Part) -> NDArray[np.int8]:
        return self._splits(part, Counter())

    def passed_over(self) -> Counter[str]:
        """The rows that are in no split, by the reason."""
        counts: Counter[str] = Counter()
        for part in self.parts():
            self._splits(part, counts)
        for source in self.sources + self.tables:
            counts.update({BAD_ROWS: source.manifest.skipped, **source.manifest.passed_over})
        return +counts

    def _splits(self, part: Part, passed_over: Counter[str]) -> NDArray[np.int8]:
        def pass_over(rows: NDArray[np.bool_], reason: str) -> None:
            passed_over[reason] += int(np.count_nonzero(rows & (splits != UNUSED)))
            splits[rows] = UNUSED

        source = part.source
        splits = np.full(part.size, SPLITS.index(source.split), np.int8)
        if totals := self.totals.get(source.path):
            pass_over(np.isin(np.arange(part.span.start, part.span.stop), totals), BAD_ROWS)
        if source.split != "train":
            return splits
        positions = self.splitter.positions(source, part.span)
        dealt = self.splitter.splits(source, part.span, positions)
        if bounds := self.repeated.get(source.path):
            pass_over(np.searchsorted(bounds, np.arange(part.span.start, part.span.stop), "right") % 2 == 1, REPEATED)
        if (is_unused := dealt == UNUSED).any():
            pass_over(np.isnan(positions), BAD_ROWS)
            pass_over(positions > self.splitter.newest, "rows younger than data.label_delay")
            pass_over(is_unused, "rows older than data.window")
        if self.splitter.time and self.splitter.hashed and not self.fold:
            of_copies = self.splitter.split_of_copies(source, part.span)
            is_apart = dealt != of_copies
            if self.refit:  # it learns all but the copies that test, which a later gate needs
                dealt[is_apart & (dealt != UNUSED)], is_apart = VALID, is_apart & (of_copies == TEST)
            pass_over(is_apart, "copies of a row in another split")
        if source.path in self._copies:
            pass_over(self._copies[source.path][part.span], HELD_OUT_TOO)
        splits = np.where(
            splits == UNUSED, splits, self.fold.splits(part, self.splitter.hashed) if self.fold else dealt
        )
        if self.parent and (seen := self.parent.seen(source)):
            is_old = self._known[source.path][part.span]
            if self.splitter.time is not None:
                is_old = is_old & (positions < seen.trained_before)
            if source.path in self._relearnt:
                is_old = self._relearnt[source.path][part.span] & (splits != TRAIN)
            elif self.replay and (share := self._replayed.get((source.path, part.index))):
                random = np.random.default_rng([int(source.digest, 16), part.index, self.new_rows, self.parents_rows])
                is_spared = np.isin(np.arange(part.span.start, part.span.stop), self.anchored.get(source.path, []))
                is_old = is_old & ~((splits == TRAIN) & (random.random(len(splits)) < share) & ~is_spared)
            pass_over(is_old, CHAMPION_HAD)
        if self.refit and not self.refit.is_whole:
            splits[splits == TRAIN] = UNUSED
        return splits

    def are_learnt(self, part: Part, splits: NDArray[np.int8]) -> NDArray[np.bool_]:
        if self.refit and part.source.split == "train":
            return np.isin(splits, [TRAIN, *self.refit.splits])
        return np.asarray(splits == TRAIN)

    def order(self, part: Part) -> NDArray[np.float64]:
        """A random order, in which copies and rows of one `data.id` tie wherever the split has hashed them."""
        splitter, source = self.splitter, part.source
        is_hashed = not (splitter.time or splitter.day_starts) and splitter.valid_from < inf
        column = self.fold.id if self.fold else splitter.id
        if source.split == "train" and (is_hashed or column or self.fold):
            return unit_interval(source.row_keys(column, splitter.hashed)[part.span])
        return np.random.default_rng([int(source.digest, 16), part.index]).random(part.size)

    def pieces(self, split: int) -> Iterator[tuple[Part, NDArray[np.int64]]]:
        for part in self.parts():
            if len(rows := np.flatnonzero(self.splits(part) == split)):
                yield part, rows

    def _is_waiting(self, source: Source) -> bool:
        """A file without one ready row stays unknown, so that it is checked as new once it has some."""
        if self.next_label_at is None or source.split != "train":
            return False
        return not (self.splitter.positions(source) <= self.splitter.newest).any()

    def lineage(self) -> Lineage:
        splitter, refitted = self.splitter, self.refit.splits if self.refit else []
        cuts = [np.nextafter(splitter.newest, inf)] + [splitter.valid_from, splitter.dealt_from] * (not refitted)
        files = [
            SeenFile(
                path=source.path,
                digest=source.digest,
                split=source.split,
                ingested=source.folder.name,
                trained_before=min(cuts),
                rows=source.manifest.rows,
                marks=source.marks,
                mends=source.mends,
            )
            for source in self.sources
            if not self._is_waiting(source)
        ]
        # A file that sat this run out is still known when it comes back.
        present = {source.path for source in self.sources}
        absent = [file for file in self.parent.files if file.path not in present] if self.parent else []
        files += [file for file in absent if Path(file.path).exists()]
        ranks = {path: rank for rank, path in enumerate(self.arrived)}
        files.sort(key=lambda file: ranks.get(file.path, inf))
        return Lineage(rule=self.rule, splitter=splitter, files=files, refitted=refitted)
