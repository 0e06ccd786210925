"""CSV and TSV: finding the table in the file, parsing it with Arrow, and tracing a row to its line."""

import csv
import io
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import IO, cast

import pyarrow as pa
import pyarrow.csv

from trainshed.data.settings import ReadSettings
from trainshed.errors import CellError, InputError

Opener = Callable[[], IO[bytes]]

BLOCK_BYTES = 16 << 20
MAX_COLUMNS = 20_000
_SAMPLE_ROWS = 100
_DELIMITERS = ",;\t|"
_UNDECODED = re.compile("[\0\udc80-\udcff]")
_DECIMAL = re.compile(r"-?\d+(\.\d+)?")

csv.field_size_limit(BLOCK_BYTES)


def check_width(columns: int, advice: str = "") -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"{columns:,} columns are more than the limit of {MAX_COLUMNS:,}{advice}")


class LineError(CellError):
    """Here `row` is the line of the file, from zero."""


def line_too_long(line: int) -> LineError:
    return LineError(line, f"the line is longer than the limit of {BLOCK_BYTES >> 20} MiB")


def text_lines(opener: Opener, encoding: str) -> Iterator[str]:
    encoding = "utf-8-sig" if encoding == "utf-8" else encoding
    with io.TextIOWrapper(opener(), encoding, errors="surrogateescape", newline="") as stream:
        for number, line in enumerate(iter(lambda: stream.readline(BLOCK_BYTES), "")):
            if len(line) == BLOCK_BYTES:
                raise line_too_long(number)
            if _UNDECODED.search(line):
                raise LineError(number, f"not {encoding.removesuffix('-sig')} text; set data.encoding (cp1252, utf-16)")
            yield line


def utf8_stream(opener: Opener, encoding: str) -> io.BufferedReader:
    if encoding == "utf-8":  # spares a copy of every byte
        return cast(io.BufferedReader, opener())
    return io.BufferedReader(pa.transcoding_input_stream(pa.input_stream(opener()), encoding, "utf-8"))


@dataclass
class Layout:
    delimiter: str
    names: list[str]
    lines_before_rows: int


def _records(lines: Iterable[str], delimiter: str, is_whole_file: bool = True) -> Iterator[tuple[int, int, list[str]]]:
    """Each non-empty record, after its first line and the line that follows it."""
    start, ran_out = 0, False

    def watched() -> Iterator[str]:
        nonlocal ran_out
        yield from lines
        ran_out = is_whole_file

    reader = csv.reader(watched(), delimiter=delimiter)
    try:
        for fields in reader:
            if fields:
                if ran_out and fields[-1].endswith("\n"):
                    raise csv.Error
                yield start, reader.line_num, fields
            start = reader.line_num
    except csv.Error:
        raise LineError(start, "a quote opens here and never closes") from None


def _filled(fields: list[str]) -> int:
    return sum(bool(field.strip()) for field in fields)


def find_layout(opener: Opener, settings: ReadSettings, usual: str) -> Layout:
    """Choose the delimiter that gives the most even table, and pass over any title above its header."""
    lines = list(islice(text_lines(opener, settings.encoding), _SAMPLE_ROWS))
    candidates = []
    for delimiter in settings.delimiter or dict.fromkeys(usual + _DELIMITERS):
        records = [record for record in _records(lines, delimiter, is_whole_file=False) if "".join(record[2]).strip()]
        if not records:
            raise InputError("the file is empty")
        widths = Counter(len(fields) for _, _, fields in records)
        width = max(widths, key=lambda width: (widths[width], width))
        candidates.append(((width > 1, widths[width] / len(records), width), delimiter, records))
    (_, _, width), delimiter, records = max(candidates, key=lambda candidate: candidate[0])
    check_width(width)
    if settings.columns:
        return Layout(delimiter, settings.columns, 0)

    def is_header(fields: list[str]) -> bool:
        # A title fills a cell or two. Anything wider is the header, even if rows disagree with it.
        is_comment = fields[0].startswith("#") and len(fields) != width
        return not is_comment and (_filled(fields) > width / 2 or 0 < _filled(fields[1:]) == width - 1)

    start, end, fields = next((record for record in records if is_header(record[2])), records[0])
    names = [field.strip() or f"unnamed_{index + 1}" for index, field in enumerate(fields)]
    if sum(bool(_DECIMAL.fullmatch(name)) for name in names) > len(names) / 4 and not _counts_up(names):
        raise LineError(start, "this looks like data, not a header; name the columns in data.columns")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise LineError(start, f"the header names {repeated[0]!r} twice; rename one, or set data.columns")
    return Layout(delimiter, names, end)


