"""What a further node does for a run: parse the files that no other has taken, and run its workers."""

import logging
import time
from contextlib import suppress

from trainshed.cluster.nodes import SECONDS_PER_POLL, Call, call_folder, presence
from trainshed.cluster.parsing import parse_unclaimed
from trainshed.runs import fitting
from trainshed.runs.locks import RunLock, run_locks
from trainshed.training.distributed.launch import launched

log = logging.getLogger(__name__)


def _call_of(run_lock: RunLock) -> Call | None:
    with suppress(FileNotFoundError):
        return Call.read(call_folder(run_lock)) if run_lock.is_alive else None
    return None


def find_leader(name: str, flow_run_id: str | None = None) -> RunLock | None:
    """The run of that recipe which is calling for nodes."""
    runs = (
        run_lock
        for run_lock in run_locks()
        if run_lock.name == name and flow_run_id in (None, str(run_lock.flow_run_id))
    )
    return next(filter(_call_of, runs), None)


def wait_for_leader(name: str) -> RunLock:
    log.info("Waiting for a run of %s with train.nodes", name)
    while not (leader := find_leader(name)):
        time.sleep(SECONDS_PER_POLL)
    return leader


def work_as_node(leader: RunLock, node: str) -> None:
    """Until the run has trained, or is gone."""
    with presence(call_folder(leader), node):
        if call := _call_of(leader):
            log.info("Parsed %d files here", parse_unclaimed(call.listing, call_folder(leader)))
        while call := _call_of(leader):
            if call.launch and node in call.members:
                log.info("Launching this node's workers")
                with launched(fitting.__name__, call.launch, call.listing.recipe.train):
                    while (later := _call_of(leader)) and later.launch == call.launch:
                        time.sleep(SECONDS_PER_POLL)
            time.sleep(SECONDS_PER_POLL)
