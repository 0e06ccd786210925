"""Write the best weights as a model that takes raw rows."""

from pathlib import Path

from trainshed.evaluation.comparison import skill
from trainshed.runs.exporting import write_model
from trainshed.runs.job import Job
from trainshed.runtime.storage import publishing
from trainshed.tasks.stage import stage
from trainshed.training.checkpoints import Position, read_state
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
