import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import pairwise
from pathlib import Path

import httpx
import psutil
import pytest

import trainshed
from tests.project import until
from tests.servers.site import free_port
from trainshed.home import Home

pytestmark = pytest.mark.slow


def test_earlier_runs_show_up_other_origins_are_refused_and_it_stops_cleanly(site):
    earlier = site.outcome_of("train", site.recipe)
    with site.up() as addresses:
        run = httpx.get(f"{addresses.mlflow}/api/2.0/mlflow/runs/get", params={"run_id": earlier["run_id"]}).json()[
            "run"
        ]
        flow_run = next(tag["value"] for tag in run["data"]["tags"] if tag["key"] == "prefect.flow_run_id")
        tasks = site.prefect("/task_runs/filter", {"flow_runs": {"id": {"any_": [flow_run]}}})
        assert {task["name"] for task in tasks if task["state_type"] == "COMPLETED"} >= {"ingest", "train", "tidy"}

        trigger = f"{addresses.prefect}/api/deployments/{site.deployment('train')['id']}/create_flow_run"
        for url in (trigger, f"{addresses.mlflow}/api/2.0/mlflow/experiments/search"):
            for headers in ({"Origin": "http://localhost:1"}, {"Origin": "null"}, {"Host": "rebound.example"}):
                assert httpx.post(url, json={}, headers=headers).status_code == 403
        assert not site.flow_runs()
        assert "already running" in site.command("up").stderr
        processes = [psutil.Process(site.supervisor.pid), *psutil.Process(site.supervisor.pid).children(recursive=True)]
        listening = {
            link.laddr.ip for process in processes for link in process.net_connections() if link.status == "LISTEN"
        }
        assert listening == {"127.0.0.1"}
    assert site.supervisor.returncode == 0
    assert not any(process.is_running() for process in processes)


def test_a_schedule_fires_skips_retrains_and_catches_up_once(site):
    site.write_recipe(schedule={"every": "10 seconds"})
    with site.up():
        until(lambda: site.flow_runs("Promoted") and site.flow_runs("Skipped"), 150)
        site.add_day(1)
        until(lambda: len(site.flow_runs("Promoted")) == 2)
        until(lambda: not site.flow_runs("Running", "Pending", "Submitting"))
    stopped = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime())
    time.sleep(30)  # three slots
    with site.up():
        restarted = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime())

        def missed(*names):
            return [run for run in site.flow_runs(*names) if stopped < run["expected_start_time"] < restarted]

        until(lambda: missed("Superseded") and not missed("Scheduled", "Late", "Running", "Pending", "Submitting"))
        # If a new slot has come due by the time that the worker starts, that one is the catch-up.
        assert len(missed("Skipped")) <= 1 and len(missed("Superseded")) >= 2
        until(lambda: [run for run in site.flow_runs("Skipped") if run["expected_start_time"] > stopped])
        assert len(site.deployment("retrain")["schedules"]) == 1
        assert [version.version for version in site.status().versions] == [2, 1]
    site.write_recipe()
    with site.up():
        assert not site.deployment("retrain")["schedules"]


def test_runs_of_one_recipe_take_turns_and_rollback_works_from_the_ui(site):
    with site.up():
        pressed = [
            site.press_run("retrain"),
            site.press_run("retrain"),
            site.press_run("train", overrides=["train.seed=1"]),
        ]
        by_hand = site.outcome_of("retrain", site.recipe)["outcome"]
        outcomes = [by_hand, *(site.ending(run).lower() for run in pressed)]
        runs = site.runs()
        assert len(runs) == 4 - outcomes.count("skipped") >= 2
        assert all(before.info.end_time <= after.info.start_time for before, after in pairwise(runs))
        assert len(site.status().history) == outcomes.count("promoted")

        site.add_day(1)
        before = site.status().champion
        assert site.ending(site.press_run("retrain")) == "Promoted"
        assert site.ending(site.press_run("rollback", reason="from the UI")) == "Completed"
        assert (site.status().champion, bool(site.status().hold)) == (before, True)
        assert site.ending(site.press_run("backtest", periods=2)) == "Completed"
        assert site.status().champion == before and "live_logloss" in site.runs()[-1].data.metrics
        assert site.ending(site.press_run("promote")) == "Completed"
        assert site.status().hold is None
        assert site.ending(site.press_run("train", overrides=["train.epoch=1"])) == "Failed"


