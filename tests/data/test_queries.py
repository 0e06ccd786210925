"""Copies of queries, from SQLite and from a real PostgreSQL, directly and through PgBouncer."""

import logging
import os
import shutil
import sqlite3
import subprocess
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import psycopg
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.project import until
from tests.servers.site import free_port
from tests.servers.stores import PASSWORD, postgres
from trainshed.data.files import expand
from trainshed.data.places import SqlSource
from trainshed.data.remote import database, incremental, ranges
from trainshed.data.remote.mirrors import fetch, mirror_of
from trainshed.runtime.errors import InputError, Outage

LOGIN = {"PGPASSWORD": PASSWORD}
on_postgresql = [pytest.mark.slow, pytest.mark.xdist_group("queries")]


class Shop:
    def __init__(self, place, connection):
        self.place, self.run = str(place), connection.execute

    def source(self, sql="SELECT * FROM sales", incremental="day"):
        return SqlSource(sql=sql, database=self.place, incremental=incremental)

    def sell(self, count):
        """Ten sales a day, of which every third has no label yet."""
        self.run("CREATE TABLE sales (id int, day int, churned int)")
        rows = (f"({id_}, {id_ // 10}, {id_ % 2 if id_ % 3 else 'NULL'})" for id_ in range(count))
        self.run(f"INSERT INTO sales VALUES {', '.join(rows)}")

    def assert_copied(self, source):
        fetch([source], LOGIN)
        rows = [tuple(None if value is None else str(value) for value in row) for row in self.run(source.sql)]
        assert Counter(copy_of(source)) == Counter(rows)


def rows_in(file):
    return [tuple(row.values()) for row in pyarrow.parquet.read_table(file).to_pylist()]


def copy_of(source):
    return [row for file in expand(source) for row in rows_in(file)]


def bytes_of(source):
    return {file: file.read_bytes() for file in expand(source)}


def answer(url, sql, **variables):
    fetch([source := SqlSource(sql=sql, database=url)], LOGIN | variables)
    return copy_of(source)


@pytest.fixture(autouse=True)
def small_pieces(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("TRAINSHED_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(database, "CHUNK_ROWS", 50)
    monkeypatch.setattr(ranges, "RANGE_ROWS", 20)
    caplog.set_level(logging.INFO, "trainshed")


@pytest.fixture(scope="module")
def server():
    with postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=on_postgresql)])
def shop(request, tmp_path):
    if request.param == "sqlite":
        with closing(sqlite3.connect(tmp_path / "shop.db", isolation_level=None)) as connection:
            yield Shop(tmp_path / "shop.db", connection)
    else:
        url = request.getfixturevalue("server").url
        with psycopg.connect(url, password=PASSWORD, autocommit=True) as connection:
            connection.execute("DROP SCHEMA IF EXISTS public, mart CASCADE; CREATE SCHEMA public")
            yield Shop(url, connection)


only_postgresql = pytest.mark.parametrize("shop", [pytest.param("postgresql", marks=on_postgresql)], indirect=True)


def test_labels_that_come_later_arrive_in_a_new_file_and_only_their_range_is_read(shop, caplog):
    shop.sell(300)
    shop.assert_copied(source := shop.source("SELECT * FROM sales WHERE churned IS NOT NULL"))
    before = bytes_of(source)
    shop.assert_copied(source)
    shop.run("UPDATE sales SET churned = 1 WHERE id IN (3, 6)")
    shop.run("INSERT INTO sales VALUES (300, 30, 0)")
    shop.assert_copied(source)
    assert [line.partition(" from ")[0] for line in caplog.messages] == [
        "Fetched 200 new rows (200 read, 0 dropped)",
        "Fetched 0 new rows",
        "Fetched 3 new rows (23 read, 0 dropped)",
    ]
    *old, new = expand(source)
    assert {file: file.read_bytes() for file in old} == before
    assert sorted(rows_in(new)) == [("3", "0", "1"), ("300", "30", "0"), ("6", "0", "1")]
    shop.run("UPDATE sales SET churned = 0 WHERE churned IS NULL")
    shop.assert_copied(source)
    assert len(copy_of(source)) == 301


def test_changed_deleted_and_undated_rows_touch_only_the_files_that_held_them(shop):
    shop.sell(200)
    shop.assert_copied(source := shop.source(incremental="Day"))
    before = bytes_of(source)
    shop.run("UPDATE sales SET churned = 1 - churned WHERE id IN (1, 2)")  # the labels' sum stays
    shop.run("DELETE FROM sales WHERE id >= 50 AND id < 100")
    shop.run("INSERT INTO sales VALUES (900, NULL, 1), (901, -5, 0), (199, 19, 1)")
    shop.assert_copied(source)
    after = bytes_of(source)
    assert [after[file] == before[file] if file in after else "gone" for file in before] == [False, "gone", True, True]
    shop.run("UPDATE sales SET day = 7 WHERE day IS NULL")
    shop.assert_copied(source)


