"""MovieLens as published, 100K, 1M and CSV, under one set of column names. The first line tells which file it is."""

import re
from collections.abc import Iterator
from itertools import compress, islice

import pyarrow as pa

from trainshed.data.formats.delimited import DelimitedFile, LineError, Opener, text_lines
from trainshed.runtime.reading import ReadSettings

_RATINGS = ["user", "item", "rating", "time"]
_CSV_NAMES = {"userId": "user", "movieId": "item", "timestamp": "time"}
_GENRES = [
    "unknown",
    "Action",
    "Adventure",
    "Animation",
    "Children's",
    "Comedy",
    "Crime",
    "Documentary",
    "Drama",
    "Fantasy",
    "Film-Noir",
    "Horror",
    "Musical",
    "Mystery",
    "Romance",
    "Sci-Fi",
    "Thriller",
    "War",
    "Western",
]
# By the separator and the number of fields.
_TABLES = {
    ("|", 5): ["user", "age", "gender", "occupation", "zip"],
    ("|", 24): ["item", "title", "", "", "", *_GENRES],
    ("::", 5): ["user", "gender", "age", "occupation", "zip"],
    ("::", 3): ["item", "title", "genres"],
}
_MOST_BLOCK_LINES = 100_000


class MovieLensFile:
    def __init__(self, opener: Opener, settings: ReadSettings) -> None:
        self._opener, self._skips, self._skipped = opener, settings.bad_rows == "skip", 0
        self._encoding = "latin-1" if settings.encoding == "utf-8" else settings.encoding
        first = next((line for line in text_lines(opener, self._encoding) if line.strip()), "")
        self._separator = "::" if "::" in first else "|"
        self._names = _TABLES.get((self._separator, first.count(self._separator) + 1))
        self._delimited = None
        if re.fullmatch(r"\d+(::[\d.]+){3}\s*", first):  # each doubled colon has an empty column in it
            gapped = {"delimiter": ":", "columns": ["user", "_1", "item", "_2", "rating", "_3", "time"]}
            self._delimited = DelimitedFile(opener, settings.model_copy(update=gapped), ":")
        elif re.fullmatch(r"\d+(\t[\d.]+){3}\s*", first):
            self._delimited = DelimitedFile(opener, settings.model_copy(update={"columns": _RATINGS}), "\t")
        elif not (self._names and first[0].isdigit()):
            self._delimited = DelimitedFile(opener, settings, ",")
        self.passed_over = self._delimited.passed_over if self._delimited else {}

    @property
    def skipped(self) -> int:
        return self._delimited.skipped if self._delimited else self._skipped

    def blocks(self) -> Iterator[pa.Table]:
        if self._delimited:
            for block in self._delimited.blocks():
                names = [name for name in block.column_names if name not in ("_1", "_2", "_3")]
                yield block.select(names).rename_columns([_CSV_NAMES.get(name, name) for name in names])
            return
        rows = (row for _, row in self._rows())
        while block_rows := list(islice(rows, _MOST_BLOCK_LINES)):
            yield pa.Table.from_pylist(block_rows)

    def _rows(self) -> Iterator[tuple[int, dict[str, str]]]:
        assert self._names
        for number, line in enumerate(text_lines(self._opener, self._encoding)):
            if len(cells := line.strip().split(self._separator)) == len(self._names):
                row = dict(zip(self._names, cells, strict=True))
                if "unknown" in row:
                    flags = [row[genre] == "1" for genre in _GENRES]
                    row = {"item": row["item"], "title": row["title"], "genres": "|".join(compress(_GENRES, flags))}
                yield number, row
            elif line.strip() and not self._skips:
                raise LineError(number, f"{len(cells)} fields where {len(self._names)} are expected")
            elif line.strip():
                self._skipped += 1

    def place(self, row: int) -> str:
        if self._delimited:
            return self._delimited.place(row)
        return f"line {next(islice(self._rows(), row, None))[0] + 1}"
