"""An SQLite file, opened for reading."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from urllib.parse import quote

import xxhash

from trainshed.data.places import SqlSource
from trainshed.data.remote.database import Database, Result, result_of
from trainshed.runtime.errors import InputError, Outage

_MOST_ARGUMENTS = 100  # of a function


class _Sqlite(Database):
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        # Of 32 bits, since `sum` fails beyond 64.
        connection.create_function("checksum", -1, lambda *values: xxhash.xxh32_intdigest(repr(values).encode()))
        connection.execute("BEGIN")

    def run(self, statement: str) -> Result:
        return result_of(self._connection.execute(statement))

    def literal(self, expression: str) -> str:
        return f"replace(quote({expression}), 'Inf', CASE typeof({expression}) WHEN 'real' THEN '9e999' ELSE 'Inf' END)"

    def checksum(self, columns: Sequence[str]) -> str:
        if len(columns) > _MOST_ARGUMENTS:
            starts = range(0, len(columns), _MOST_ARGUMENTS)
            columns = [self.checksum(columns[start : start + _MOST_ARGUMENTS]) for start in starts]
        return f"checksum({', '.join(columns)})"


@contextmanager
def reading(source: SqlSource) -> Iterator[Database]:
    try:
        with closing(sqlite3.connect(f"file:{quote(source.database)}?mode=ro", uri=True)) as connection:
            yield _Sqlite(connection)
    except sqlite3.Error as error:
        if "is locked" in str(error):
            raise Outage(f"{source} does not answer ({error})") from None
        raise InputError(f"{source}: {error}") from None
