"""A query cut into ranges of its incremental column, which the database can checksum and send one by one."""

import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from trainshed.data.places import SqlSource
from trainshed.data.remote.database import Database, check_names, query_of
from trainshed.runtime.errors import InputError, listing
from trainshed.runtime.storage import publishing

RANGE_ROWS = 20_000
NULL_RANGE = -1

Totals = dict[int, tuple[int, int]]  # for each range, its rows and the sum of their checksums modulo 2^64


def _quoted(name: str) -> str:
    return 'source."' + name.replace('"', '""') + '"'


class Ranges:
    """Each run cuts the values beyond the last range into new ones. The old ones keep their ends."""

    def __init__(self, database: Database, source: SqlSource, note: Path) -> None:
        self._database, self._rows = database, f"({query_of(source)}\n) AS source"
        self.names, types, _ = database.run(f"SELECT * FROM {self._rows} LIMIT 0")
        check_names(self.names, source)
        at = self._find_column(source)
        self._column = _quoted(self.names[at])
        self._checksum = database.checksum(list(map(_quoted, self.names)))
        kept = json.loads(note.read_bytes()) if note.exists() else None
        self._ends: list[str] = kept["ends"] if kept and kept["type"] == types[at] else []
        if ends := self._further_ends():
            self._ends += ends
            with publishing(note) as draft:
                draft.write_text(json.dumps({"type": types[at], "ends": self._ends}))
        self._range = f"CASE WHEN {self._column} IS NULL THEN {NULL_RANGE} ELSE {self._search(0, len(self._ends))} END"

    def _find_column(self, source: SqlSource) -> int:
        for spell in (str, str.lower):
            if (column := spell(str(source.incremental))) in (names := list(map(spell, self.names))):
                return names.index(column)
        raise InputError(f"{source}: the query has no column {source.incremental!r}; there are: {listing(self.names)}")

    def _further_ends(self) -> list[str]:
        """As SQL literals, so that only the database ever compares values."""
        column = self._column
        beyond = f"{column} > {self._ends[-1]}" if self._ends else f"{column} IS NOT NULL"
        found = self._database.run(
            f"SELECT {self._database.literal('value')} FROM ("
            f"SELECT {column} AS value, row_number() OVER (ORDER BY {column}) AS place, count(*) OVER () AS total "
            f"FROM {self._rows} WHERE {beyond}"
            f") AS numbered WHERE place % {RANGE_ROWS} = 0 OR place = total ORDER BY place"
        )
        return [end for end in dict.fromkeys(end for (end,) in found.rows()) if end not in self._ends[-1:]]

    def _search(self, start: int, stop: int) -> str:
        """A binary search for the first range whose end is not below the row's value."""
        if stop - start <= 1:
            return str(start)
        middle = (start + stop) // 2
        lower, upper = self._search(start, middle), self._search(middle, stop)
        return f"CASE WHEN {self._column} <= {self._ends[middle - 1]} THEN {lower} ELSE {upper} END"

    def totals(self) -> Totals:
        found = self._database.run(
            f"SELECT {self._range}, count(*), sum({self._checksum}) FROM {self._rows} GROUP BY 1"
        )
        return {number: (rows, int(checksum) % 2**64) for number, rows, checksum in found.rows()}

    def read(self, numbers: Collection[int]) -> Iterator[list[tuple[Any, ...]]]:
        """Chunks of rows, each led by its range and its checksum."""
        return self._database.run(
            f"SELECT {self._range}, {self._checksum}, source.* FROM {self._rows} "
            f"WHERE {self._range} IN ({', '.join(map(str, numbers))}) ORDER BY {self._column}"
        ).chunks
