"""What a copy asks of a database, and its rows as text."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from trainshed.data.places import SqlSource
from trainshed.runtime.errors import InputError, listing

CHUNK_ROWS = 100_000

Row = tuple[str | None, ...]


class Result(NamedTuple):
    names: list[str]
    types: list[int | None]  # the database's own codes
    chunks: Iterator[list[tuple[Any, ...]]]

    def rows(self) -> list[tuple[Any, ...]]:
        return [row for chunk in self.chunks for row in chunk]


class Database(ABC):
    """One read-only transaction, in which every statement sees the same rows."""

    @abstractmethod
    def run(self, statement: str) -> Result: ...

    @abstractmethod
    def literal(self, expression: str) -> str:
        """SQL that spells a value as SQL."""

    @abstractmethod
    def checksum(self, columns: Sequence[str]) -> str:
        """SQL for a hash of these columns: a 64-bit integer, which `sum` can add up."""


def result_of(cursor: Any) -> Result:
    columns = cursor.description or []
    chunks = iter(lambda: cursor.fetchmany(CHUNK_ROWS), [])
    return Result([column[0] for column in columns], [column[1] for column in columns], chunks)


def query_of(source: SqlSource) -> str:
    return source.sql.strip().rstrip(";")


def check_names(names: list[str], source: SqlSource) -> None:
    if not names:
        raise InputError(f"{source}: the statement is not a query")
    if len(set(names)) < len(names):
        raise InputError(f"{source}: the query names a column twice: {listing(names)}")


def _text(value: Any) -> str | None:
    if isinstance(value, list):
        return "|".join(_text(item) or "" for item in value)
    if isinstance(value, dict):
        return json.dumps(value)
    return None if value is None else value.hex() if isinstance(value, bytes) else str(value)


def as_text(values: Sequence[Any]) -> Row:
    """No number passes through another type, so each keeps all its digits."""
    return tuple(map(_text, values))


def table_of(rows: Sequence[Row], names: list[str]) -> pa.Table:
    return pa.table([pa.array([row[at] for row in rows], pa.string()) for at in range(len(names))], names)
