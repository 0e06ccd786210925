"""Runs take turns, and the living close the dead, in Prefect and MLflow.

A run is dead when its lock is free, when it has no lock long after it should have, or when its heartbeats have stopped.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

import httpx
from prefect import get_client
from prefect.client.schemas.objects import FlowRun, State, StateType
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run as this_run

from trainshed.home import Home, is_held
from trainshed.runs.heartbeats import SILENCE, is_alive
from trainshed.runs.locks import RunLock, run_locks
from trainshed.runs.reports.prefect_links import announce
from trainshed.runtime.errors import Outage
from trainshed.runtime.storage import remove
from trainshed.tracking.elsewhere import close_runs_of_flow

log = logging.getLogger(__name__)
# After its last line, a flow needs a moment to report its own final state.
_GRACE_SECONDS = 20
_STARTING_TIME = timedelta(seconds=90)


@contextmanager
def taking_turn(name: str, run_lock: RunLock) -> Iterator[None]:
    home = Home.current()
    run_lock.name = name
    run_lock.save()
    home.jobs(name).mkdir(parents=True, exist_ok=True)
    if is_held(lock := home.lock(f"run-{name}")):
        log.info("Waiting for the run of %s that is under way", name)
    with lock:
        close_dead_runs()
        yield


def close_dead_runs() -> None:
    """Make Prefect and MLflow show how each run without a process ended."""
    with Home.current().lock("tickets"):
        everyone = run_locks()
        dead = [run_lock for run_lock in everyone if not run_lock.is_alive]
        resumed = {run_lock.job for run_lock in everyone if run_lock not in dead}
        for run_lock in dead:
            with suppress(Outage, httpx.HTTPError):  # the ticket stays for the next round
                if run_lock.job not in resumed:
                    run_lock.close_mlflow_run()
                if run_lock.is_the_originals or _close_flow_run(run_lock):
                    remove(run_lock.folder)


def _close_flow_run(run_lock: RunLock) -> bool:
    """Returns whether Prefect now has the truth."""
    with get_client(sync_client=True) as client:
        try:
            run = client.read_flow_run(run_lock.flow_run_id)
        except ObjectNotFound:
            return True
        is_same_try = run.run_count == run_lock.run_count
        if is_same_try and run.state_type in (StateType.RUNNING, StateType.CANCELLING):
            if time.time() - run_lock.ended_at < _GRACE_SECONDS:
                return False
            is_cancelled = run.state_type == StateType.CANCELLING and run_lock.ending in (None, "CRASHED")
            ending = StateType.CANCELLED if is_cancelled else StateType(run_lock.ending or "CRASHED")
            _force_state(run, ending, "Its process ended without telling Prefect.")
    if run_lock.ending is None:
        announce("run.failed", run_lock.name, f"A run of {run_lock.name} was killed; the next run resumes it")
    return True


def _force_state(run: FlowRun, ending: StateType, message: str) -> None:
    with get_client(sync_client=True) as client:
        client.set_flow_run_state(run.id, State(type=ending, message=message), force=True)


def close_if_gone(run: FlowRun, has_heard_since: datetime) -> None:
    """For a run that Prefect takes to be under way, and whose lock nobody here holds."""
    assert run.state
    now = datetime.now(UTC)
    # On a team's server, a running flow without a lock here may be another machine's.
    is_ours = Home.current().addresses().serves_prefect or run.state.is_pending()
    if is_ours and now - run.state.timestamp > _STARTING_TIME:
        # With a lock, `close_dead_runs` knows better how it ended.
        if not any((known.flow_run_id, known.run_count) == (run.id, run.run_count) for known in run_locks()):
            _force_state(run, StateType.CRASHED, "Its process is gone.")
    elif now - has_heard_since > SILENCE and not run.state.is_pending():
        close_if_silent(run, str(run.work_queue_name).partition(".")[0])


def close_if_silent(run: FlowRun, name: str) -> bool:
    """In both servers. Returns whether the run is over."""
    if is_alive(run):
        return False
    with suppress(Outage):  # the next run closes it
        close_runs_of_flow(name, str(run.id))
    if run.state_type in (StateType.RUNNING, StateType.CANCELLING) and str(run.id) != this_run.id:
        _force_state(run, StateType.CRASHED, "Its machine has gone silent.")
        announce("run.failed", name, f"A run of {name} has lost its machine; the next run resumes it")
    return True
