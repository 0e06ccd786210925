"""CSV and TSV: finding the table in the file, parsing it with Arrow, and tracing a row to its line."""

import csv
import io
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice, pairwise
from typing import IO, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from trainshed.data.formats.quotes import RowPattern, StrayQuotes
from trainshed.runtime.errors import CellError, InputError
from trainshed.runtime.reading import ReadSettings

Opener = Callable[[], IO[bytes]]

BLOCK_BYTES = 16 << 20
MAX_COLUMNS = 20_000
SAMPLE_ROWS = 100
_TEXT = pa.dictionary(pa.int32(), pa.string())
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


class _Record(NamedTuple):
    lines: range
    fields: list[str]
    text: str


@dataclass
class Layout:
    delimiter: str
    names: list[str]
    above_rows: list[_Record]  # any title, and the header
    pattern: RowPattern

    @property
    def lines_before_rows(self) -> int:
        return self.above_rows[-1].lines.stop if self.above_rows else 0


def _records(lines: Iterable[str], delimiter: str, is_whole_file: bool = True) -> Iterator[_Record]:
    """An empty line is a record without fields."""
    start, ran_out, taken = 0, False, list[str]()

    def watched() -> Iterator[str]:
        nonlocal ran_out
        for line in lines:
            taken.append(line)
            yield line
        ran_out = is_whole_file

    reader = csv.reader(watched(), delimiter=delimiter)
    try:
        for fields in reader:
            if ran_out:
                raise csv.Error
            yield _Record(range(start, reader.line_num), fields, "".join(taken))
            start = reader.line_num
            taken.clear()
    except csv.Error:
        raise LineError(start, "a quote opens here and never closes") from None


def filled(fields: list[str]) -> int:
    return sum(bool(field.strip()) for field in fields)


def find_header(rows: list[list[str]], width: int) -> int:
    """A title fills a cell or two. Anything wider is the header, even if rows disagree with it."""

    def is_header(fields: list[str]) -> bool:
        is_comment = fields[0].startswith("#") and len(fields) != width
        return not is_comment and (filled(fields) > width / 2 or 0 < filled(fields[1:]) == width - 1)

    return next((place for place, fields in enumerate(rows) if is_header(fields)), 0)


def column_names(header: list[str], line: int) -> list[str]:
    names = [field.strip() or f"unnamed_{index + 1}" for index, field in enumerate(header)]
    if sum(bool(_DECIMAL.fullmatch(name)) for name in names) > len(names) / 4 and not _counts_up(names):
        raise LineError(line, "this looks like data, not a header; name the columns in data.columns")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise LineError(line, f"the header names {repeated[0]!r} twice; rename one, or set data.columns")
    return names


def find_layout(opener: Opener, settings: ReadSettings, usual: str) -> Layout:
    """Choose the delimiter that gives the most even table, and pass over any title above its header."""
    lines = list(islice(text_lines(opener, settings.encoding), SAMPLE_ROWS))
    candidates = []
    for delimiter in settings.delimiter or dict.fromkeys(usual + _DELIMITERS):
        records = [record for record in _records(lines, delimiter, is_whole_file=False) if filled(record.fields)]
        if not records:
            raise InputError("the file is empty")
        widths = Counter(len(record.fields) for record in records)
        width = max(widths, key=lambda width: (widths[width], width))
        candidates.append(((width > 1, widths[width] / len(records), width), delimiter, records))
    (_, _, width), delimiter, records = max(candidates, key=lambda candidate: candidate[0])
    check_width(width)
    rows = [record.fields for record in records]
    if settings.columns:
        return Layout(delimiter, settings.columns, [], RowPattern(delimiter, len(settings.columns), rows))
    header = find_header(rows, width)
    names = column_names(rows[header], records[header].lines.start)
    return Layout(delimiter, names, records[: header + 1], RowPattern(delimiter, len(names), rows[header + 1 :]))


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


def _stray_quote(lines: range) -> LineError:
    cause = f"a stray quote opens here, and takes the lines up to line {lines.stop} for one cell"
    return LineError(lines.start, f'{cause}; remove it, or write the cell in quotes with each of its own doubled ("")')


def _with_empty_rows(table: pa.Table, places: NDArray[np.int64]) -> pa.Table:
    """Each goes before the row at its place."""
    if not len(places):
        return table
    rows = np.insert(np.arange(table.num_rows), places, -1)
    return table.take(pa.array(rows, mask=rows < 0))