def _counts_up(names: list[str]) -> bool:
    """Columns may be numbered, or named after years."""
    numbers = [float(name) for name in names if _DECIMAL.fullmatch(name)]
    return all(after - before == 1 for before, after in pairwise(numbers))


class _Paced(io.RawIOBase):
    """Arrow would read 32 blocks ahead of its parser. This lets it have a few, and never keeps it waiting for long."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self.turns = stream, threading.Semaphore(4)
        self._ended = threading.Event()

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        self.turns.acquire(timeout=0.5)
        block = b""
        try:
            return (block := b"" if self.closed else self._stream.read(size))
        finally:
            if not block:
                self._ended.set()

    def close(self) -> None:
        """Arrow's thread is told that the file is over: one that still waited here would abort Python's exit."""
        if not self.closed:
            super().close()
            self.turns.release()
            self._ended.wait(1)


class DelimitedFile:
    def __init__(self, opener: Opener, settings: ReadSettings, usual_delimiter: str) -> None:
        self._opener = opener
        self._settings = settings
        self.layout = find_layout(opener, settings, usual_delimiter)
        self.skipped = 0

    def blocks(self) -> Iterator[pa.Table]:
        """Every cell stays text: only a column's role says whether 007 is a number."""
        names = self.layout.names
        reading = pyarrow.csv.ReadOptions(
            column_names=names,
            skip_rows=self.layout.lines_before_rows,
            block_size=BLOCK_BYTES,
            encoding=self._settings.encoding,
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.layout.delimiter, newlines_in_values=True, invalid_row_handler=self._on_uneven_row
        )
        converting = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.dictionary(pa.int32(), pa.string())),
            null_values=[""],
            strings_can_be_null=True,
        )
        try:
            with (
                self._opener() as stream,
                _Paced(stream) as paced,
                pyarrow.csv.open_csv(paced, reading, parsing, converting) as reader,
            ):
                for batch in reader:
                    paced.turns.release()
                    if batch.num_rows and (batch.columns[-1][-1].as_py() or "").endswith("\n"):
                        self._check_lines()  # a quote that never closes swallows the rest of the file
                    yield pa.Table.from_batches([batch])
        except (pa.ArrowInvalid, UnicodeError):
            if self._check_lines():
                raise

    def _check_lines(self) -> int:
        """Raise the first fault with its line, or else return the number of rows."""
        return sum(1 for _ in self._row_lines())

    def _on_uneven_row(self, row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.replace(self.layout.delimiter, "").strip():
            return "skip"
        self.skipped += 1
        return "skip" if self._settings.bad_rows == "skip" else "error"

    def _row_lines(self) -> Iterator[int]:
        """The line on which each parsed row starts. Slow, and only run to explain a fault."""
        expected = len(self.layout.names)
        for start, _, fields in _records(text_lines(self._opener, self._settings.encoding), self.layout.delimiter):
            if start < self.layout.lines_before_rows:
                continue
            if len(fields) == expected:
                yield start
            elif _filled(fields) and self._settings.bad_rows == "fail":
                cause = f"{len(fields)} fields where {expected} are expected"
                raise LineError(start, f"{cause}; correct it, or set data.bad_rows: skip")

    def place(self, row: int) -> str:
        return f"line {next(islice(self._row_lines(), row, None)) + 1}"
