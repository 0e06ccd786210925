"""Marking some rows of a file in a few words, finding them again once it has changed, and reading it without them.

A mark is `COUNT:SUM` for a stretch of rows and the sum of their keys, wherever it has moved to. Rows that are
scattered, or have been shuffled, are known by a few witnesses, each of which is marked `:KEY`.
"""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from trainshed.data.mends.mending import write_parts
from trainshed.data.prepare.sample import PartRows
from trainshed.data.source import Source
from trainshed.runtime.storage import fingerprint, publishing

Mask = NDArray[np.bool_]

_MOST_STRETCHES = 40
_WITNESSES = 16


def marks_of(source: Source, rows: Mask, with_witnesses: bool = True) -> list[str]:
    keys = source.row_keys()
    bounds = np.flatnonzero(np.diff(rows, prepend=False, append=False)).reshape(-1, 2)
    marks = [f"{stop - start}:{keys[start:stop].sum():x}" for start, stop in bounds[: _MOST_STRETCHES + 1]]
    # The smallest keys are an even draw, which no order of the rows changes.
    distinct, places, counts = np.unique(keys, return_index=True, return_counts=True)
    witnesses = distinct[(counts == 1) & rows[places]][: _WITNESSES * with_witnesses]
    return (marks if len(marks) <= _MOST_STRETCHES else []) + [f":{key:x}" for key in witnesses]


def marked_rows(source: Source, marks: Collection[str]) -> Mask:
    """Those of the marked stretches that the file has."""
    sums = np.cumsum(np.append(np.uint64(0), source.row_keys()))
    rows = np.zeros(len(sums) - 1, bool)
    for count, total in _read(marks):
        if count and len(starts := np.flatnonzero(sums[count:] - sums[:-count] == total)):
            rows[starts[-1] : starts[-1] + count] = True
    return rows


def rows_to_leave(source: Source, marks: Collection[str], may_have_moved: bool) -> Mask:
    """The marked rows. Where they have moved among the others and cannot be told from them, all rows."""
    rows = marked_rows(source, marks)
    if rows.any() and rows.sum() == sum(count for count, _ in _read(marks)):
        return rows
    witnesses = np.array([key for count, key in _read(marks) if not count and may_have_moved], np.uint64)
    # Correcting a label that has two values leaves many a row as it was.
    return np.full(len(rows), len(witnesses) > 0 and np.isin(witnesses, source.row_keys()).mean() > 0.9)


def _read(marks: Collection[str]) -> list[tuple[int, np.uint64]]:
    return [(int(count or 0), np.uint64(int(total, 16))) for count, total in (mark.split(":") for mark in marks)]


def pieces_of(source: Source, places: NDArray[np.int64]) -> list[PartRows]:
    """`places` are in order."""
    found = [
        (part, places[slice(*np.searchsorted(places, [part.span.start, part.span.stop]))]) for part in source.parts()
    ]
    return [(part, rows - part.span.start) for part, rows in found if len(rows)]


def with_rows(source: Source, rows: Mask) -> Source:
    """As if the file had only these rows, and so with a digest of its own. Each keeps its line number."""
    key = fingerprint(np.flatnonzero(np.diff(rows, prepend=False)).tolist())
    folder = source.folder.with_name(fingerprint(source.folder.name, key))
    if not folder.exists():
        manifest = source.manifest
        manifest.pass_over("rows that are set aside", int(np.count_nonzero(~rows)))
        with publishing(folder) as draft:
            draft.mkdir()
            manifest.parts = write_parts(source, np.flatnonzero(~rows), draft)
            manifest.write(draft)
    origins = [*source.origins, source.folder.name]
    return source.model_copy(update={"digest": fingerprint(source.digest, key), "folder": folder, "origins": origins})
