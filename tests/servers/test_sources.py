import functools
import http.server
import json
import os
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import boto3
import pandas as pd
import pytest
import sqlalchemy

import trainshed
from tests.servers.stores import PASSWORD, minio, postgres
from tests.support import planted, saved
from trainshed.data.files import expand
from trainshed.data.places import SqlSource
from trainshed.data.remote.mirrors import fetch
from trainshed.home import Home
from trainshed.runtime.errors import Outage


def copy_of(source):
    return pd.concat(map(pd.read_parquet, expand(source)))


def test_a_query_trains_as_its_file_would_and_can_write_nothing(project):
    with closing(sqlite3.connect(project.folder / "shop.db")) as database:
        planted().to_sql("sales", database, index=False)
    project.add_day(0)
    from_file = project.train()
    project.write_recipe(data={"train": {"sql": "SELECT * FROM sales", "database": "shop.db"}})
    assert project.train().metrics == from_file.metrics and project.retrain().outcome == "skipped"
    with pytest.raises(trainshed.InputError, match="can be named in the recipe alone"):
        project.train("data.train.sql=SELECT 1")
    for query, message in (("DELETE FROM sales", "readonly"), ("SELECT * FROM sale", r"shop\.db: no such table: sale")):
        project.write_recipe(data={"train": {"sql": query, "database": "shop.db"}})
        with pytest.raises(trainshed.InputError, match=message):
            project.train()


@pytest.mark.parametrize(
    "place",
    [
        "https://me:hush@example.test/a.csv",
        "https://example.test/a.csv?X-Amz-Signature=hush",
        {"sql": "SELECT 1", "database": "postgresql://me:hush@example.test/x"},
    ],
)
def test_a_secret_in_a_recipe_is_refused_and_not_repeated(project, place):
    project.write_recipe(data={"train": place})
    with pytest.raises(trainshed.InputError, match="holds a secret") as fault:
        project.train()
    assert "hush" not in str(fault.value)


def assert_no_trace_of_the_password(project):
    logs = project.prefect("/logs/filter", {"sort": "TIMESTAMP_DESC"})
    assert logs and PASSWORD not in json.dumps([logs, project.prefect("/flow_runs/filter", {})])
    root = Home.current().root
    files = [root / "mlflow.db", *root.glob(f"artifacts/{project.name}/**/*"), *root.glob("cache/mirrors/**/*")]
    assert not [file for file in files if file.is_file() and PASSWORD.encode() in file.read_bytes()]


def test_a_download_is_retried_logs_in_and_is_repeated_only_once_it_changes(project, monkeypatch):
    file, answered = saved(project.folder, planted(), "site/day one.csv"), []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if not answered or self.headers["Authorization"] != f"Bearer {PASSWORD}":
                return self.send_error(401 if answered else 503)
            return super().do_GET()

        def log_request(self, code="-", size="-"):
            answered.append(int(code))

    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=file.parent)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        project.write_recipe(data={"train": f"http://127.0.0.1:{server.server_port}/day%20one.csv"})
        with pytest.raises(trainshed.InputError, match=r"answers 401.*set TRAINSHED_AUTH_127_0_0_1"):
            project.retrain()
        monkeypatch.setenv("TRAINSHED_AUTH_127_0_0_1", f"Bearer {PASSWORD}")
        assert [project.retrain().outcome for _ in range(2)] == ["promoted", "skipped"]
        saved(project.folder, pd.concat([planted(), planted(day=1)]), "site/day one.csv")
        os.utime(file, (0, file.stat().st_mtime + 5))
        assert project.params(project.retrain("retrain.replay=0"))["rows.train"] == "1800"
        server.shutdown()
    assert answered == [503, 401, 200, 304, 200]
    assert_no_trace_of_the_password(project)


@pytest.mark.slow
def test_retraining_from_postgresql_fetches_only_new_rows_and_misses_no_tie(project, monkeypatch, caplog):
    first, second = (planted(day=day).assign(at=lambda rows: pd.to_datetime(rows["at"], utc=True)) for day in (0, 1))
    second.loc[:99, "at"] = first["at"].max()
    second = pd.concat([first[-1:], second])  # the same row again is another row
    with postgres() as server:
        source = SqlSource(
            sql="SELECT *, size::numeric AS exact FROM sales WHERE shop LIKE 's%'",
            database=server.url,
            incremental="at",
        )
        project.write_recipe(data={"train": source.model_dump()})
        engine = sqlalchemy.create_engine(server.url.replace("://shed", f"+psycopg://shed:{PASSWORD}"))
        first.to_sql("sales", engine, index=False)
        monkeypatch.setenv("PGPASSWORD", "wrong")
        with pytest.raises(trainshed.InputError, match="password authentication failed"):
            project.retrain()
        monkeypatch.setenv("PGPASSWORD", PASSWORD)
        assert [project.retrain().outcome for _ in range(2)] == ["promoted", "skipped"]
        second.to_sql("sales", engine, index=False, if_exists="append")
        engine.dispose()
        server.stop()
        with pytest.raises(Outage):
            fetch([source], os.environ)
        (restart := threading.Timer(0.5, server.start)).start()
        assert project.params(project.retrain("retrain.replay=0"))["start"] == "from version 1"
        restart.join()
    assert [line.split()[1] for line in caplog.messages if line.startswith("Fetched")] == ["3,000", "0", "3,001"]
    assert sorted(copy_of(source)["size"].astype(float)) == sorted([*first["size"], *second["size"]])
    assert_no_trace_of_the_password(project)


@pytest.mark.slow
def test_retraining_from_s3_fetches_only_new_objects_with_a_blocks_credentials(project, caplog):
    with minio(project.folder) as variables:
        client = boto3.client(
            "s3", **{name.lower().replace("aws_endpoint", "endpoint"): value for name, value in variables.items()}
        )
        client.create_bucket(Bucket="shed")

        def put(key, day):
            client.put_object(Bucket="shed", Key=key, Body=planted(day=day).to_csv(index=False).encode())

        for key in ("sales/0.csv", "sales/deeper/9.csv", "sales/9.txt"):
            put(key, 0)
        project.write_recipe(data={"train": "s3://shed/sales/*.csv", "credentials": project.name})
        with pytest.raises(trainshed.InputError, match="no Secret block"):
            project.retrain()
        saving = f"from prefect.blocks.system import Secret; Secret(value={variables!r}).save({project.name!r})"
        subprocess.run([sys.executable], input=saving, text=True, check=True)
        assert [project.retrain().outcome for _ in range(2)] == ["promoted", "skipped"]
        put("sales/1.csv", 1)
        assert project.params(project.retrain("retrain.replay=0"))["rows.train"] == "1800"
        put("sales/1.csv", 2)
        client.delete_object(Bucket="shed", Key="sales/0.csv")
        fetch(["s3://shed/sales/*.csv"], variables)
        assert [file.read_text() for file in expand("s3://shed/sales/*.csv")] == [planted(day=2).to_csv(index=False)]
        fetch(["s3://shed/sales"], variables)
        assert len(expand("s3://shed/sales")) == 3
        with pytest.raises(trainshed.InputError, match="answers SignatureDoesNotMatch"):
            fetch(["s3://shed/sales"], variables | {"AWS_SECRET_ACCESS_KEY": "wrong"})
    assert [line[8:14] for line in caplog.messages if line.startswith("Fetched")][:3] == ["1 of 1", "0 of 1", "1 of 2"]
    assert_no_trace_of_the_password(project)
