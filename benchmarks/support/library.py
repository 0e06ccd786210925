"""The library's stages without Prefect or MLflow, and a rate measured over a window of time."""

import time
from collections.abc import Callable
from itertools import count
from pathlib import Path

from trainshed.data.ingest import ingest_all
from trainshed.data.prepare.prepared import Prepared
from trainshed.data.settings import DataSettings
from trainshed.kinds.registry import kind_of


def prepared(settings: DataSettings, cache: Path) -> Prepared:
    return kind_of(settings).preparation.prepare(
        kind_of(settings).preparation.select(ingest_all(settings, cache / "ingested"), settings, None, time.time(), 0),
        settings,
        cache,
    )


def calls_per_second(call: Callable[[], object], seconds: float) -> float:
    """The last result is converted to a float if there is one, which waits for a device."""
    started, calls, result = time.perf_counter(), 0, None
    while time.perf_counter() - started < seconds:
        result, calls = call(), calls + 1
    if result is not None:
        float(result)
    return calls / (time.perf_counter() - started)


def stepper(learner) -> Callable[[], object]:
    updates = count()

    def step() -> object:
        update = next(updates)
        return learner.step(learner.batch(0, *divmod(update, learner.steps_per_epoch)), update)

    return step
