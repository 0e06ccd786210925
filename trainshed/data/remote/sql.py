"""A query's rows as Parquet files of text, read in chunks."""

from contextlib import AbstractContextManager
from pathlib import Path

import pyarrow.parquet

from trainshed.data.places import SqlSource
from trainshed.data.remote import sqlite
from trainshed.data.remote.database import Database, as_text, check_names, query_of, table_of
from trainshed.data.remote.incremental import catch_up
from trainshed.data.remote.mirrors import Secrets, mirror_of
from trainshed.runtime.storage import publishing


def _reading(source: SqlSource, secrets: Secrets) -> AbstractContextManager[Database]:
    if "://" not in source.database:
        return sqlite.reading(source)
    from trainshed.data.remote import postgres  # needs an extra

    return postgres.reading(source, secrets)


def _read_whole(database: Database, source: SqlSource, folder: Path) -> str:
    (names, _, chunks), fetched = database.run(query_of(source)), 0
    check_names(names, source)
    with (
        publishing(folder / "rows.parquet") as draft,
        pyarrow.parquet.ParquetWriter(draft, table_of([], names).schema) as writer,
    ):
        for chunk in chunks:
            writer.write_table(table_of(list(map(as_text, chunk)), names))
            fetched += len(chunk)
    return f"{fetched:,} rows"


def update(source: SqlSource, secrets: Secrets) -> str:
    with _reading(source, secrets) as database:
        return (catch_up if source.incremental else _read_whole)(database, source, mirror_of(source))
