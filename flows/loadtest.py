"""The steps of a load test."""

import tempfile
import uuid
from pathlib import Path

from trainshed.loadgen.settings import LoadSettings
from trainshed.result import LoadResult
from trainshed.runs.locks import attending
from trainshed.scoring import require_registered
from trainshed.tasks.loadtest import find_model, log_load_test, run_loadgen


def run_load_test(model: str, settings: LoadSettings) -> LoadResult:
    with attending(Path(model).name) as ticket, tempfile.TemporaryDirectory() as scratch:
        if ticket.is_deployed:
            require_registered(model)
        folder = find_model(model)
        measurement = run_loadgen(folder, settings, Path(scratch))
        return log_load_test(model, folder, settings, measurement, Path(scratch), uuid.uuid4().hex)
