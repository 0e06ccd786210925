"""Writing a learner as a model, for the export, a snapshot or the test of a checkpoint."""

import tempfile
from pathlib import Path

from trainshed.exported import DATA_FOLDER, Origin
from trainshed.home import Home
from trainshed.runs.fits import Fit
from trainshed.runs.job import Job
from trainshed.runtime.storage import PARTIAL
from trainshed.tracking.packaging import save_model
from trainshed.training.checkpoints import Position
from trainshed.training.learner import PipelineLearner


class Trained:
    """The end of training, with the learner if it is in this process, which spares the export building it again."""

    def __init__(self, fit: Fit, position: Position, learner: PipelineLearner | None = None, refit: str = "") -> None:
        """`fit` is the one to export, `position` the judged model's, and `refit` what the report says of that."""
        self.fit, self.position, self._learner, self.refit = fit, position, learner, refit

    def take_learner(self) -> PipelineLearner | None:
        """Only once, since Prefect keeps a task's result, and the later stages need the memory."""
        learner, self._learner = self._learner, None
        return learner


def write_model(job: Job, fit: Fit, learner: PipelineLearner, checkpoint: str, its_skill: float, folder: Path) -> None:
    champion = job.champion
    rebuilt_at = champion.origin.rebuilt_at if job.is_warm and champion else Home.current().now()
    with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=folder.parent) as scratch:
        contents = Path(scratch) / Path(DATA_FOLDER).name
        contents.mkdir()
        learner.export(contents)
        Origin(recipe=job.recipe, checkpoint=checkpoint, rebuilt_at=rebuilt_at, skill=its_skill).write(contents)
        fit.selection.lineage().write(contents)
        save_model(contents, job.recipe.model.as_exported(contents), folder)
