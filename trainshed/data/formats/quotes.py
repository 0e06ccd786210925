"""Telling a quoted cell with line breaks from rows that lie between two stray quotes.

Both are valid CSV. What sets them apart is that each line of the second is a whole row, like the others in the file.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

_NUMBER_LIKE = re.compile(r"[-+$€£.]*\d")
_GAPS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"}
_LINES_PAST_CHANCE = 5  # fewer lines of free text may look like rows
_LINES_PAST_DOUBT = 100


def _kind(cell: str) -> str | None:
    if cell.strip().lower() in _GAPS:
        return None
    return "spaced" if cell[0] == " " else "number" if _NUMBER_LIKE.match(cell) else "word"


class RowPattern:
    """How many cells a file's rows have, and how those begin."""

    def __init__(self, delimiter: str, width: int, sample: Sequence[list[str]]) -> None:
        self._delimiter, self._width, self._sample = delimiter, width, sample

    def _cells(self, lines: Iterable[str]) -> Iterator[list[str]]:
        """Of the lines that are as wide as a row, if their quotes are text."""
        return (cells for line in lines if len(cells := line.split(self._delimiter)) == self._width)

    @cached_property
    def _kinds(self) -> list[set[str | None]]:
        columns = zip(*(row for row in self._sample if len(row) == self._width), strict=True)
        return [set(map(_kind, column)) - {None} for column in columns] or [set()] * self._width

    def _fits(self, cells: list[str]) -> bool:
        """A cell with a quote is the one in question, and may hold anything."""
        return all(
            not kinds or '"' in cell or _kind(cell) in (*kinds, None)
            for cell, kinds in zip(cells, self._kinds, strict=True)
        )

    def rows_in(self, record: str) -> int:
        """How many rows a record of several lines is made of, or 0 if its lines are not mostly rows."""
        lines = [line for line in re.split("[\r\n]", record) if line.strip()]
        whole = list(self._cells(lines))
        if len(whole) >= max(_LINES_PAST_DOUBT, 0.9 * len(lines)):
            return len(whole)
        rows = sum(map(self._fits, whole))
        return rows if rows > 1 and (rows == len(lines) or rows >= max(_LINES_PAST_CHANCE, len(lines) / 2)) else 0

    def may_hide_rows(self, batch: pa.RecordBatch) -> bool:
        """A quick look at parsed text, which finds nothing to do unless a cell has a line break."""
        for place, column in enumerate(batch.columns):
            texts = column.dictionary
            content = texts.buffers()[2].to_pybytes() if len(texts) else b""
            if b"\n" not in content and b"\r" not in content:
                continue
            texts = texts.filter(pc.match_substring_regex(texts, "[\r\n]"))
            texts = texts.filter(pc.greater_equal(pc.count_substring(texts, self._delimiter), self._width - 1))
            before, after = self._delimiter * place, self._delimiter * (self._width - 1 - place)
            if any(self.rows_in(f'{before}"{text}"{after}') for text in texts.to_pylist()):
                return True
        return False


class StrayQuotes:
    """Is shown each record of several lines, and finds the first that a stray quote made."""

    def __init__(self, pattern: RowPattern, delimiter: str, width: int, has_quoted_header: bool) -> None:
        self._pattern, self._delimiter, self._width = pattern, delimiter, width
        self._quotes_on_purpose = has_quoted_header
        self._doubtful: range | None = None

    def is_stray(self, record: str, lines: range, is_even: bool) -> bool:
        rows = self._pattern.rows_in(record)
        # In a single column, any line is like a row.
        least, enough = (2, _LINES_PAST_CHANCE) if self._width > 1 else (_LINES_PAST_DOUBT // 10, _LINES_PAST_DOUBT)
        if rows >= enough or (rows and not is_even) or not self._is_well_formed(record):
            return True
        if rows < least:
            self._quotes_on_purpose = True
        elif self._doubtful is None:
            self._doubtful = lines
        return False

    def _is_well_formed(self, record: str) -> bool:
        try:
            list(csv.reader([record], delimiter=self._delimiter, strict=True))
        except csv.Error:
            return False
        return True

    def left_in_doubt(self) -> range | None:
        """A few lines like rows are rows, unless the file shows elsewhere that it quotes its text."""
        return None if self._quotes_on_purpose else self._doubtful
