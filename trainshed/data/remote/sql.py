"""A query's rows as Parquet files of text, read in chunks.

An incremental copy is a file for each chunk, and its files alone say how far it has got. It reads on from the last
value itself, since more rows may have come that share it, and passes over those that it has.
"""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet
import sqlalchemy

from trainshed.data.places import SqlSource
from trainshed.data.remote.mirrors import Secrets, mirror_of
from trainshed.errors import InputError, Outage, listing
from trainshed.storage import publishing

CHUNK_ROWS = 100_000
_LAST = b"trainshed.last"
_PASSING_STATES = ("08", "40", "53", "57")  # SQLSTATE's classes of connections, conflicts, resources and shutdowns
_LASTING = ("password", "does not exist", "pg_hba", "permission denied")

Row = tuple[str | None, ...]


def _text(value: Any) -> str | None:
    if isinstance(value, list):
        return "|".join(map(str, value))
    if isinstance(value, dict):
        return json.dumps(value)
    return None if value is None else value.hex() if isinstance(value, bytes) else str(value)


def _table(rows: Sequence[Row], names: list[str]) -> pa.Table:
    return pa.table([pa.array([row[at] for row in rows], pa.string()) for at in range(len(names))], names)


@contextmanager
def _reading(source: SqlSource, secrets: Secrets) -> Iterator[sqlalchemy.Connection]:
    """In which nothing can be written."""
    if is_sqlite := "://" not in source.database:
        engine = sqlalchemy.create_engine(
            sqlalchemy.URL.create(
                "sqlite", database=f"file:{quote(source.database)}", query={"mode": "ro", "uri": "true"}
            )
        )
    else:
        url = sqlalchemy.make_url(source.database).set(drivername="postgresql+psycopg")
        login = {"password": secrets["PGPASSWORD"]} if "PGPASSWORD" in secrets else {}
        # In one zone, a time is always the same text.
        arguments = {"connect_timeout": 10, "options": "-c default_transaction_read_only=on -c TimeZone=UTC", **login}
        engine = sqlalchemy.create_engine(url, connect_args=arguments)
    try:
        with engine.connect() as connection:
            yield connection.execution_options(stream_results=True, max_row_buffer=CHUNK_ROWS)
    except sqlalchemy.exc.DBAPIError as error:
        cause, state = str(error.orig).partition("\n")[0], getattr(error.orig, "sqlstate", None)
        is_lost = state.startswith(_PASSING_STATES) if state else not any(words in cause for words in _LASTING)
        if isinstance(error, sqlalchemy.exc.OperationalError) and ("locked" in cause if is_sqlite else is_lost):
            raise Outage(f"{source} does not answer ({cause})") from None
        raise InputError(f"{source}: {cause}") from None
    finally:
        engine.dispose()


def _query(source: SqlSource) -> str:
    return source.sql.strip().rstrip(";").replace(":", r"\:")  # a colon would start a parameter


def _names(result: sqlalchemy.CursorResult[Any], source: SqlSource) -> list[str]:
    if len(set(names := list(result.keys()))) < len(names):
        raise InputError(f"{source}: the query names a column twice: {listing(names)}")
    return names


def _progress(files: list[Path]) -> tuple[Any, Counter[Row]]:
    """The last value, and the rows that have it."""
    last, rows = None, Counter[Row]()
    for file in reversed(files):
        value, count = json.loads(pyarrow.parquet.read_schema(file).metadata[_LAST])
        if last is not None and value != last:
            break
        last = value
        rows.update(tuple(row.values()) for row in pyarrow.parquet.read_table(file)[-count:].to_pylist())
    return last, rows


def _read_on(connection: sqlalchemy.Connection, source: SqlSource, column: str, folder: Path) -> int:
    files, fetched = sorted(folder.glob("rows-*.parquet")), 0
    last, known = _progress(files)
    name = "source." + connection.dialect.identifier_preparer.quote_identifier(column).replace(":", r"\:")
    condition = "" if last is None else f"WHERE {name} >= :last OR {name} IS NULL"
    statement = sqlalchemy.text(f"SELECT * FROM ({_query(source)}\n) AS source {condition} ORDER BY {name}")
    # Without a type, PostgreSQL reads the value as the column's.
    bound = [] if last is None else [sqlalchemy.bindparam("last", last, type_=sqlalchemy.types.NullType())]
    result = connection.execute(statement.bindparams(*bound))
    names, number = _names(result, source), len(files)
    at = names.index(column) if column in names else [own.lower() for own in names].index(column.lower())
    if files and pyarrow.parquet.read_schema(files[-1]).names != names:
        raise InputError(f"{source}: the query's columns have changed; name them in it, which starts a new copy")
    for chunk in result.partitions(CHUNK_ROWS):
        rows, values = [], []
        for own in chunk:
            if own[at] is None:
                raise InputError(f"{source}: {column} is NULL in a row; leave such rows out in the query")
            if known[row := tuple(map(_text, own))]:
                known[row] -= 1
            else:
                rows.append(row)
                values.append(own[at])
        if rows:
            value, number = values[-1] if isinstance(values[-1], int | float) else str(values[-1]), number + 1
            table = _table(rows, names).replace_schema_metadata({_LAST: json.dumps([value, values.count(values[-1])])})
            with publishing(folder / f"rows-{number:07}.parquet") as draft:
                pyarrow.parquet.write_table(table, draft)
            fetched += len(rows)
    return fetched


def _read_whole(connection: sqlalchemy.Connection, source: SqlSource, folder: Path) -> int:
    result, fetched = connection.execute(sqlalchemy.text(_query(source))), 0
    names = _names(result, source)
    with (
        publishing(folder / "rows.parquet") as draft,
        pyarrow.parquet.ParquetWriter(draft, _table([], names).schema) as writer,
    ):
        for chunk in result.partitions(CHUNK_ROWS):
            writer.write_table(_table([tuple(map(_text, own)) for own in chunk], names))
            fetched += len(chunk)
    return fetched


def update(source: SqlSource, secrets: Secrets) -> str:
    folder, column = mirror_of(source), source.incremental
    with _reading(source, secrets) as connection:
        fetched = _read_on(connection, source, column, folder) if column else _read_whole(connection, source, folder)
    if not any(folder.glob("rows*")):
        raise InputError(f"{source}: the query has no rows")
    return f"{fetched:,} rows"
