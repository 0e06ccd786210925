"""Writing a learner as a model, for the export, a snapshot or the test of a checkpoint."""

import tempfile
import time
from pathlib import Path

from trainshed.exported import DATA_FOLDER, Origin
from trainshed.runs.job import Job
from trainshed.runtime.storage import PARTIAL
from trainshed.tracking.packaging import save_model
from trainshed.training.learner import PipelineLearner


def write_model(job: Job, learner: PipelineLearner, checkpoint: str, its_skill: float, folder: Path) -> None:
    champion = job.intake.champion
    rebuilt_at = champion.origin.rebuilt_at if job.is_warm and champion else time.time()
    with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=folder.parent) as scratch:
        contents = Path(scratch) / Path(DATA_FOLDER).name
        contents.mkdir()
        learner.export(contents)
        Origin(recipe=job.recipe, checkpoint=checkpoint, rebuilt_at=rebuilt_at, skill=its_skill).write(contents)
        job.selection.lineage().write(contents)
        save_model(contents, job.recipe.model, folder)
