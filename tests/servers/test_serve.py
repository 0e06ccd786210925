import threading
from contextlib import contextmanager

import httpx
import pytest

import trainshed
from tests.project import until
from tests.support import planted

pytestmark = pytest.mark.usefixtures("direct")


@contextmanager
def serving(project):
    with project.started("serve", project.name, "--port", 0):
        log = project.folder / "serve.log"
        until(lambda: "Ready" in log.read_text())
        with httpx.Client(base_url=log.read_text().split()[-1].removesuffix("/invocations"), timeout=60) as client:
            yield client


@pytest.mark.slow
def test_it_speaks_mlflows_protocol_and_follows_the_champion_without_dropping_a_request(project):
    def padded(rows):
        return rows.assign(shop=rows.shop.str.replace("s", "00"))

    project.add_day(0, padded(planted()))
    project.train()
    rows = padded(planted(3, day=5)).drop(columns="y").fillna({"tags": "t1"})
    records = rows.to_dict("records")
    with serving(project) as client:
        expected = trainshed.predict(project.name, rows)["probability"].tolist()
        for request in [
            {"json": {"dataframe_split": rows.to_dict("split")}},
            {"json": {"dataframe_records": records}},
            {"json": {"instances": records}},
            {"json": {"inputs": rows.to_dict("list")}},
            {"content": rows.to_csv(index=False), "headers": {"content-type": "text/csv"}},
        ]:
            answers = client.post("/invocations", **request).json()["predictions"]
            assert [answer["probability"] for answer in answers] == pytest.approx(expected)
        explained = client.post("/invocations", json={"instances": records, "params": {"explain": 2}}).json()
        assert explained["predictions"] == trainshed.predict(project.name, rows, explain=2).to_dict("records")
        as_json = {"content-type": "application/json"}
        for request, status, message in [
            ({"json": {"instances": [{**records[0], "size": "big"}]}}, 400, "row 1: column 'size' holds 'big'"),
            ({"json": {"instances": [{"size": 1}]}}, 400, "no column"),
            ({"json": {"instances": [{**records[0], "size": {"a": 1}}]}}, 400, "size"),
            ({"json": {"instances": [{**records[0], "size": 10**400}]}}, 200, "probability"),
            ({"json": {"dataframe_split": {"columns": ["a"], "data": [[1, 2]]}}}, 400, "one value for each"),
            ({"json": {"instances": records, "params": {"explain": "all"}}}, 400, "whole number"),
            ({"json": {"instances": records * 400, "params": {"explain": 1}}}, 400, "limited to 1,000 rows"),
            ({"json": [1]}, 400, "dataframe_split"),
            ({"content": "[" * 100_000, "headers": as_json}, 400, "not JSON"),
            ({"content": b" " * (33 << 20), "headers": as_json}, 413, "limit of 32 MiB"),
            ({"json": {"instances": [{f"c{at}": 1} for at in range(10_000)]}}, 400, "limit of 20,000,000 cells"),
            ({"content": "x"}, 415, "content type"),
            ({"json": {}, "headers": {"origin": "http://localhost:1"}}, 403, "other origins"),
        ]:
            response = client.post("/invocations", **request)
            assert (response.status_code, message in response.text) == (status, True), response.text

        seen, done = [], threading.Event()

        def keep_asking():
            while not done.wait(0.01):
                response = client.post("/invocations", json={"instances": records})
                seen.append((response.status_code, response.headers.get("x-model-version"), response.text))

        asking = threading.Thread(target=keep_asking)
        asking.start()
        try:
            trainshed.promote(project.name, project.train("train.seed=1").version)
            until(lambda: seen[-1][1] == "2")
            trainshed.rollback(project.name)
            until(lambda: seen[-1][1] == "1")
            assert asking.is_alive()
        finally:
            done.set()
            asking.join()
    assert sorted(answer[:2] for answer in set(seen)) == [(200, "1"), (200, "2")]