def test_the_docs_notification_reaches_a_webhook(site):
    received = []

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(self.rfile.read(int(self.headers["content-length"])).decode())
            self.send_response(200)
            self.end_headers()

    script = (Path(__file__).parents[2] / "docs/operations.md").read_text().split("```python")[1].split("```")[0]
    with HTTPServer(("127.0.0.1", 0), Webhook) as webhook, site.up() as addresses:
        threading.Thread(target=webhook.serve_forever, daemon=True).start()
        urls = {"PREFECT_API_URL": f"{addresses.prefect}/api", "WEBHOOK_URL": f"http://127.0.0.1:{webhook.server_port}"}
        subprocess.run([sys.executable, "-c", script], env=os.environ | urls, check=True)
        site.outcome_of("train", site.recipe)
        try:
            until(lambda: any(f"{site.name} version 1 was promoted" in body for body in received), 45)
        finally:
            subprocess.run([sys.executable, "-c", DELETE_AUTOMATION], env=os.environ | urls, check=True)
            webhook.shutdown()


DELETE_AUTOMATION = "from prefect.automations import Automation; Automation.read(name='trainshed').delete()"


def files_with(secret, folder):
    return [path for path in folder.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]


def test_a_login_guards_both_servers_and_is_written_nowhere(site, monkeypatch):
    monkeypatch.setenv("TRAINSHED_LOGIN", "team:s3cr3t-w0rd")
    for name in ("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD"):
        monkeypatch.setenv(name, "")  # so that they are put back afterwards
    with site.up() as addresses:
        for url in (
            f"{addresses.prefect}/api/deployments/filter",
            f"{addresses.mlflow}/api/2.0/mlflow/experiments/search",
        ):
            statuses = [
                httpx.post(url, json={"max_results": 1} if "mlflow" in url else {}, auth=auth).status_code
                for auth in (None, ("team", "x"), ("team", "s3cr3t-w0rd"))
            ]
            assert statuses == [401, 401, 200]
        assert site.ending(site.press_run("train")) == "Promoted"
        with monkeypatch.context() as patch:
            patch.delenv("TRAINSHED_LOGIN")
            patch.delenv("MLFLOW_TRACKING_PASSWORD")
            assert "needs a login" in site.command("retrain", site.recipe).stderr
            assert "needs a login" in site.command("status").stderr
    assert not files_with("s3cr3t-w0rd", Home.current().root) + files_with("s3cr3t-w0rd", site.folder)


def test_with_a_teams_servers_it_only_deploys_and_works(site, monkeypatch, tmp_path_factory):
    port = free_port()
    with site.up() as team, site.team_mlflow(port):
        member = type(site)(tmp_path_factory.mktemp("member"))
        monkeypatch.setenv("TRAINSHED_HOME", str(member.folder / "home"))
        monkeypatch.setenv("PREFECT_API_URL", f"{team.prefect}/api")
        site.child("trainshed.servers.worker").suspend()  # the team's server has no worker of its own
        member.add_day(0)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:s3cr3t-w0rd@127.0.0.1:{port}")
        for name in ("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD"):
            monkeypatch.setenv(name, "")
        with member.up():
            assert len(psutil.Process(member.supervisor.pid).children()) == 1
            assert member.ending(member.press_run("retrain")) == "Promoted"
            member.add_day(1)
            assert (
                member.ending(member.press_run("retrain", overrides=["retention.versions=1", "retrain.replay=0"]))
                == "Promoted"
            )
            assert member.runs()[-1].data.params["start"] == "from version 1"
            assert member.command("predict", member.name, "data/day-00.csv").stdout.count("\n") == 3001
            logs = str(member.prefect("/logs/filter", {}))
        site.child("trainshed.servers.worker").resume()
    assert "s3cr3t" not in logs + os.environ["MLFLOW_TRACKING_URI"]
    assert not files_with("s3cr3t-w0rd", member.folder) + files_with("s3cr3t-w0rd", site.folder)
    assert not (member.folder / "home/mlflow.db").exists()


def test_scoring_runs_on_its_schedule_and_the_tester_and_tuner_from_their_forms(site):
    predict = {"input": "data", "output": "out/{time}.csv", "schedule": {"every": "10 seconds"}}
    site.write_recipe(predict=predict, tune={"space": {"model.l2": [0, 1]}, "trials": 2})
    site.add_day(0)
    site.train()
    with site.up():
        until(lambda: list(site.folder.glob("out/2*.csv")))
        site.prefect(f"/deployments/{site.deployment('score')['id']}/pause_deployment", {})
        folder = str(trainshed.load(site.name).folder)
        runs = [site.press_run("test"), site.press_run("test", models=[folder], data=str(site.folder / "data"))]
        assert [site.ending(run) for run in runs] == ["Completed", "Failed"]
        assert site.ending(site.press_run("score", overrides=[f"predict.model={folder}"])) == "Failed"
        assert site.ending(site.press_run("tune")) in ("Promoted", "Rejected")
