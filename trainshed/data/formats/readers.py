"""Opening a data file of any supported format as a stream of Arrow blocks."""

import io
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Protocol

import pyarrow as pa
import pyarrow.parquet

from trainshed.data.files import format_of, is_table
from trainshed.data.formats.compression import CODECS, codec_of, ending_of, is_packed_otherwise
from trainshed.data.formats.delimited import DelimitedFile, Opener, check_width
from trainshed.data.formats.json_lines import JsonLinesFile
from trainshed.data.formats.movielens import MovieLensFile
from trainshed.data.formats.parallel_text import Lines, SideBySide, TabbedLines
from trainshed.data.formats.slots import SlotsFile
from trainshed.data.formats.workbooks import Workbook
from trainshed.runtime.errors import InputError
from trainshed.runtime.reading import ReadSettings

_PARQUET_BLOCK_CELLS = 4_000_000


class TableFile(Protocol):
    @property
    def skipped(self) -> int: ...

    @property
    def passed_over(self) -> Mapping[str, int]:
        """What else the reader left out, as in `Manifest.passed_over`."""

    def blocks(self) -> Iterator[pa.Table]: ...

    def place(self, row: int) -> str:
        """Where a person finds the row, such as "line 3"."""


class ParquetFile:
    skipped = 0
    passed_over: Mapping[str, int] = {}

    def __init__(self, opener: Opener) -> None:
        self._opener = opener

    def blocks(self) -> Iterator[pa.Table]:
        with self._opener() as stream, pyarrow.parquet.ParquetFile(stream) as file:
            # pandas stores an unnamed index as a column, which is no part of the data.
            names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
            check_width(len(names))
            for batch in file.iter_batches(_PARQUET_BLOCK_CELLS // max(len(names), 16), columns=names):
                yield pa.Table.from_batches([batch])

    def place(self, row: int) -> str:
        return f"row {row + 1}"


def members(path: Path) -> tuple[list[str], list[str]]:
    """The tables inside a zip archive, and its other files. Any other file has one table, with an empty name."""
    if path.suffix.lower() != ".zip":
        return [""], []
    with zipfile.ZipFile(path) as archive:
        files = [name for name in sorted(archive.namelist()) if not name.endswith("/")]
    files = [name for name in files if not Path(name).name.startswith(".")]
    tables = [name for name in files if format_of(name) and not name.lower().endswith(".txt")]
    if not files:
        raise InputError("the archive is empty")
    return tables or files, [name for name in files if tables and name not in tables]


def _open(path: Path, member: str) -> IO[bytes]:
    if is_packed_otherwise(name := member or path.name):
        raise InputError(f"{ending_of(name)} files are not read; unpack {name}, or use {', '.join(CODECS)} or .zip")
    if member:
        with zipfile.ZipFile(path) as archive:
            stream = archive.open(member)
    else:
        stream = path.open("rb")
    return io.BufferedReader(pa.CompressedInputStream(stream, codec)) if (codec := codec_of(name)) else stream


def _open_for_seeking(opener: Opener) -> IO[bytes]:
    if (stream := opener()).seekable():
        return stream
    with stream:
        return io.BytesIO(stream.read())


def open_table(path: Path, member: str, settings: ReadSettings, partners: Sequence[str] = ()) -> TableFile:
    opener, name = partial(_open, path, member), member or path.name
    if partners:
        return SideBySide({str(file): partial(_open, Path(file), "") for file in (str(path), *partners)}, settings)
    match format_of(name) if settings.format == "parallel" and is_table(name) else settings.format or format_of(name):
        case "parallel":
            return TabbedLines(opener, settings)
        case "lines":
            return Lines(opener, settings)
        case "csv":
            return DelimitedFile(opener, settings, ",")
        case "tsv":
            return DelimitedFile(opener, settings, "\t")
        case "jsonl":
            return JsonLinesFile(opener, settings)
        case "parquet":
            return ParquetFile(partial(_open_for_seeking, opener))
        case "excel":
            return Workbook(partial(_open_for_seeking, opener), settings)
        case "criteo" | "mlperf" as kind:
            from trainshed.data.formats.criteo import CriteoFile, MlperfFile  # numba takes half a second to load

            return CriteoFile(opener, settings) if kind == "criteo" else MlperfFile(opener)
        case "vw":
            from trainshed.data.formats.vowpal import VowpalFile

            return VowpalFile(opener, settings)
        case "slots":
            return SlotsFile(opener, settings)
        case "movielens":
            return MovieLensFile(opener, settings)
    opener().close()  # a packing that is not read is the likelier cause
    formats = "csv, tsv, parquet, jsonl, excel, criteo, vw, slots or movielens"
    raise InputError(f"the name does not tell the format; set data.format to {formats}")
