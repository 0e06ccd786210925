"""A run's further machines. All share the home, where the run posts a call and each node holds a lock."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import ClassVar
from uuid import UUID

import httpx
from filelock import FileLock
from prefect import get_client
from prefect.client.schemas.objects import State, StateType

from trainshed.home import is_held
from trainshed.runs.listing import Listing
from trainshed.runs.locks import RunLock
from trainshed.runtime.errors import InputError
from trainshed.runtime.storage import Document, remove

log = logging.getLogger(__name__)

SECONDS_PER_POLL = 0.2
_SECONDS_PER_REQUEST = 2
_MOST_LOSSES = 3  # for each node


class Call(Document):
    FILE: ClassVar[str] = "call.json"

    listing: Listing
    launch: Path | None = None
    members: list[str] = []  # the nodes that take part in it


def call_folder(run_lock: RunLock) -> Path:
    return run_lock.folder / "call"


def presence(folder: Path, node: str) -> FileLock:
    return FileLock(folder / "present" / node)


class Nodes:
    """As the flow sees them, which is itself the first. With one node, all of this does nothing."""

    def __init__(self, listing: Listing, run_lock: RunLock) -> None:
        self._run_lock, self._call, self.folder = run_lock, Call(listing=listing), call_folder(run_lock)
        self.wanted = listing.recipe.train.nodes - 1
        self._flow_runs: set[UUID] = set()

    def call(self) -> None:
        if self.wanted:
            self._call.write(self.folder)
            self._start_joins()

    def _start_joins(self) -> int:
        """Have a `join` flow run under way for each node. Returns how many had ended."""
        if not self._run_lock.is_deployed:
            return 0
        with get_client(sync_client=True) as client:
            ended = [run for run in map(client.read_flow_run, self._flow_runs) if run.state and run.state.is_final()]
            if any(run.state_type == StateType.COMPLETED for run in ended):
                raise InputError("train.nodes: a node does not see this run; give all the same TRAINSHED_HOME")
            self._flow_runs -= {run.id for run in ended}
            while len(self._flow_runs) < self.wanted:
                deployment = client.read_deployment_by_name(f"join/{self._run_lock.name}")
                parameters = {"leader": str(self._run_lock.flow_run_id)}
                self._flow_runs.add(client.create_flow_run_from_deployment(deployment.id, parameters=parameters).id)
        return len(ended)

    def _present(self) -> list[str]:
        return sorted(file.name for file in self.folder.glob("present/*") if is_held(presence(self.folder, file.name)))

    def _gather(self) -> list[str]:
        timeout = self._call.listing.recipe.train.worker_timeout.total_seconds()
        started, asked_at, losses, known = time.monotonic(), 0.0, 0, -1
        how = "a further worker" if self._run_lock.is_deployed else f"`trainshed join {self._run_lock.name}`"
        while len(present := self._present()) < self.wanted:
            if known != (known := len(present)):
                log.info("%d of %d nodes are here; each other one takes %s", known + 1, self.wanted + 1, how)
            if time.monotonic() - asked_at > _SECONDS_PER_REQUEST:
                with suppress(httpx.HTTPError):
                    asked_at, losses = time.monotonic(), losses + self._start_joins()
            if time.monotonic() - started > timeout or losses > _MOST_LOSSES * self.wanted:
                raise TimeoutError(f"train.nodes: only {known + 1} of {self.wanted + 1} came; each other takes {how}")
            time.sleep(SECONDS_PER_POLL)
        return present[: self.wanted]

    @contextmanager
    def launching(self, launch: Path) -> Iterator[None]:
        self._post(launch, self._gather())
        try:
            yield
        finally:
            self._post(None, [])

    def _post(self, launch: Path | None, members: list[str]) -> None:
        if self.wanted:
            self._call.launch, self._call.members = launch, members
            self._call.write(self.folder)

    def are_all_there(self) -> bool:
        return all(is_held(presence(self.folder, node)) for node in self._call.members)

    def dismiss(self) -> None:
        remove(self.folder)
        while self._flow_runs:
            flow_run = self._flow_runs.pop()
            with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
                if client.read_flow_run(flow_run).state_type == StateType.SCHEDULED:
                    state: State[None] = State(type=StateType.CANCELLED, message="Its run needs no more nodes.")
                    client.set_flow_run_state(flow_run, state, force=True)


@contextmanager
def calling_nodes(listing: Listing, run_lock: RunLock) -> Iterator[Nodes]:
    nodes = Nodes(listing, run_lock)
    try:
        nodes.call()
        yield nodes
    finally:
        nodes.dismiss()
