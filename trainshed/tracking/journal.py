"""Metrics and checkpoints go to disk first and to MLflow in the background, so an outage loses nothing."""

import json
import logging
import math
import sys
import threading
import time
from contextvars import copy_context
from pathlib import Path
from typing import Self

import psutil
from mlflow.entities import Metric

from trainshed.errors import Outage
from trainshed.tracking.client import artifacts_at, mlflow_client, upload
from trainshed.tracking.runs import Run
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

    def record(self, figures: dict[str, float], step: int) -> None:
        """An undefined figure is left out: MLflow's charts would show it as zero."""
        now = int(time.time() * 1000)
        with self._lock, self._path.open("a") as stream:
            for name, value in figures.items():
                if math.isfinite(value) and (name, step) not in self._known:
                    stream.write(json.dumps([name, value, now, step]) + "\n")
                    stream.flush()
                    self._known.add((name, step))
                    self._entries.append(Metric(name, value, now, step))

    def count(self, name: str) -> int:
        with self._lock:
            return sum(known == name for known, _ in self._known)

    def deliver(self) -> None:
        if waiting := self._entries[self._delivered :]:
            with mlflow_client() as client:
                client.log_batch(self._run.id, metrics=waiting)
            self._delivered += len(waiting)


class Courier:
    """While training runs, delivers the journal, mirrors the checkpoints and samples the machine."""

    def __init__(self, run: Run, journal: Journal, checkpoints: Checkpoints) -> None:
        self._run = run
        self._journal = journal
        self._checkpoints = checkpoints
        self._mirrored: set[str] = set()  # after a resume none: any may be half uploaded
        self._samples = journal.count("system/cpu_utilization_percentage")
        self._stop = threading.Event()
        self._thread = threading.Thread(target=copy_context().run, args=[self._work], daemon=True)

    def __enter__(self) -> Self:
        psutil.cpu_percent()  # starts the first interval
        self._thread.start()
        return self

    def __exit__(self, fault: type[BaseException] | None, *_: object) -> None:
        self._stop.set()
        self._thread.join(timeout=5 if fault else None)
        if fault is None:
            self._sample()
            self._deliver()

    def _work(self) -> None:
        is_failing = False
        while not self._stop.wait(_SECONDS_PER_DELIVERY):
            try:
                self._sample()
                self._deliver()
                is_failing = False
            except FileNotFoundError:
                pass  # a checkpoint was pruned while on its way
            except Exception as error:  # the last delivery raises whatever is still wrong then
                if not is_failing:
                    cause = error if isinstance(error, Outage) else f"Logging to MLflow failed ({error})"
                    log.warning("%s; training goes on, and its metrics will follow", cause)
                is_failing = True

    def _sample(self) -> None:
        memory = psutil.virtual_memory()
        figures = {
            "cpu_utilization_percentage": psutil.cpu_percent(),
            "system_memory_usage_megabytes": memory.used / 1e6,
            "process_memory_megabytes": psutil.Process().memory_info().rss / 1e6,
            "disk_available_megabytes": psutil.disk_usage(str(self._checkpoints.folder.parent)).free / 1e6,
        }
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            figures["gpu_memory_usage_megabytes"] = torch.cuda.memory_reserved() / 1e6
        self._journal.record({f"system/{name}": value for name, value in figures.items()}, self._samples)
        self._samples += 1

    def _deliver(self) -> None:
        self._journal.deliver()
        local = self._checkpoints.all()
        if (names := {checkpoint.name for checkpoint in local}) <= self._mirrored:
            return
        with mlflow_client():
            store = artifacts_at(self._run.artifact_uri)
            for checkpoint in local:
                if checkpoint.name not in self._mirrored:
                    # The position goes last: a checkpoint that has one is whole.
                    files = sorted(checkpoint.iterdir(), key=lambda file: file.name == Position.FILE)
                    upload(files, checkpoint.parent, self._run.artifact_uri, CHECKPOINTS)
            for entry in store.list_artifacts(CHECKPOINTS):
                if Path(entry.path).name not in names:
                    store.delete_artifacts(entry.path)
        self._mirrored = names
