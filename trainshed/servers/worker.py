"""The worker: `worker.py [QUEUE…]`. Before each poll it clears what would block or repeat a run."""

import asyncio
import logging
import os
import sys
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any
from uuid import UUID

import psutil
from prefect.client.schemas import filters
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.client.schemas.responses import WorkerFlowRunResponse
from prefect.states import Cancelled
from prefect.workers.process import ProcessWorker

from trainshed.runs.dead_runs import close_dead_runs, close_if_gone
from trainshed.runs.heartbeats import SILENCE
from trainshed.runs.locks import run_locks
from trainshed.runtime.parallel import when_parent_ends
from trainshed.servers.deployments import POOL

log = logging.getLogger(__name__)


class Worker(ProcessWorker):
    @classmethod
    def __dispatch_key__(cls) -> str:
        return POOL  # leaves Prefect's own process worker in its registry

    def __init__(self) -> None:
        super().__init__(POOL, work_queues=sys.argv[1:], prefetch_seconds=0.001)
        self._taken: dict[UUID, str] = {}  # the runs here, each with the one whose node it is
        self._in_touch_since = self._polled_at = datetime.now(UTC)

    async def run(self, flow_run: FlowRun, *arguments: Any, **options: Any) -> Any:
        self._taken[flow_run.id] = _leader_of(flow_run)
        try:
            return await super().run(flow_run, *arguments, **options)
        finally:
            del self._taken[flow_run.id]

    async def _get_scheduled_flow_runs(self) -> list[WorkerFlowRunResponse]:
        """A machine is one node of a run, and leaves the others to other workers."""
        due = await super()._get_scheduled_flow_runs()
        starting = [
            await self.client.read_flow_run(submitting_flow_run_id)
            for submitting_flow_run_id in list(self._submitting_flow_run_ids)
        ]
        here = [str(run_lock.flow_run_id) for run_lock in run_locks() if run_lock.is_here and run_lock.is_alive]
        taken = {*self._taken.values(), *map(_leader_of, starting), *here}
        return [
            response
            for leader, response in {_leader_of(response.flow_run): response for response in due}.items()
            if leader not in taken
        ]

    async def get_and_submit_flow_runs(self) -> list[FlowRun]:
        try:
            await asyncio.to_thread(close_dead_runs)
        except OSError:  # a full disk must not stop the polling
            log.exception("Could not close dead runs")
        await self._drop_missed_runs()
        if datetime.now(UTC) - self._polled_at > SILENCE / 4:  # while Prefect was down, it heard no heartbeats
            self._in_touch_since = datetime.now(UTC)
        self._polled_at = datetime.now(UTC)
        await self._close_orphans()
        return await super().get_and_submit_flow_runs()

    async def _runs(self, *states: StateType, **conditions: Any) -> list[FlowRun]:
        state = filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=list(states)))
        runs = await self.client.read_flow_runs(
            work_pool_filter=filters.WorkPoolFilter(name=filters.WorkPoolFilterName(any_=[POOL])),
            flow_run_filter=filters.FlowRunFilter(state=state, **conditions),
        )
        return [run for run in runs if not sys.argv[1:] or run.work_queue_name in sys.argv[1:]]

    async def _drop_missed_runs(self) -> None:
        """Of a schedule's overdue runs, the newest does the work of all."""
        overdue = filters.FlowRunFilterNextScheduledStartTime.model_validate({"before_": datetime.now(UTC)})
        while True:
            runs = await self._runs(StateType.SCHEDULED, next_scheduled_start_time=overdue)
            runs = [run for run in runs if run.auto_scheduled and not run.run_count]
            runs.sort(key=lambda run: str(run.expected_start_time))
            newest = {run.deployment_id: run for run in runs}
            if not (missed := [run for run in runs if run is not newest[run.deployment_id]]):
                return
            for run in missed:
                message = "A later run of the schedule does its work."
                await self.client.set_flow_run_state(run.id, Cancelled(name="Superseded", message=message), force=True)

    async def _close_orphans(self) -> None:
        """Runs whose worker died: one that never started holds its queue, and a cancelled one never hears of it."""
        alive = {run_lock.flow_run_id: run_lock for run_lock in run_locks() if run_lock.is_alive}
        children = {child.pid for child in psutil.Process().children(recursive=True)}
        for run in await self._runs(StateType.PENDING, StateType.RUNNING, StateType.CANCELLING):
            assert run.state
            if run_lock := alive.get(run.id):
                if run.state.is_cancelling() and run_lock.is_here and run_lock.pid not in children:
                    await asyncio.to_thread(_end, [psutil.Process(run_lock.pid)])
                    await self.client.set_flow_run_state(run.id, Cancelled(), force=True)
            else:
                await asyncio.to_thread(close_if_gone, run, self._in_touch_since)


def _leader_of(run: FlowRun) -> str:
    return str(run.parameters.get("leader") or run.id)


def _end(flows: list[psutil.Process]) -> None:
    for flow in set(flows):
        with suppress(psutil.NoSuchProcess):
            flow.terminate()
    for flow in psutil.wait_procs(flows, timeout=15)[1]:
        flow.kill()


def _stop() -> None:
    """Interrupt the running flows, which close their runs; the next run resumes from the checkpoint."""
    flows = psutil.Process().children()
    for run_lock in run_locks():
        if run_lock.is_deployed and run_lock.is_here and run_lock.is_alive:
            flows.append(psutil.Process(run_lock.pid))
    _end(flows)
    with suppress(Exception):
        close_dead_runs()
    os._exit(0)


if __name__ == "__main__":
    when_parent_ends(_stop)
    asyncio.run(Worker().start(printer=partial(print, flush=True)))
