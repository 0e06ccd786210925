"""Write the best weights as a model that takes raw rows."""

import tempfile
import time
from pathlib import Path

from trainshed.storage import publishing
from trainshed.tasks.job import Job
from trainshed.tasks.stage import stage
from trainshed.tracking.exported import DATA_FOLDER, Origin
from trainshed.tracking.packaging import save_model
from trainshed.training.checkpoints import Position, read_state
from trainshed.training.comparison import skill

_EXAMPLE_ROWS = 3


@stage
def export(job: Job, position: Position) -> Path:
    if job.model_folder.exists():
        return job.model_folder
    recipe, data, champion = job.recipe, job.data, job.intake.champion
    checkpoint = job.checkpoints.best(position)
    learner = recipe.model.learner(data, recipe.train)
    learner.restore(read_state(checkpoint))
    origin = Origin(
        recipe=recipe,
        checkpoint=checkpoint.name,
        rebuilt_at=champion.origin.rebuilt_at if job.is_warm and champion else time.time(),
        skill=skill(job.test_scores(), data.rows("test").labels),
    )
    part, rows = data.raw_test_rows(job.selection, _EXAMPLE_ROWS)[1][0]
    with tempfile.TemporaryDirectory(dir=job.folder) as scratch, publishing(job.model_folder) as draft:
        contents = Path(scratch) / Path(DATA_FOLDER).name
        contents.mkdir()
        learner.export(contents)
        origin.write(contents)
        job.selection.lineage().write(contents)
        save_model(contents, recipe.model, part.table(rows), draft)
    return job.model_folder
