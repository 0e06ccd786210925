"""The steps of a load test."""

import tempfile
import uuid
from pathlib import Path

from trainshed.loadgen.settings import LoadSettings
from trainshed.result import LoadResult
from trainshed.tasks.attendance import attending
from trainshed.tasks.loadtest import find_model, log_load_test, run_loadgen


def run_load_test(model: str, settings: LoadSettings) -> LoadResult:
    with attending(Path(model).name), tempfile.TemporaryDirectory() as scratch:
        folder = find_model(model)
        measurement = run_loadgen(folder, settings, Path(scratch))
        return log_load_test(model, folder, settings, measurement, Path(scratch), uuid.uuid4().hex)
