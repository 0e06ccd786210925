"""The steps of a test of models or checkpoints."""

import tempfile
import uuid
from pathlib import Path

from trainshed.data.remote.mirrors import fetch
from trainshed.recipe.tester import TesterSettings
from trainshed.result import TestResult
from trainshed.runs.credentials import read_secrets
from trainshed.runs.locks import holding_run_lock
from trainshed.scoring import require_registered
from trainshed.tasks.tester import Session, checkpoints_of, compare, test_checkpoint, test_model


def run_test(settings: TesterSettings) -> TestResult:
    with holding_run_lock("test") as run_lock, tempfile.TemporaryDirectory(dir=run_lock.folder) as scratch:
        for reference in settings.models if run_lock.is_deployed else []:
            require_registered(reference)
        fetch([settings.data] if settings.data else [], read_secrets(None))
        session = Session(settings, Path(scratch), run_lock, uuid.uuid4().hex)
        try:
            for reference in settings.models:
                test_model(session, reference)
            for checkpoint in checkpoints_of(session) if settings.run else []:
                test_checkpoint(session, checkpoint)
        except Exception:
            if session.tested:  # what was done is kept
                compare(session, "FAILED")
            raise
        return compare(session, "FINISHED")