def test_a_copy_follows_its_tables_columns_and_outlasts_an_empty_table(shop):
    shop.sell(60)
    shop.assert_copied(source := shop.source())
    shop.run("ALTER TABLE sales RENAME churned TO gone")
    shop.assert_copied(source)
    assert {tuple(pyarrow.parquet.read_schema(file).names) for file in expand(source)} == {("id", "day", "gone")}
    before = bytes_of(source)
    shop.run("DROP TABLE sales")
    shop.run("CREATE TABLE sales (source text, day date)")
    with pytest.raises(InputError, match="the query has no rows"):
        fetch([source], LOGIN)
    assert bytes_of(source) == before
    shop.run("INSERT INTO sales VALUES ('web', '2024-01-01'), ('shop', '2024-01-02')")
    shop.assert_copied(source)
    with pytest.raises(InputError, match="no column 'at'; there are: source, day"):
        fetch([shop.source(incremental="at")], LOGIN)


def test_a_copy_without_checksums_keeps_its_bytes_and_gains_what_it_missed(shop, caplog):
    shop.sell(30)
    mirror_of(source := shop.source("SELECT id, day FROM sales")).mkdir(parents=True)
    for number, ids in enumerate([range(0, 15, 2), range(15, 25)], 1):
        table = pa.table({"id": [str(id_) for id_ in ids], "day": [str(id_ // 10) for id_ in ids]})
        table = table.replace_schema_metadata({"trainshed.last": f"[{number}, {3 if number == 1 else 5}]"})
        pyarrow.parquet.write_table(table, mirror_of(source) / f"rows-{number:07}.parquet")
    before = bytes_of(source)
    shop.assert_copied(source)
    shop.assert_copied(source)
    assert before.items() < bytes_of(source).items()
    assert [line.split()[1] for line in caplog.messages] == ["12", "0"] and "read" not in caplog.messages[1]


def test_big_integers_keep_their_digits_among_nulls_and_across_chunks(shop):
    ids = [None if number % 7 == 0 else 2**63 - 1 - number for number in range(120)]
    shop.run("CREATE TABLE sales (day bigint)")
    shop.run(f"INSERT INTO sales VALUES {', '.join(f'({id_})' for id_ in ids)}".replace("None", "NULL"))
    for source in (shop.source(), shop.source(incremental=None)):
        fetch([source], LOGIN)
        assert Counter(copy_of(source)) == Counter((id_ and str(id_),) for id_ in ids)


@only_postgresql
def test_numeric_ids_keep_their_digits(shop):
    shop.run("CREATE TABLE sales (day numeric(38), ids numeric[], facts jsonb)")
    shop.run(f"""INSERT INTO sales VALUES ({10**37 + 1}, '{{{2**64 + 1}, NULL, 5}}', '{{"id": {2**70 + 1}}}')""")
    shop.run("INSERT INTO sales VALUES (NULL, NULL, NULL)")
    fetch([source := shop.source()], LOGIN)
    assert copy_of(source) == [(str(10**37 + 1), f"{2**64 + 1}||5", f'{{"id": {2**70 + 1}}}'), (None, None, None)]


VALUES = st.sampled_from([None, -1, 0, 0.1 + 0.2, 1, 1.0, 2, 3, float("inf"), "Inf", "a", "it's 100%:x", b"\0"])
STATES = st.lists(st.lists(st.tuples(VALUES, st.sampled_from("ab")), min_size=1, max_size=8), min_size=1, max_size=4)


@given(STATES, st.integers(0, 9))
def test_a_copy_matches_its_query_whatever_changes_and_wherever_a_run_is_cut_short(tmp_path_factory, states, writes):
    folder, publishing, left = tmp_path_factory.mktemp("sql"), incremental.publishing, iter(range(writes, -99, -1))
    source = SqlSource(sql="SELECT t, 'x:%' || v AS v FROM rows; ", database=str(folder / "a b.db"), incremental="t")

    def failing_once(file):
        if next(left) == 0:
            raise Outage
        return publishing(file)

    with (
        closing(sqlite3.connect(source.database, isolation_level=None)) as connection,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(database, "CHUNK_ROWS", 3)
        patch.setattr(ranges, "RANGE_ROWS", 2)
        patch.setattr(incremental, "publishing", failing_once)
        connection.execute("PRAGMA synchronous = OFF").execute("CREATE TABLE rows (t, v)")
        for rows in states:
            connection.execute("DELETE FROM rows").executemany("INSERT INTO rows VALUES (?, ?)", rows)
            try:
                fetch([source], {})
            except Outage:
                fetch([source], {})
            assert Counter(copy_of(source)) == Counter(database.as_text([at, f"x:%{value}"]) for at, value in rows)


@pytest.mark.parametrize("shop", ["sqlite"], indirect=True)
def test_a_change_in_the_last_of_many_columns_is_seen(shop):
    shop.run(f"CREATE TABLE sales AS SELECT 1 AS day, {', '.join(f'0 AS c{number}' for number in range(1200))}")
    shop.assert_copied(source := shop.source())
    shop.run("UPDATE sales SET c1199 = 1")
    shop.assert_copied(source)


@only_postgresql
def test_the_urls_settings_and_the_variables_are_honoured(shop, monkeypatch):
    shop.run("CREATE SCHEMA mart; CREATE TABLE mart.t AS SELECT 'mart'; CREATE TABLE public.t AS SELECT 'public'")
    url, query, zone = shop.place, "SELECT * FROM t", "SELECT timestamptz '2024-01-01 23:30Z'::date"
    assert answer(url, query) == [("public",)]
    assert answer(f"{url}?options=-csearch_path%3Dmart", query) == [("mart",)]
    assert answer(url, query, PGOPTIONS="-c search_path=mart") == [("mart",)]
    assert answer(f"{url}?options=-csearch_path%3Dpublic", query, PGOPTIONS="-c search_path=mart") == [("public",)]
    assert answer(url, zone) == [("2024-01-01",)]
    assert answer(f"{url}?options=-cTimeZone%3DAsia/Tokyo", zone) == [("2024-01-02",)]
    assert answer(url, zone, PGTZ="Asia/Tokyo") == [("2024-01-02",)]
    assert answer(f"{url}?sslkey=/none&passfile=/none&application_name=x", "SELECT 1") == [("1",)]
    for ending, variables in (("?sslmode=require", {}), ("", {"PGSSLMODE": "require"})):
        with pytest.raises(InputError, match="does not support SSL"):
            answer(url + ending, query, **variables)
    with pytest.raises(InputError, match='invalid URI query parameter: "ssl_mode"'):
        answer(f"{url}?ssl_mode=require", query)
    monkeypatch.setenv("PGOPTIONS", "-c search_path=mart")
    assert answer(url, query) == [("mart",)]


@only_postgresql
def test_no_setting_lets_a_query_write(shop):
    shop.sell(5)
    shop.run("CREATE FUNCTION wipe() RETURNS int AS 'DELETE FROM sales RETURNING 1' LANGUAGE sql")
    for query, message in (
        ("SELECT wipe()", "read-only"),
        ("SELECT 1; COMMIT; DELETE FROM sales", "multiple commands"),
    ):
        with pytest.raises(InputError, match=message):
            answer(f"{shop.place}?options=-cdefault_transaction_read_only%3Doff", query)
    assert shop.run("SELECT count(*) FROM sales").fetchone() == (5,)


@only_postgresql
def test_a_query_goes_through_pgbouncer_and_leaves_its_connection_as_it_was(shop, server):
    shop.sell(120)
    port, program = free_port(), shutil.which("pgbouncer") or Path("/usr/sbin/pgbouncer")
    (server.folder / "users").write_text(f'"shed" "{PASSWORD}"\n')
    (server.folder / "pool.ini").write_text(
        f"[databases]\npostgres = host=127.0.0.1 port={server.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_file = users\n"
        "auth_type = scram-sha-256\npool_mode = transaction\ndefault_pool_size = 1\n"
    )
    shop.place = shop.place.replace(str(server.port), str(port))

    def pooled_session():
        with suppress(psycopg.OperationalError), psycopg.connect(shop.place, password=PASSWORD) as connection:
            return connection.execute("SELECT pg_backend_pid(), current_setting('transaction_read_only')").fetchone()

    user = "nobody" if os.geteuid() == 0 else None
    with subprocess.Popen([program, "-q", "pool.ini"], cwd=server.folder, user=user) as pooler:
        try:
            before = until(pooled_session)
            shop.assert_copied(source := shop.source())
            shop.run("DELETE FROM sales WHERE id = 7")
            shop.assert_copied(source)
            assert answer(shop.place, "SELECT current_setting('transaction_read_only')") == [("on",)]
            assert pooled_session() == before
        finally:
            pooler.kill()
