"""Each flow run holds a lock while it lives, beside a note by which a later run can close it if it dies."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import ClassVar, Literal
from uuid import UUID

from filelock import BaseFileLock, FileLock
from prefect.context import FlowRunContext
from prefect.logging.handlers import APILogHandler

from trainshed.home import Home, is_held
from trainshed.runs.reports.prefect_links import announce
from trainshed.runtime.machine import machine_name
from trainshed.runtime.storage import Document
from trainshed.tracking.runs import close_abandoned_run

log = logging.getLogger(__name__)


class RunLock(Document):
    FILE: ClassVar[str] = "ticket.json"
    name: str
    flow_run_id: UUID
    run_count: int
    pid: int
    machine: str | None = None
    home: str | None = None
    is_deployed: bool
    job: str | None = None  # set while an MLflow run may be open
    ending: Literal["COMPLETED", "FAILED", "CRASHED"] | None = None
    ended_at: float = 0

    @property
    def folder(self) -> Path:
        return Home.current().root / "tickets" / f"{self.flow_run_id}-{self.run_count}"

    @property
    def lock(self) -> BaseFileLock:
        return FileLock(self.folder / "alive.lock")

    @property
    def is_alive(self) -> bool:
        return is_held(self.lock)

    @property
    def is_here(self) -> bool:
        return self.machine in (None, machine_name())

    @property
    def is_the_originals(self) -> bool:
        """It came with a copy of the home, and on a team's Prefect its flow may well be alive."""
        home = Home.current()
        is_teams = bool(os.environ.get("PREFECT_API_URL")) and not home.addresses().serves_prefect
        return is_teams and self.home not in (None, home.id)

    def save(self) -> None:
        self.write(self.folder)

    def close_mlflow_run(self) -> None:
        if self.job:
            close_abandoned_run(self.name, self.job, "FAILED" if self.ending == "FAILED" else "KILLED")
            self.job = None


def run_locks() -> list[RunLock]:
    found = []
    for file in (Home.current().root / "tickets").glob(f"[!.]*/{RunLock.FILE}"):
        with suppress(FileNotFoundError):
            found.append(RunLock.read(file.parent))
    return found


@contextmanager
def logging_to_prefect() -> Iterator[None]:
    """Prefect's UI shows only its own loggers by default."""
    logger, handler = logging.getLogger("trainshed"), APILogHandler()
    handler.addFilter(lambda record: FlowRunContext.get() is not None)
    logger.setLevel(logger.level or logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def holding_run_lock(name: str) -> Iterator[RunLock]:
    home, context = Home.current(), FlowRunContext.get()
    assert context and context.flow_run
    run = context.flow_run
    home.create()
    run_lock = RunLock(
        name=name,
        flow_run_id=run.id,
        run_count=run.run_count,
        pid=os.getpid(),
        machine=machine_name(),
        home=home.id,
        is_deployed=bool(run.deployment_id),
    )
    with logging_to_prefect(), run_lock.lock:
        run_lock.save()
        try:
            yield run_lock
            run_lock.ending, run_lock.job = "COMPLETED", None
        except Exception as error:
            run_lock.ending = "FAILED"
            announce("run.failed", run_lock.name, f"A run of {run_lock.name} failed: {error}")
            raise
        except BaseException:  # cancelled or terminated
            run_lock.ending = "CRASHED"
            raise
        finally:
            with suppress(Exception):  # whatever fails here, the ticket gets done later
                run_lock.close_mlflow_run()
            with suppress(OSError):
                run_lock.ended_at = time.time()
                run_lock.save()
