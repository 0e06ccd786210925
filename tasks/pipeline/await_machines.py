"""With a team's servers: waiting for a run that another machine has under way."""

import logging
import time
from uuid import UUID

from prefect import get_client
from prefect.exceptions import ObjectNotFound

from trainshed.runs.dead_runs import close_if_silent
from trainshed.runs.stage import stage
from trainshed.tracking.elsewhere import unfinished_elsewhere

log = logging.getLogger(__name__)
_SECONDS_PER_POLL = 5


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
