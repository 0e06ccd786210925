"""Whether a flow on another machine still lives, by the heartbeats that Prefect has from it."""

import logging
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from prefect import get_client
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.runtime import flow_run as this_run
from prefect.states import Crashed

from trainshed.home import HEARTBEAT_SECONDS
from trainshed.runs.reports.prefect_links import announce
from trainshed.runtime.errors import Outage
from trainshed.tracking.elsewhere import close_runs_of_flow

log = logging.getLogger(__name__)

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
