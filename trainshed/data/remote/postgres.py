"""PostgreSQL, reached as `psql` would reach it.

Our own settings last for one transaction, so they displace none of the user's and pass through a pooler.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import count
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from trainshed.data.places import SqlSource
from trainshed.data.remote.database import Database, Result, result_of
from trainshed.data.remote.mirrors import Secrets
from trainshed.runtime.errors import InputError, Outage

_PASSING_STATES = ("08", "40", "53", "57")  # SQLSTATE's classes of connections, conflicts, resources and shutdowns
# A failure to connect has no SQLSTATE.
_LASTING = (
    "password",
    "authentication failed",
    "does not exist",
    "no such database",
    "pg_hba",
    "permission denied",
    "invalid",
    "unrecognized configuration",
    "unsupported startup",
    "does not support SSL",
    "certificate",
)


class _Postgres(Database):
    def __init__(self, connection: psycopg.Connection[Any], cursors: ExitStack, zone: str | None) -> None:
        self._connection, self._cursors, self._numbers = connection, cursors, count()
        connection.read_only, connection.isolation_level = True, psycopg.IsolationLevel.REPEATABLE_READ
        if "timezone" not in connection.info.options.lower():  # in one zone, a time is always the same text
            connection.execute("SELECT set_config('TimeZone', %s, true)", [zone or "UTC"])

    def run(self, statement: str) -> Result:
        # A cursor on the server streams, and takes a single statement, which so cannot end the transaction.
        cursor = self._cursors.enter_context(self._connection.cursor(f"trainshed_{next(self._numbers)}"))
        return result_of(cursor.execute(statement))

    def literal(self, expression: str) -> str:
        return f"quote_literal({expression})"

    def checksum(self, columns: Sequence[str]) -> str:
        return f"('x' || left(md5(ROW({', '.join(columns)})::text), 16))::bit(64)::bigint"


def _settings(url: str, secrets: Secrets) -> dict[str, Any]:
    """The URL's, and under those the variables of a Secret block. The driver reads the environment itself."""
    settings = {} if "PGCONNECT_TIMEOUT" in secrets else {"connect_timeout": "10"}
    for option in psycopg.pq.Conninfo.get_defaults():
        variable = (option.envvar or b"").decode()
        if variable in secrets and secrets[variable] != os.environ.get(variable):
            settings[option.keyword.decode()] = secrets[variable]
    return {**settings, **conninfo_to_dict(url)}


@contextmanager
def reading(source: SqlSource, secrets: Secrets) -> Iterator[Database]:
    try:
        # A prepared statement would outlive the transaction, in a pooler's shared connection.
        connection = psycopg.connect(prepare_threshold=None, **_settings(source.database, secrets))
        with closing(connection), ExitStack() as cursors:
            yield _Postgres(connection, cursors, secrets.get("PGTZ"))
            cursors.close()
            connection.rollback()  # or a pooler would drop its connection to the server
    except psycopg.Error as error:
        cause, state = str(error).partition("\n")[0], error.sqlstate
        is_lost = state.startswith(_PASSING_STATES) if state else not any(words in cause for words in _LASTING)
        if isinstance(error, psycopg.OperationalError) and is_lost:
            raise Outage(f"{source} does not answer ({cause})") from None
        raise InputError(f"{source}: {cause}") from None
