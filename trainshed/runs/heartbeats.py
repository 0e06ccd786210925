"""Whether a flow on another machine still lives, by the heartbeats that Prefect has from it."""

import logging
from datetime import UTC, datetime, timedelta

from prefect import get_client
from prefect.client.schemas.objects import FlowRun
from prefect.runtime import flow_run as this_run

from trainshed.home import HEARTBEAT_SECONDS

log = logging.getLogger(__name__)

SILENCE = timedelta(seconds=4 * HEARTBEAT_SECONDS)


def is_alive(run: FlowRun) -> bool:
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
