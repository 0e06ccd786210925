"""Write the best weights as a model that takes raw rows."""

import tempfile
import time
from pathlib import Path

from trainshed.storage import PARTIAL, publishing
from trainshed.tasks.job import Job
from trainshed.tasks.stage import stage
from trainshed.tracking.exported import DATA_FOLDER, Origin
from trainshed.tracking.packaging import save_model
from trainshed.training.checkpoints import Position, read_state
from trainshed.training.comparison import skill
from trainshed.training.learner import PipelineLearner

# The learner that has just trained, by its job's token, which spares the export building it again.
at_hand: dict[str, PipelineLearner] = {}


@stage
def export(job: Job, position: Position) -> Path:
    learner, checkpoint = at_hand.pop(job.token, None), job.checkpoints.best(position)
    if job.model_folder.exists():
        return job.model_folder
    if learner is None:
        learner = job.lone_learner()
        learner.restore(read_state(checkpoint))
    with publishing(job.model_folder) as draft:
        write_model(job, learner, checkpoint.name, skill(job.test_scores(), job.data.rows("test").labels), draft)
    return job.model_folder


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
