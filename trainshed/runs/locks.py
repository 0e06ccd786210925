"""Runs take turns, and each leaves a ticket by which a later one can close it if it dies."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import ClassVar, Literal
from uuid import UUID

import httpx
from filelock import BaseFileLock, FileLock
from prefect import get_client
from prefect.client.schemas.objects import State, StateType
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectNotFound
from prefect.logging.handlers import APILogHandler

from trainshed.home import Home, is_held
from trainshed.runs.reports.prefect_links import announce
from trainshed.runtime.errors import Outage
from trainshed.runtime.machine import machine_name
from trainshed.runtime.storage import Document, remove
from trainshed.tracking.runs import close_abandoned_run

log = logging.getLogger(__name__)

# After its last line, a flow needs a moment to report its own final state.
_GRACE_SECONDS = 20


class Ticket(Document):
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


def tickets() -> list[Ticket]:
    found = []
    for file in (Home.current().root / "tickets").glob(f"[!.]*/{Ticket.FILE}"):
        with suppress(FileNotFoundError):
            found.append(Ticket.read(file.parent))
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
def attending(name: str) -> Iterator[Ticket]:
    home, context = Home.current(), FlowRunContext.get()
    assert context and context.flow_run
    run = context.flow_run
    home.create()
    ticket = Ticket(
        name=name,
        flow_run_id=run.id,
        run_count=run.run_count,
        pid=os.getpid(),
        machine=machine_name(),
        home=home.id,
        is_deployed=bool(run.deployment_id),
    )
    with logging_to_prefect(), ticket.lock:
        ticket.save()
        try:
            yield ticket
            ticket.ending, ticket.job = "COMPLETED", None
        except Exception as error:
            ticket.ending = "FAILED"
            announce("run.failed", ticket.name, f"A run of {ticket.name} failed: {error}")
            raise
        except BaseException:  # cancelled or terminated
            ticket.ending = "CRASHED"
            raise
        finally:
            with suppress(Exception):  # whatever fails here, the ticket gets done later
                ticket.close_mlflow_run()
            with suppress(OSError):
                ticket.ended_at = time.time()
                ticket.save()


@contextmanager
def taking_turn(name: str, ticket: Ticket) -> Iterator[None]:
    home = Home.current()
    ticket.name = name
    ticket.save()
    home.jobs(name).mkdir(parents=True, exist_ok=True)
    if is_held(lock := home.lock(f"run-{name}")):
        log.info("Waiting for the run of %s that is under way", name)
    with lock:
        close_dead_runs()
        yield


def close_dead_runs() -> None:
    """Make Prefect and MLflow show how each run without a process ended."""
    with Home.current().lock("tickets"):
        everyone = tickets()
        dead = [ticket for ticket in everyone if not is_held(ticket.lock)]
        resumed = {ticket.job for ticket in everyone if ticket not in dead}
        for ticket in dead:
            with suppress(Outage, httpx.HTTPError):  # the ticket stays for the next round
                if ticket.job not in resumed:
                    ticket.close_mlflow_run()
                if ticket.is_the_originals or _close_flow_run(ticket):
                    remove(ticket.folder)


def _close_flow_run(ticket: Ticket) -> bool:
    """Returns whether Prefect now has the truth."""
    with get_client(sync_client=True) as client:
        try:
            run = client.read_flow_run(ticket.flow_run_id)
        except ObjectNotFound:
            return True
        is_same_try = run.run_count == ticket.run_count
        if is_same_try and run.state_type in (StateType.RUNNING, StateType.CANCELLING):
            if time.time() - ticket.ended_at < _GRACE_SECONDS:
                return False
            is_cancelled = run.state_type == StateType.CANCELLING and ticket.ending in (None, "CRASHED")
            ending = StateType.CANCELLED if is_cancelled else StateType(ticket.ending or "CRASHED")
            client.set_flow_run_state(
                run.id, State(type=ending, message="Its process ended without telling Prefect."), force=True
            )
    if ticket.ending is None:
        announce("run.failed", ticket.name, f"A run of {ticket.name} was killed; the next run resumes it")
    return True
