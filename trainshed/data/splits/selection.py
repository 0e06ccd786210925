"""Choosing the rows of one run: where to cut, and which training rows are new."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cached_property, partial
from math import inf
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from trainshed.data.files import SPLITS, TABLES
from trainshed.data.prepare.conventions import pooled_notation
from trainshed.data.settings import DataSettings
from trainshed.data.source import Part, Source
from trainshed.data.splits.copies import copies_of_held_out, identifying_columns, is_whole_row, varying_columns
from trainshed.data.splits.lineage import TEST, TRAIN, UNUSED, VALID, Lineage, SeenFile, Splitter
from trainshed.data.splits.timeline import Timeline
from trainshed.data.splits.totals import totals_rows
from trainshed.runtime.columns.hashing import mix, unit_interval
from trainshed.runtime.columns.names import ColumnNames, all_columns
from trainshed.runtime.columns.notation import EARLIEST_DATE
from trainshed.runtime.encoding.target import Target
from trainshed.runtime.errors import CellError, InputError
from trainshed.runtime.storage import Record, fingerprint, stored_as

Copies = Literal["near", "exact"] | None
BAD_ROWS = "bad rows"
HELD_OUT_TOO = "training rows that data.valid or data.test has too"
CHAMPION_HAD = "rows that the champion has had"


def split_rule(settings: DataSettings) -> str:
    return fingerprint(settings.time, settings.id, settings.split, bool(settings.valid), bool(settings.test))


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


class Selection(Record):
    sources: list[Source]
    tables: list[Source] = []  # of a recommender's users and items
    rule: str
    splitter: Splitter = stored_as("split", "splitter")
    new_rows: int  # those that the champion did not have
    next_label_at: float | None = None  # when the oldest row that waits for its label is ready
    parent: Lineage | None = None  # set for a warm start, which passes over the rows that it trained on
    replay: float = 0.0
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
    def parents_rows(self) -> int:
        return sum(int(np.count_nonzero(known)) for known in self._known.values())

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
        dealt = self.splitter.splits(positions)
        if (is_unused := dealt == UNUSED).any():
            pass_over(np.isnan(positions), BAD_ROWS)
            pass_over(positions > self.splitter.newest, "rows younger than data.label_delay")
            pass_over(is_unused, "rows older than data.window")
        if self.splitter.time and self.splitter.hashed and not self.fold:
            pass_over(dealt != self.splitter.split_of_copies(source, part.span), "copies of a row in another split")
        if source.path in self._copies:
            pass_over(self._copies[source.path][part.span], HELD_OUT_TOO)
        splits = np.where(
            splits == UNUSED, splits, self.fold.splits(part, self.splitter.hashed) if self.fold else dealt
        )
        if self.parent and (seen := self.parent.seen(source)):
            is_old = self._known[source.path][part.span]
            if self.splitter.time is not None:
                is_old = is_old & (positions < seen.trained_before)
            if self.replay:
                random = np.random.default_rng([int(source.digest, 16), part.index, self.new_rows])
                share = self.replay * self.new_rows / max(self.parents_rows, 1)
                is_old = is_old & ~((splits == TRAIN) & (random.random(len(splits)) < share))
            pass_over(is_old, CHAMPION_HAD)
        return splits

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
        trained_before = min(self.splitter.valid_from, np.nextafter(self.splitter.newest, inf))
        files = [
            SeenFile(
                path=source.path,
                digest=source.digest,
                split=source.split,
                ingested=source.folder.name,
                trained_before=trained_before,
                added=source.added,
            )
            for source in self.sources
            if not self._is_waiting(source)
        ]
        # A file that sat this run out is still known when it comes back.
        present = {source.path for source in self.sources}
        absent = [file for file in self.parent.files if file.path not in present] if self.parent else []
        files += [file for file in absent if Path(file.path).exists()]
        return Lineage(rule=self.rule, splitter=self.splitter, files=files)


def select(
    sources: list[Source],
    settings: DataSettings,
    champion: Lineage | None,
    now: float,
    enough_new_rows: int,
    copies: Copies,
) -> Selection:
    """Cut the rows so that the test falls on rows that the champion, if there is one, has not used."""
    rule, tables = split_rule(settings), [source for source in sources if source.split in TABLES]
    sources = [source for source in sources if source.split in SPLITS]
    valid_share = 0 if settings.valid else settings.split.valid
    test_share = 0 if settings.test else settings.split.test
    training = [source for source in sources if source.split == "train"]
    if not any(source.manifest.rows for source in training):
        raise InputError(f"data.train: {training[0].path} has no rows")
    chosen = partial(
        Selection,
        sources=sources,
        tables=tables,
        rule=rule,
        compared=settings if copies and len(training) < len(sources) else None,
        totals=_totals(sources, settings),
    )
    is_dealt = copies and bool(valid_share or test_share) and not settings.split.days
    earlier = champion.splitter if champion and champion.rule == rule else None
    hashed = _hashed_columns(training, settings, earlier, copies) if is_dealt else None
    if settings.time is None:
        splitter = Splitter(id=settings.id, hashed=hashed)
        if settings.split.days:
            splitter = _split_by_days(training, settings.split.days)
        elif valid_share or test_share:
            splitter.test_from = 1 - test_share if test_share else inf
            splitter.valid_from = 1 - test_share - valid_share
        known = sum(int(np.count_nonzero(champion.known_rows(source))) for source in training) if champion else 0
        new_rows = sum(source.manifest.rows for source in training) - known
        return chosen(splitter=splitter, new_rows=new_rows)

    pooled = pooled_notation((source.manifest.notation for source in training), [settings.time])[settings.time]
    day_first = champion.splitter.day_first if champion and pooled.day_first is None else pooled.day_first
    line = Timeline(training, settings, champion, now, day_first)
    splitter = Splitter(time=settings.time, day_first=day_first, hashed=hashed, newest=line.newest)
    if settings.window:
        splitter.oldest = line.newest - settings.window.total_seconds()

    def held_out(share: float, rows: int) -> int:
        return min(max(round(share * rows), 1), settings.split.max_rows) if share else 0

    earlier = earlier if earlier and line.covers(earlier) else None
    if settings.split.valid_from and settings.split.test_from:
        splitter.valid_from, splitter.test_from = map(_seconds, (settings.split.valid_from, settings.split.test_from))
    elif earlier and line.fresh_rows < enough_new_rows:
        splitter.valid_from, splitter.test_from = earlier.valid_from, earlier.test_from
    else:
        arrivals = line.fresh_rows if earlier else line.rows
        splitter.test_from = line.start_of_last(held_out(test_share, arrivals), before=inf)
        splitter.valid_from = line.start_of_last(held_out(valid_share, arrivals), before=splitter.test_from)
    delay = settings.label_delay.total_seconds() if settings.label_delay else 0
    next_label_at = line.oldest_waiting + delay if line.oldest_waiting < inf else None
    return chosen(splitter=splitter, new_rows=line.new_rows, next_label_at=next_label_at)


def _hashed_columns(
    training: list[Source], settings: DataSettings, earlier: Splitter | None, copies: Copies
) -> list[str] | None:
    """A row keeps its split, unless its copies would then be in several."""
    hashed = earlier.hashed if earlier else None
    if not (earlier or settings.time):
        varying = varying_columns(training)
        hashed = None if is_whole_row(training, varying) and not settings.id else varying
    if (
        copies != "near"
        or (settings.id and not settings.time)
        or not (shared := identifying_columns(training, settings))
    ):
        return hashed
    names = ColumnNames([*shared, str(settings.label)])
    deciding = hashed or (
        [settings.time] if settings.time else all_columns(source.manifest.columns for source in training)
    )
    return hashed if all(map(names.find, deciding)) else shared


def _totals(sources: list[Source], settings: DataSettings) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for part, row in (
        totals_row for source in sources if settings.label for totals_row in totals_rows(source, settings.label)
    ):
        if settings.bad_rows == "fail":
            with part.blamed():
                raise CellError(row, "this row sums up the others; delete it, or set data.bad_rows: skip")
        found.setdefault(part.source.path, []).append(int(part.span.start) + row)
    return found


def _split_by_days(sources: list[Source], days: int | str) -> Splitter:
    """Of equal days the earliest take the remainder. The last day's first half, rounded up, is the test."""
    *starts, total = np.cumsum([0] + [source.manifest.rows for source in sources]).tolist()
    first_rows = {source.digest: start for source, start in zip(sources, starts, strict=True)}
    if isinstance(days, int):
        starts = [day * (total // days) + min(day, total % days) for day in range(days)]
    elif len(sources) < 2:
        raise InputError("data.split.days: with a day a file, it takes two files or more")
    return Splitter(
        first_rows=first_rows, day_starts=starts, test_from=starts[-1], valid_from=(starts[-1] + total + 1) // 2
    )


def _seconds(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
