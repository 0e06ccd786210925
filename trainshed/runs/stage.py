"""What all tasks share. Each is safe to run again, so an outage only makes it wait."""

import logging
from collections.abc import Callable
from typing import Any

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State

from trainshed.runtime.errors import Outage

log = logging.getLogger(__name__)


# Prefect repeats the last delay; together about an hour.
_DELAYS = [1.0, 2.0, 4.0, 8.0, 10.0]
_RETRIES = 360


def _is_outage(_task: Any, task_run: Any, state: State[Any]) -> bool:
    error = state.result(raise_on_failure=False)
    if isinstance(error, Outage) and task_run.run_count % 30 == 1:
        log.warning("%s; waiting for it", error)
    return isinstance(error, Outage)


def stage[**Arguments, Value](function: Callable[Arguments, Value]) -> Task[Arguments, Value]:
    """Outputs are cached on disk under keys of their own: Prefect's see neither file contents nor our code."""
    return task(
        name=function.__name__.replace("_", " "),
        task_run_name=function.__name__.replace("_", " "),
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=_RETRIES,
        retry_delay_seconds=_DELAYS,
        retry_condition_fn=_is_outage,
    )(function)
