"""Opening a data file of any supported format as a stream of Arrow blocks."""

import codecs
import gzip
import json
import zipfile
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Protocol, cast

import pyarrow as pa
import pyarrow.json
import pyarrow.parquet

from trainshed.data.delimited import BLOCK_BYTES, DelimitedFile, LineError, Opener, text_lines, utf8_stream
from trainshed.data.files import format_of, is_table
from trainshed.data.movielens import MovieLensFile
from trainshed.data.parallel_text import Lines, SideBySide, TabbedLines
from trainshed.data.settings import ReadSettings, plain_name
from trainshed.data.slots import SlotsFile
from trainshed.data.tokens import NumberText, tokens_of
from trainshed.errors import InputError

_PARQUET_BLOCK_CELLS = 4_000_000


class TableFile(Protocol):
    @property
    def skipped(self) -> int: ...

    def blocks(self) -> Iterator[pa.Table]: ...

    def place(self, row: int) -> str:
        """Where a person finds the row, such as "line 3"."""


class ParquetFile:
    skipped = 0

    def __init__(self, opener: Opener) -> None:
        self._opener = opener

    def blocks(self) -> Iterator[pa.Table]:
        with self._opener() as stream, pyarrow.parquet.ParquetFile(stream) as file:
            # pandas stores an unnamed index as a column, which is no part of the data.
            names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
            for batch in file.iter_batches(_PARQUET_BLOCK_CELLS // max(len(names), 16), columns=names):
                yield pa.Table.from_batches([batch])

    def place(self, row: int) -> str:
        return f"row {row + 1}"


class JsonLinesFile:
    def __init__(self, opener: Opener, settings: ReadSettings) -> None:
        self._opener = opener
        self._settings = settings
        self._sparse = set(map(plain_name, settings.sparse))
        self.skipped = 0

    def blocks(self) -> Iterator[pa.Table]:
        first_line = 0
        with utf8_stream(self._opener, self._settings.encoding) as stream:
            while block := stream.read(BLOCK_BYTES):
                block = block.removeprefix(codecs.BOM_UTF8) + stream.readline(BLOCK_BYTES)
                try:
                    # Arrow would make a column of each name in an object.
                    table = self._parse_line_by_line(block, first_line) if self._sparse else _parse_json(block)
                    table.validate(full=True)
                except pa.ArrowInvalid:
                    table = self._parse_line_by_line(block, first_line)
                first_line += block.count(b"\n")
                yield table

    def _parse_line_by_line(self, block: bytes, first_line: int) -> pa.Table:
        """Find the line at fault, or read a field that mixes numbers and text as text."""
        rows = []
        for number, line in enumerate(block.split(b"\n"), first_line):
            if (row := _json_object(line)) is not None:
                rows.append(json.dumps(self._with_tokens(row, number)))
            elif line.strip() and self._settings.bad_rows == "fail":
                cause = f"not one JSON object in {self._settings.encoding}"
                raise LineError(number, f"{cause}; correct it, or set data.encoding or data.bad_rows: skip")
            elif line.strip():
                self.skipped += 1
        return _parse_json("\n".join(rows).encode()) if rows else pa.table({})

    def _with_tokens(self, row: dict[str, object], line: int) -> dict[str, object]:
        try:
            return {key: tokens_of(value) if plain_name(key) in self._sparse else value for key, value in row.items()}
        except InputError as error:
            raise LineError(line, str(error)) from None

    def place(self, row: int) -> str:
        lines = enumerate(text_lines(self._opener, self._settings.encoding), 1)
        parsed = (number for number, line in lines if _json_object(line.encode()) is not None)
        return f"line {next(islice(parsed, row, None))}"


def _json_object(line: bytes) -> dict[str, object] | None:
    try:
        row = json.loads(line.decode(), parse_int=NumberText, parse_float=NumberText, parse_constant=NumberText)
    except (ValueError, RecursionError):
        return None
    if not isinstance(row, dict):
        return None
    return {key: str(value) if isinstance(value, bool) else value for key, value in row.items()}


def _parse_json(block: bytes) -> pa.Table:
    options = pyarrow.json.ReadOptions(block_size=2 * BLOCK_BYTES)
    table = pyarrow.json.read_json(pa.BufferReader(block), options)
    # Arrow takes any text that looks like a date for one, though it may be an id.
    if texts := [(field.name, pa.string()) for field in table.schema if pa.types.is_timestamp(field.type)]:
        as_text = pyarrow.json.ParseOptions(explicit_schema=pa.schema(texts))
        table = pyarrow.json.read_json(pa.BufferReader(block), options, as_text)
    return table


def members(path: Path) -> list[str]:
    """The tables inside a zip archive; one empty name for any other file."""
    if path.suffix.lower() != ".zip":
        return [""]
    with zipfile.ZipFile(path) as archive:
        files = [name for name in sorted(archive.namelist()) if not name.endswith("/")]
    files = [name for name in files if not Path(name).name.startswith(".")]
    tables = [name for name in files if format_of(name) and not name.lower().endswith(".txt")]
    if not files:
        raise InputError("the archive is empty")
    return tables or files


def _open(path: Path, member: str) -> IO[bytes]:
    if member:
        with zipfile.ZipFile(path) as archive:
            return archive.open(member)
    return cast(IO[bytes], gzip.open(path)) if path.suffix.lower() == ".gz" else path.open("rb")


def open_table(path: Path, member: str, settings: ReadSettings, partners: Sequence[str] = ()) -> TableFile:
    opener, name = partial(_open, path, member), member or path.name
    if partners:
        return SideBySide({str(own): partial(_open, Path(own), "") for own in (str(path), *partners)}, settings)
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
            return ParquetFile(opener)
        case "criteo" | "mlperf" as kind:
            from trainshed.data.criteo import CriteoFile, MlperfFile  # numba takes half a second to load

            return CriteoFile(opener, settings) if kind == "criteo" else MlperfFile(opener)
        case "vw":
            from trainshed.data.vowpal import VowpalFile

            return VowpalFile(opener, settings)
        case "slots":
            return SlotsFile(opener, settings)
        case "movielens":
            return MovieLensFile(opener, settings)
    raise InputError(
        "the name does not tell the format; set data.format to csv, tsv, parquet, jsonl, criteo, vw, slots or movielens"
    )