class DelimitedFile:
    """Arrow parses it. Only a file in which that meets something odd is also walked through line by line."""

    def __init__(self, opener: Opener, settings: ReadSettings, default_delimiter: str = ",") -> None:
        self._opener = opener
        self._settings = settings
        self.layout = layout = find_layout(opener, settings, default_delimiter)
        self.skipped = 0
        self.passed_over = {"lines above the header": sum(len(record.lines) for record in layout.above_rows[:-1])}
        self._is_odd = len(layout.names) == 1 or any(len(record.lines) > 1 for record in layout.above_rows)

    def blocks(self) -> Iterator[pa.Table]:
        """Every cell stays text: only a column's role says whether 007 is a number."""
        done, table = 0, pa.table({name: pa.array([], _TEXT) for name in self.layout.names})
        for batch in self._batches():
            # A quote that never closes swallows the rest of the file.
            is_open = batch.num_rows and (batch.columns[-1][-1].as_py() or "").endswith("\n")
            self._is_odd = self._is_odd or is_open or self.layout.pattern.may_hide_rows(batch)
            table = pa.Table.from_batches([batch])
            yield _with_empty_rows(table, self._dropped_between(done, done + batch.num_rows))
            done += batch.num_rows
        if len(last := self._dropped_between(done, done + 1)):
            yield _with_empty_rows(table[:0], last)

    def _batches(self) -> Iterator[pa.RecordBatch]:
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
            column_types=dict.fromkeys(names, _TEXT), null_values=[""], strings_can_be_null=True
        )
        try:
            with (
                self._opener() as stream,
                _Paced(stream) as paced,
                pyarrow.csv.open_csv(paced, reading, parsing, converting) as reader,
            ):
                for batch in reader:
                    paced.turns.release()
                    yield batch
        except (pa.ArrowInvalid, UnicodeError):
            if sum(is_parsed for _, is_parsed in self._rows()):  # which raises the first fault, with its line
                raise
            self._is_odd = True

    def _on_uneven_row(self, row: pyarrow.csv.InvalidRow) -> str:
        is_empty = not row.text.replace(self.layout.delimiter, "").replace('""', "").strip()
        if (is_empty and row.actual_columns > 1) or "\n" in row.text or "\r" in row.text:
            self._is_odd = True
        self.skipped += not is_empty
        return "skip" if is_empty or self._settings.bad_rows == "skip" else "error"

    def _dropped_between(self, start: int, stop: int) -> NDArray[np.int64]:
        places = self._dropped if self._is_odd else np.empty(0, np.int64)
        return places[(places >= start) & (places < stop)] - start

    @cached_property
    def _dropped(self) -> NDArray[np.int64]:
        """For each empty row that Arrow drops, how many parsed rows come before it."""
        places = np.flatnonzero(np.fromiter((not is_parsed for _, is_parsed in self._rows()), bool))
        return places - np.arange(len(places))

    def _rows(self) -> Iterator[tuple[int, bool]]:
        """The line on which each row starts, and whether Arrow parses it. Slow, and raises the first fault."""
        layout, blank_lines = self.layout, list[int]()
        expected, first = len(layout.names), layout.lines_before_rows
        is_quoted = any(record.text.startswith('"') and len(record.lines) == 1 for record in layout.above_rows[-1:])
        quotes = StrayQuotes(layout.pattern, layout.delimiter, expected, is_quoted)
        for lines, fields, text in _records(text_lines(self._opener, self._settings.encoding), layout.delimiter):
            if len(lines) > 1 and quotes.is_stray(text, lines, len(fields) == expected):
                raise _stray_quote(lines)
            if lines.start < first:
                continue
            if len(fields) == expected:
                yield from ((line, False) for line in blank_lines)
                blank_lines.clear()
                yield lines.start, True
            elif filled(fields):
                if self._settings.bad_rows == "fail":
                    cause = f"{len(fields)} fields where {expected} are expected"
                    raise LineError(lines.start, f"{cause}; correct it, or set data.bad_rows: skip")
            elif len(fields) > 1:
                yield lines.start, False
            elif expected == 1:  # an empty cell, if a row follows
                blank_lines.append(lines.start)
        if doubtful := quotes.left_in_doubt():
            raise _stray_quote(doubtful)

    def place(self, row: int) -> str:
        return f"line {next(islice(self._rows(), row, None))[0] + 1}"


TabbedFile = partial(DelimitedFile, default_delimiter="\t")
