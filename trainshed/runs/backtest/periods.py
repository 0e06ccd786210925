"""Cutting parsed files into periods.

A period's share of a file stays in its parsed form, which every format has, and which keeps how the whole file
wrote its numbers and dates. A small file stands in for it, and a run finds that one parsed already.
"""

import shutil
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from math import inf
from pathlib import Path

import numpy as np

from trainshed.data.files import identify
from trainshed.data.ingest import cache_folder
from trainshed.data.source import PartInfo, Source
from trainshed.data.splits.selection import Selection
from trainshed.home import Home
from trainshed.runtime.arrow_files import read_arrow, write_arrow
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.storage import Record, link_or_copy, publishing

Positions = Callable[[Source, slice], Floats]  # of some of a file's rows, along the axis that is cut

_MOST_SORTED_ROWS = 4_000_000


class Excerpt(Source):
    """One period's rows of one file. `path` is the stand-in."""

    origin: str

    def put_in_cache(self, home: Home) -> None:
        if not (entry := cache_folder(self, self.manifest.reading, home.cache("ingested"))).exists():
            with publishing(entry) as draft:
                shutil.copytree(self.folder, draft, copy_function=link_or_copy)


class Period(Record):
    excerpts: list[Excerpt] = []
    first: float = inf  # position
    last: float = -inf

    @property
    def rows(self) -> int:
        return sum(excerpt.manifest.rows for excerpt in self.excerpts)


def cut(selection: Selection, count: int, folder: Path) -> tuple[list[Period], str]:
    """At most `count` periods of about equal rows, and what they were cut by."""
    sources = [source for source in selection.sources if source.split == "train" and source.manifest.rows]
    positions, axis = _axis(selection, sources, count)
    stride = sum(source.manifest.rows for source in sources) // _MOST_SORTED_ROWS + 1
    sample = np.concatenate([positions(source, slice(None, None, stride)) for source in sources])
    starts = even_starts(sample[sample <= selection.splitter.newest], count)
    periods = [Period() for _ in range(len(starts) + 1)]
    for place, source in enumerate(sources):
        home_of = partial(_excerpts_folder, folder, place)
        for number, parts in _deal(source, selection, positions, starts, periods, home_of).items():
            periods[number].excerpts.append(_excerpt(source, parts, home_of(number)))
    return periods, axis


def even_starts(positions: Floats, count: int) -> Floats:
    """Where each period but the first starts. Rows of one position stay together."""
    values, rows = np.unique(positions, return_counts=True)
    if len(values) <= count:
        return values[1:]
    before, chosen = np.cumsum(rows) - rows, [0]
    for left in range(count, 1, -1):
        # A crowded position makes its own period long, and the later ones share what remains.
        wanted = before[chosen[-1]] + (len(positions) - before[chosen[-1]]) / left
        free = slice(chosen[-1] + 1, len(values) - left + 2)
        chosen.append(free.start + int(np.abs(before[free] - wanted).argmin()))
    return values[chosen[1:]]


def _axis(selection: Selection, sources: list[Source], count: int) -> tuple[Positions, str]:
    if selection.splitter.time:
        return selection.splitter.positions, "data.time"
    sizes = {source.path: source.manifest.rows for source in sources}
    first_rows, is_by_file = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False)), len(sizes) >= count

    def positions(source: Source, span: slice) -> Floats:
        rows = np.arange(*span.indices(sizes[source.path]), dtype=np.float64)
        return first_rows[source.path] + (np.zeros_like(rows) if is_by_file else rows)

    return positions, "whole files, in the order of their names" if is_by_file else "the order of the rows"


def _excerpts_folder(folder: Path, place: int, number: int) -> Path:
    return folder / f"{number + 1}-{place}"


def _deal(
    source: Source,
    selection: Selection,
    positions: Positions,
    starts: Floats,
    periods: list[Period],
    folder_of: Callable[[int], Path],
) -> dict[int, list[PartInfo]]:
    """Write each part's rows to their periods' folders, and widen those periods' spans."""
    dealt: dict[int, list[PartInfo]] = defaultdict(list)
    for part in source.parts():
        found = positions(source, part.span)
        is_total = np.isin(np.arange(part.span.start, part.span.stop), selection.totals.get(source.path, []))
        # A row without a time, or whose label has not settled even now, is in no period.
        numbers = np.where((found <= selection.splitter.newest) & ~is_total, starts.searchsorted(found, "right"), -1)
        for number in np.unique(numbers[numbers >= 0]).tolist():
            rows, period, parts = np.flatnonzero(numbers == number), periods[number], dealt[number]
            period.first, period.last = min(period.first, found[rows].min()), max(period.last, found[rows].max())
            whole, target = source.folder / f"{part.index}.arrow", folder_of(number) / f"{len(parts)}.arrow"
            target.parent.mkdir(parents=True, exist_ok=True)
            if len(rows) == part.size:
                link_or_copy(whole, target)
            else:
                with publishing(target) as draft:
                    write_arrow(read_arrow(whole).take(rows), draft)
            parts.append(PartInfo(member="", rows=len(rows)))
    return dealt


def _excerpt(source: Source, parts: list[PartInfo], folder: Path) -> Excerpt:
    source.manifest.model_copy(update={"parts": parts, "skipped": 0, "passed_over": {}}).write(folder)
    with publishing(stand_in := folder.with_suffix(".rows")) as draft:
        draft.write_text(f"{folder.name} of {source.digest}")
    file = identify(stand_in, "train", folder.parent / "digests")
    return Excerpt(**file.model_dump(), folder=folder, origin=source.path)
