"""Whether a flow on another machine still lives, by the heartbeats that Prefect has from it."""

import logging
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run as this_run
from prefect.states import Crashed

from trainshed.errors import Outage
from trainshed.home import HEARTBEAT_SECONDS
from trainshed.tasks.stage import announce, stage
from trainshed.tracking.elsewhere import close_runs_of_flow, unfinished_elsewhere

log = logging.getLogger(__name__)

_SECONDS_PER_POLL = 5
SILENCE = timedelta(seconds=4 * HEARTBEAT_SECONDS)


def _is_alive(run: FlowRun) -> bool:
    if not run.state or not (run.state.is_running() or run.state.is_cancelling()) or str(run.id) == this_run.id:
        return False  # the last is a Retry, whose earlier try is over
    if run.state.timestamp > (since := datetime.now(UTC) - SILENCE):
        return True
    wanted = {
        "occurred": {"since": since.isoformat(), "until": (since + timedelta(days=1)).isoformat()},
        "event": {"name": ["prefect.flow-run.heartbeat"]},
        "resource": {"id": [f"prefect.flow-run.{run.id}"]},
    }
    with get_client(sync_client=True) as client:
        return bool(client.request("POST", "/events/filter", json={"filter": wanted, "limit": 1}).json()["events"])


def close_if_silent(run: FlowRun, name: str) -> bool:
    """In both servers. Returns whether the run is over."""
    if _is_alive(run):
        return False
    with suppress(Outage):  # the next run closes it
        close_runs_of_flow(name, str(run.id))
    if run.state_type in (StateType.RUNNING, StateType.CANCELLING) and str(run.id) != this_run.id:
        with get_client(sync_client=True) as client:
            client.set_flow_run_state(run.id, Crashed(message="Its machine has gone silent."), force=True)
        announce("run.failed", name, f"A run of {name} has lost its machine; the next run resumes it")
    return True


@stage
def await_other_machines(name: str) -> bool:
    """Returns whether there was a run to wait for. One whose machine is gone gets closed."""
    awaited = set()
    while others := [other for other in unfinished_elsewhere(name) if other.status == "RUNNING"]:
        with get_client(sync_client=True) as client:
            try:
                flow_run = client.read_flow_run(UUID(others[0].flow_run_id))
            except ObjectNotFound:  # of another Prefect server, which alone could tell
                break
        if close_if_silent(flow_run, name):
            continue
        if flow_run.id not in awaited:
            log.info("Waiting for %s, which is under way on another machine", flow_run.name)
        awaited.add(flow_run.id)
        time.sleep(_SECONDS_PER_POLL)
    return bool(awaited)
