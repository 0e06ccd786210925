"""A user's folder: a recipe, its files, and the commands run on them."""

import json
import os
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager

import httpx
import yaml
from mlflow import MlflowClient

import trainshed
from tests.support import SMALL, example_for, saved
from trainshed.home import Home

WARM = {"replay": 0}  # a `retrain` section by which even a small table continues from its champion
COMMAND = [sys.executable, "-m", "trainshed"]
# A new client would load every certificate for each poll.
HTTP = httpx.Client(limits=httpx.Limits(max_keepalive_connections=0))


def until(condition, seconds=90, is_fleeting=False):
    """`is_fleeting` is for a moment in mid-run, which a long pause would miss."""
    started = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - started
        assert waited < seconds, f"still not so after {seconds} s"
        pause = min(0.05 + waited / 10, 0.5)  # asking takes the cores from what is waited for
        time.sleep(0.01 if is_fleeting else pause)
    return value


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.name = f"m{uuid.uuid4().hex[:8]}"
        self.recipe = folder / "recipe.yaml"
        self.write_recipe()

    def write_recipe(self, family="linear", data=None, **sections):
        self.family = family
        recipe = {
            "name": self.name,
            "data": {
                "train": "data/*.csv",
                "label": "y",
                "time": "at",
                **example_for(family, rows=1)[1],
                **(data or {}),
            },
            "model": {"family": family, **SMALL.get(family, {})},
            "train": {"epochs": 4},
            "retrain": {"quiet_period": "0 seconds"},
            # Generated days differ by chance alone, and hold out few rows.
            "gate": {"margin": 0.05},
        }
        for key, section in sections.items():
            recipe[key] = {**recipe.get(key, {}), **section}
        self.recipe.write_text(yaml.safe_dump(recipe))

    def add_day(self, day, rows=None, **options):
        return saved(
            self.folder,
            example_for(self.family, day=day, **options)[0] if rows is None else rows,
            f"data/day-{day:02}.csv",
        )

    def train(self, *overrides):
        return trainshed.train(self.recipe, overrides)

    def retrain(self, *overrides):
        return trainshed.retrain(self.recipe, overrides)

    def status(self):
        return trainshed.status(self.name)

    def command(self, *arguments):
        return subprocess.run([*COMMAND, *map(str, arguments)], cwd=self.folder, capture_output=True, text=True)

    def outcome_of(self, *arguments):
        done = self.command(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    @contextmanager
    def started(self, *arguments):
        with (self.folder / f"{arguments[0]}.log").open("ab") as log:
            process = subprocess.Popen([*COMMAND, *map(str, arguments)], cwd=self.folder, stdout=log, stderr=log)
        try:
            yield process
        finally:
            process.terminate()
            process.wait(60)

    @property
    def mlflow(self):
        Home.current().export_mlflow_login()
        uri = Home.current().tracking_uri()
        return MlflowClient(uri, uri)

    def runs(self):
        """MLflow's, oldest first."""
        experiment = self.mlflow.get_experiment_by_name(self.name)
        return self.mlflow.search_runs([experiment.experiment_id], order_by=["start_time ASC"]) if experiment else []

    def params(self, result):
        return self.mlflow.get_run(result.run_id).data.params

    def curve(self, run_id, name):
        return sorted((point.step, point.value) for point in self.mlflow.get_metric_history(run_id, name))

    def artifacts(self, run_id, folder=None):
        return sorted(entry.path for entry in self.mlflow.list_artifacts(run_id, folder))

    def checkpoints(self, stage=""):
        """Those of the run that is under way."""
        return sorted(Home.current().jobs(self.name).glob(f"*/checkpoints/{stage}/step-*"))

    def wait_for_update(self, update, seconds=90):
        until(lambda: any(int(path.name[5:]) > update for path in self.checkpoints()), seconds, is_fleeting=True)

    def prefect(self, path, body=None):
        url = os.environ.get("PREFECT_API_URL") or f"{Home.current().addresses().prefect}/api"
        login = os.environ.get("PREFECT_API_AUTH_STRING") or os.environ.get("TRAINSHED_LOGIN")
        response = HTTP.request(
            "GET" if body is None else "POST", url + path, json=body, auth=login and tuple(login.split(":")), timeout=60
        )
        return response.raise_for_status().json()

    def events(self):
        query = {"event": {"prefix": ["trainshed."]}, "resource": {"id": [f"trainshed.model.{self.name}"]}}
        return [event["event"] for event in self.prefect("/events/filter", {"filter": query})["events"]]
