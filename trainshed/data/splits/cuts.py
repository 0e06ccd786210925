"""Choosing where to cut the rows of one run."""

from datetime import UTC, datetime
from functools import partial
from math import inf
from typing import Literal

import numpy as np

from trainshed.data.files import SPLITS, TABLES
from trainshed.data.settings import DataSettings, SplitSettings
from trainshed.data.source import Source
from trainshed.data.splits.copies import identifying_columns, is_whole_row, varying_columns
from trainshed.data.splits.lineage import Lineage, Splitter
from trainshed.data.splits.repeats import Repeats
from trainshed.data.splits.selection import Selection
from trainshed.data.splits.timeline import Timeline, order_of_days
from trainshed.data.splits.totals import totals_rows
from trainshed.runtime.columns.names import ColumnNames, all_columns
from trainshed.runtime.errors import CellError, InputError
from trainshed.runtime.storage import fingerprint

Copies = Literal["near", "exact"] | None

_ENOUGH_TO_JUDGE = 1_000  # a refit gets held-out rows back, so the test may take more of a small arrival
_MOST_TESTED = 1 / 3  # of the rows that do not validate
_ENOUGH_TO_STOP, _VALID_STRETCHES = 25_000, 5


def split_rule(settings: DataSettings) -> str:
    return fingerprint(settings.time, settings.id, settings.split, bool(settings.valid), bool(settings.test))


def select(
    sources: list[Source],
    settings: DataSettings,
    champion: Lineage | None,
    now: float,
    enough_new_rows: int,
    copies: Copies,
    will_refit: bool = False,
) -> Selection:
    """Cut the rows so that the test falls on rows that the champion, if there is one, has not used."""
    rule, tables = split_rule(settings), [source for source in sources if source.split in TABLES]
    sources = [source for source in sources if source.split in SPLITS]
    valid_share = 0 if settings.valid else settings.split.valid
    test_share = 0 if settings.test else settings.split.test
    training = [source for source in sources if source.split == "train"]
    if not any(source.manifest.rows for source in training):
        raise InputError(f"data.train: {training[0].path} has no rows")
    day_first = order_of_days(training, settings.time, champion) if settings.time else None
    came = {file.path: rank for rank, file in enumerate(champion.files)} if champion else {}
    arrived = sorted(training, key=lambda source: came.get(source.path, inf))
    repeats = Repeats(arrived if copies == "near" and not settings.split.days else [], settings, day_first)
    unchanged = {file.digest for file in champion.files} if champion else set()
    changed = {source.path for source in training if source.digest not in unchanged}
    chosen = partial(
        Selection,
        sources=sources,
        tables=tables,
        rule=rule,
        compared=settings if copies and len(training) < len(sources) else None,
        totals=_totals(sources, settings),
        label=settings.label,
        arrived=[source.path for source in arrived],
        repeated=repeats.bounds(),
        corrected=[path for path, later in repeats.corrected_by.items() if later & changed],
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
        new_rows = 0
        for source in training:
            is_old = champion.known_rows(source) if champion else np.broadcast_to(False, source.manifest.rows)
            is_old = is_old | repeats.rows[source.path] if source.path in repeats.rows else is_old
            new_rows += len(is_old) - int(np.count_nonzero(is_old))
        return chosen(splitter=splitter, new_rows=new_rows)

    line = Timeline(training, settings, champion, now, day_first, repeats.rows)
    splitter = Splitter(time=settings.time, day_first=day_first, hashed=hashed, newest=line.newest)
    if settings.window:
        splitter.oldest = line.newest - settings.window.total_seconds()

    earlier = earlier if earlier and line.covers(earlier) else None
    if settings.split.valid_from and settings.split.test_from:
        splitter.valid_from, splitter.test_from = map(_seconds, (settings.split.valid_from, settings.split.test_from))
    elif earlier and line.fresh_rows < enough_new_rows:
        splitter = earlier.model_copy(update=splitter.model_dump(include={"day_first", "hashed", "newest", "oldest"}))
    else:
        _cut_by_time(splitter, line, earlier, settings, will_refit)
    delay = settings.label_delay.total_seconds() if settings.label_delay else 0
    next_label_at = line.oldest_waiting + delay if line.oldest_waiting < inf else None
    return chosen(splitter=splitter, new_rows=line.new_rows, next_label_at=next_label_at)


def _cut_by_time(
    splitter: Splitter, line: Timeline, earlier: Splitter | None, settings: DataSettings, will_refit: bool
) -> None:
    """The newest rows of the arrival test, and those before them validate."""
    split, arrived = settings.split, line.fresh_rows if earlier else line.rows
    valid_share, test_share = 0 if settings.valid else split.valid, 0 if settings.test else split.test
    if earlier and will_refit and test_share and split.test == SplitSettings().test:
        test_share = min(max(_ENOUGH_TO_JUDGE / arrived, test_share), max(_MOST_TESTED * (1 - valid_share), test_share))

    def held_out(share: float, rows: int) -> int:
        return min(max(round(share * rows), 1), split.max_rows) if share else 0

    splitter.test_from = line.start_of_last(held_out(test_share, arrived), before=inf)
    splitter.valid_from = line.start_of_last(held_out(valid_share, arrived), before=splitter.test_from)
    if not (earlier and will_refit) or splitter.hashed:
        return
    if line.start_of_last(1, before=splitter.valid_from) <= earlier.newest:  # nothing new would be left to train on
        splitter.id, splitter.valid_from, splitter.test_from = settings.id, inf, inf
        splitter.dealt_from = float(np.nextafter(earlier.newest, inf))
        splitter.dealt_at = 1 - test_share - valid_share, 1 - test_share
    # A small arrival cannot tell a rebuild when to stop, and its newer rows are too dear to hold out.
    if (
        size := (min(held_out(valid_share, line.rows), _ENOUGH_TO_STOP) - held_out(valid_share, arrived))
        // _VALID_STRETCHES
    ) > 0:
        between, end = round(size * (1 - valid_share) / valid_share), min(splitter.valid_from, splitter.dealt_from)
        for stretch in range(_VALID_STRETCHES):
            end = line.start_of_last(between if stretch else between // 2, before=end)
            start = line.start_of_last(size, before=end)
            if max(line.oldest, splitter.oldest) < start < end:
                splitter.valid_stretches[:0], end = [start, end], start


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
