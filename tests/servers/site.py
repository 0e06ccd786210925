"""Real servers, a worker, and what a person does with them."""

import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
import pytest

from tests.project import HTTP, Project, until
from trainshed.home import Home

FINAL = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")
PACED = f"{Path(__file__).parents[1]}/networks/paced.py:Paced"
LAST_UPDATE = 900
VALIDATIONS = list(range(75, LAST_UPDATE + 1, 75))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def answers(url):
    try:
        return HTTP.get(url).is_success
    except httpx.TransportError:
        return False


class Site(Project):
    """A project under `trainshed up`."""

    @contextmanager
    def up(self, *options):
        (self.folder / "up.log").write_text("")
        with self.started("up", "--prefect-port", 0, "--mlflow-port", 0, self.recipe, *options) as self.supervisor:
            until(lambda: "Ready" in (self.folder / "up.log").read_text() or self.supervisor.poll() is not None)
            assert self.supervisor.poll() is None, (self.folder / "up.log").read_text()
            yield Home.current().addresses()

    def child(self, word):
        (found,) = [child for child in psutil.Process(self.supervisor.pid).children() if word in child.cmdline()]
        return found

    def deployment(self, flow):
        return self.prefect(f"/deployments/name/{flow}/{self.name}")

    def press_run(self, flow, **parameters):
        return self.prefect(f"/deployments/{self.deployment(flow)['id']}/create_flow_run", {"parameters": parameters})[
            "id"
        ]

    def flow_runs(self, *names):
        query = {"deployments": {"name": {"any_": [self.name]}}, "sort": "EXPECTED_START_TIME_ASC"}
        return [run for run in self.prefect("/flow_runs/filter", query) if not names or run["state_name"] in names]

    def ending(self, flow_run, seconds=150):
        until(lambda: self.prefect(f"/flow_runs/{flow_run}")["state_type"] in FINAL, seconds)
        return self.prefect(f"/flow_runs/{flow_run}")["state_name"]

    def write_paced_recipe(self):
        """Its run crawls from the middle on, until `release_brake`."""
        (self.folder / "brake").touch()
        model = {"network": PACED, "options": {"brake": str(self.folder / "brake")}}
        train = {"epochs": 12, "early_stopping": {"patience": 12}, "checkpoint": {"every": "0.5 seconds"}}
        self.write_recipe("custom", model=model, train=train | {"refit": False})

    def release_brake(self):
        (self.folder / "brake").unlink()

    def start_paced_run(self):
        """Returns the flow run and its process, once it has a checkpoint from mid-run."""
        from trainshed.runs.locks import run_locks

        flow_run = self.press_run("train")
        self.wait_for_update(300, 150)
        return flow_run, next(
            psutil.Process(run_lock.pid) for run_lock in run_locks() if str(run_lock.flow_run_id) == flow_run
        )

    def assert_one_whole_run(self):
        (run,) = self.runs()
        assert run.info.status == "FINISHED"
        assert [step for step, _ in self.curve(run.info.run_id, "valid_logloss")] == VALIDATIONS
        losses = [step for step, _ in self.curve(run.info.run_id, "train_loss")]
        assert losses == sorted({*range(4, LAST_UPDATE + 1, 4), *VALIDATIONS})
        assert f"checkpoints/step-{LAST_UPDATE:09}" in self.artifacts(run.info.run_id, "checkpoints")
        assert [version.version for version in self.status().versions] == [1]

    @contextmanager
    def team_mlflow(self, port):
        store = self.folder / "team"
        store.mkdir(exist_ok=True)
        command = [sys.executable, "-m", "mlflow", "server", "--port", str(port), "--workers", "1"]
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
            patch.delenv("MLFLOW_TRACKING_URI", raising=False)
            server = subprocess.Popen([*command, "--backend-store-uri", f"sqlite:///{store}/team.db"], cwd=store)
        try:
            until(lambda: answers(f"http://127.0.0.1:{port}/health"))
            yield
        finally:
            for process in [*psutil.Process(server.pid).children(recursive=True), server]:
                process.kill()
            server.wait()
