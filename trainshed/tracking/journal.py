"""Metrics and checkpoints go to disk first and to MLflow in the background, so an outage loses nothing."""

import json
import logging
import math
import threading
import time
from collections.abc import Iterable
from contextvars import copy_context
from pathlib import Path
from typing import Self

from mlflow.entities import Metric
from mlflow.store.artifact.artifact_repo import ArtifactRepository

from trainshed.home import Home
from trainshed.runtime.errors import Outage, TakenOver
from trainshed.tracking.client import artifacts_at, mlflow_client, upload
from trainshed.tracking.gauges import Gauges
from trainshed.tracking.runs import Run, require_ours
from trainshed.training.checkpoints import Checkpoints, Position

log = logging.getLogger(__name__)

CHECKPOINTS = "checkpoints"
_SECONDS_PER_DELIVERY = 5


class Journal:
    """Each (name, step) is written once, with its time. MLflow ignores an exact repeat of one."""

    def __init__(self, run: Run, folder: Path) -> None:
        self._run = run
        self._path = folder / "metrics.jsonl"
        self._lock = threading.Lock()
        self._path.touch()
        written = self._path.read_bytes()
        whole = written[: written.rfind(b"\n") + 1]  # a kill can tear the last line
        with self._path.open("r+b") as stream:
            stream.truncate(len(whole))
        self._entries = [Metric(*json.loads(line)) for line in whole.splitlines()]
        self._known = {(entry.key, entry.step) for entry in self._entries}
        self._delivered = 0

    def record(self, metrics: dict[str, float], step: int) -> None:
        """An undefined figure is left out: MLflow's charts would show it as zero."""
        now = int(time.time() * 1000)
        self._add(Metric(name, value, now, step) for name, value in metrics.items() if math.isfinite(value))

    def _add(self, entries: Iterable[Metric]) -> None:
        with self._lock, self._path.open("a") as stream:
            for entry in entries:
                if (entry.key, entry.step) not in self._known:
                    stream.write(json.dumps([entry.key, entry.value, entry.timestamp, entry.step]) + "\n")
                    stream.flush()
                    self._known.add((entry.key, entry.step))
                    self._entries.append(entry)

    def recall(self) -> None:
        """Take in what another machine has delivered."""
        with mlflow_client() as client:
            for name in client.get_run(self._run.id).data.metrics:
                self._add(client.get_metric_history(self._run.id, name))

    def count(self, name: str) -> int:
        with self._lock:
            return sum(known == name for known, _ in self._known)

    def deliver(self) -> None:
        if waiting := self._entries[self._delivered :]:
            with mlflow_client() as client:
                client.log_batch(self._run.id, metrics=waiting)
            self._delivered += len(waiting)


class Uploader:
    """While training runs, delivers the journal, mirrors the checkpoints and samples the machine."""

    def __init__(self, run: Run, journal: Journal, checkpoints: Checkpoints) -> None:
        self._run = run
        self._journal = journal
        self._checkpoints = checkpoints
        self._gauges = Gauges(checkpoints.folder.parent)
        self._loss: TakenOver | None = None
        self._mirrored: set[Path] = set()  # after a resume none: any may be half uploaded
        self._settled: list[Path] = []  # when MLflow had just these
        self._samples = journal.count("system/cpu_utilization_percentage")
        self._stop = threading.Event()
        self._thread = threading.Thread(target=copy_context().run, args=[self._work], daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, fault: type[BaseException] | None, *_: object) -> None:
        self._stop.set()
        self._thread.join(timeout=5 if fault else None)
        if fault is None:
            self._sample()
            self._deliver()

    def report(self, metrics: dict[str, float], step: int) -> None:
        if self._loss:
            raise self._loss
        self._journal.record(metrics, step)

    def _work(self) -> None:
        is_failing = False
        while not self._stop.wait(_SECONDS_PER_DELIVERY):
            try:
                self._sample()
                self._deliver()
                is_failing = False
            except FileNotFoundError:
                pass  # a checkpoint was pruned while on its way
            except TakenOver as loss:
                self._loss = loss
            except Exception as error:  # the last delivery raises whatever is still wrong then
                if not is_failing:
                    cause = error if isinstance(error, Outage) else f"Logging to MLflow failed ({error})"
                    log.warning("%s; training goes on, and its metrics will follow", cause)
                is_failing = True

    def _sample(self) -> None:
        self._journal.record({f"system/{name}": value for name, value in self._gauges.read().items()}, self._samples)
        self._samples += 1

    def _deliver(self) -> None:
        root = self._checkpoints.folder
        local = self._checkpoints.all() or [found for stage in self._checkpoints.stages() for found in stage.all()]
        if not Home.current().uses_own_mlflow():
            require_ours(self._run)
        self._journal.deliver()  # first, so that no checkpoint there is ahead of its metrics
        if local == self._settled:
            return
        with mlflow_client():
            for checkpoint in (checkpoint for checkpoint in local if checkpoint not in self._mirrored):
                # The position goes last: a checkpoint that has one is whole.
                files = sorted(checkpoint.iterdir(), key=lambda file: file.name == Position.FILE)
                upload(files, root, self._run.artifact_uri, CHECKPOINTS)
                self._mirrored.add(checkpoint)
            store, kept = artifacts_at(self._run.artifact_uri), {*local, *(checkpoint.parent for checkpoint in local)}
            for path in stored_checkpoints(store):
                if root / Path(path).relative_to(CHECKPOINTS) not in kept:
                    store.delete_artifacts(path)
        self._mirrored, self._settled = set(local), local


def stored_checkpoints(store: ArtifactRepository, folder: str = CHECKPOINTS) -> list[str]:
    """Their paths, and those of earlier stages, each of which comes after what it holds."""
    paths = [entry.path for entry in store.list_artifacts(folder)]
    stages = [path for path in paths if not Path(path).name.startswith("step-")]
    return [inner for stage in stages for inner in stored_checkpoints(store, stage)] + paths


def log_metrics(run: Run, metrics: dict[str, float]) -> None:
    """For a run that is never resumed."""
    now = int(time.time() * 1000)
    with mlflow_client() as client:
        client.log_batch(
            run.id, [Metric(name, value, now, 0) for name, value in metrics.items() if math.isfinite(value)]
        )
