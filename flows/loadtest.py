"""The steps of a load test."""

import tempfile
import uuid
from pathlib import Path

from trainshed.loadgen.settings import LoadSettings
from trainshed.result import LoadResult
from trainshed.runs.locks import holding_run_lock
from trainshed.scoring import require_registered
from trainshed.tasks.loadtest import find_model, log_load_test, run_loadgen


def run_load_test(model: str, settings: LoadSettings) -> LoadResult:
    with holding_run_lock(Path(model).name) as run_lock, tempfile.TemporaryDirectory() as scratch:
        if run_lock.is_deployed:
            require_registered(model)
        folder = find_model(model)
        measurement = run_loadgen(folder, settings, Path(scratch))
        return log_load_test(model, folder, settings, measurement, Path(scratch), run_lock, uuid.uuid4().hex)
