"""The steps of a further node."""

from trainshed.cluster.join import find_leader, work_as_node
from trainshed.runs.locks import holding_run_lock


def run_node(name: str, leaders_flow_run: str | None) -> bool:
    """Returns whether there was a run to join."""
    with holding_run_lock(name) as run_lock:
        if leader := find_leader(name, leaders_flow_run):
            work_as_node(leader, str(run_lock.flow_run_id))
        return bool(leader)
