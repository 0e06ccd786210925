"""A mended file is a folder of its own in the cache, which shares its unchanged parts with the original."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainshed.data.files import DataFile
from trainshed.data.ingest import ingest
from trainshed.data.mends.steps import AlignedColumns, DroppedRows, DroppedTimes, Mend, SkippedLines
from trainshed.data.source import Manifest, PartInfo, Source, without_unused_values
from trainshed.runtime.arrow_files import write_arrow
from trainshed.runtime.columns.cells import Cells
from trainshed.runtime.reading import ReadSettings
from trainshed.runtime.storage import fingerprint, link_or_copy, publishing
from trainshed.source_code import code_digest

ROWS_NAMED = 5


def mended(source: Source, mend: Mend) -> Source:
    folder = source.folder.with_name(fingerprint(source.folder.name, mend, code_digest(__name__)))
    if folder.exists():
        os.utime(folder)
    else:
        with publishing(folder) as draft:
            draft.mkdir()
            _write(source, mend, draft)
    origins = [*source.origins, source.folder.name]
    return source.model_copy(update={"folder": folder, "mends": [*source.mends, mend], "origins": origins})


def ingest_leniently(file: DataFile, reading: ReadSettings, cache: Path) -> Source:
    return ingest(file, reading.model_copy(update={"bad_rows": "skip"}), cache)


def ingest_mended(file: DataFile, mends: Sequence[Mend], reading: ReadSettings, cache: Path) -> Source:
    parse = ingest_leniently if any(isinstance(mend, SkippedLines) for mend in mends) else ingest
    return reduce(mended, mends, parse(file, reading, cache))


def gone_columns(sources: Iterable[Source]) -> list[str]:
    """Those that every file reads as empty, so that a model does without them."""
    return sorted({name for source in sources if source.mends for name in source.manifest.gone})


def _write(source: Source, mend: Mend, folder: Path) -> None:
    manifest, dropped = source.manifest, np.zeros(0, np.int64)
    match mend:
        case SkippedLines():
            manifest.reading, manifest.has_torn_lines = manifest.reading.model_copy(update={"bad_rows": "fail"}), True
            manifest.faults.append(mend.first_fault + f" (one of {mend.count:,} such lines)" * (mend.count > 1))
        case AlignedColumns():
            _align(manifest, mend)
        case DroppedRows():
            dropped = np.array(mend.rows)
            manifest.skipped += len(dropped)
            manifest.faults += _faults(source, mend.causes)
        case DroppedTimes():
            times = source.times(mend.column, mend.day_first)
            dropped = np.flatnonzero((times <= mend.early) | (times >= mend.late))
            manifest.pass_over("rows with a time far from all others", len(dropped))
            manifest.faults += _faults(source, _stray_times(source, mend.column, dropped[-ROWS_NAMED:]))
    manifest.parts = write_parts(source, dropped, folder)
    if isinstance(mend, AlignedColumns) and not mend.renamed:  # which leaves each row's hash and time as they were
        for file in source.folder.glob("[!.]*.npy"):
            link_or_copy(file, folder / file.name)
    manifest.write(folder)


def _align(manifest: Manifest, mend: AlignedColumns) -> None:
    earlier = {stored: mend.renamed.get(name, name) for stored, name in manifest.renamed.items()}
    manifest.renamed, manifest.gone = mend.renamed | earlier, mend.gone
    manifest.added += mend.added
    manifest.columns = list(dict.fromkeys(mend.renamed.get(name, name) for name in manifest.columns + mend.added))
    manifest.notation = {mend.renamed.get(name, name): facts for name, facts in manifest.notation.items()}


def write_parts(source: Source, dropped: NDArray[np.int64], folder: Path) -> list[PartInfo]:
    written: list[PartInfo] = []
    for part in source.parts():
        file, is_kept = folder / f"{len(written)}.arrow", np.ones(part.size, bool)
        is_kept[dropped[(dropped >= part.span.start) & (dropped < part.span.stop)] - part.span.start] = False
        if is_kept.all():
            link_or_copy(part.file, file)
        elif is_kept.any():
            write_arrow(without_unused_values(part.stored().filter(is_kept)), file)
        else:
            continue
        written.append(PartInfo(member=part.manifest.parts[part.index].member, rows=int(is_kept.sum())))
    return written


def _stray_times(source: Source, column: str, rows: NDArray[np.int64]) -> dict[int, str]:
    causes = {}
    for row in rows.tolist():
        part, place = source.locate(row)
        cells = Cells(part.table(np.array([place])))
        written = str(cells.table[cells.field(column).name][0])
        causes[row] = f"column {column!r} holds {written!r}, which is far from all other times"
    return causes


def _faults(source: Source, causes: Mapping[int, str]) -> list[str]:
    located = (source.locate(row) for row in causes)
    return [f"{part.place(row)}: {cause}" for (part, row), cause in zip(located, causes.values(), strict=True)]
