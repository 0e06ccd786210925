"""Write the best weights as a model that takes raw rows."""

from pathlib import Path

from trainshed.evaluation.comparison import skill
from trainshed.runs.exporting import Trained, write_model
from trainshed.runs.job import Job
from trainshed.runs.stage import stage
from trainshed.runtime.storage import publishing
from trainshed.training.checkpoints import read_state


@stage
def export(job: Job, trained: Trained) -> Path:
    learner, checkpoint = trained.take_learner(), job.checkpoints.best(trained.position)
    if job.model_folder.exists():
        return job.model_folder
    if learner is None:
        learner = job.lone_learner()
        learner.restore(read_state(checkpoint))
    its_skill = skill(learner.target, job.test_scores(), job.data.rows("test").labels)
    with publishing(job.model_folder) as draft:
        write_model(job, learner, checkpoint.name, its_skill, draft)
    return job.model_folder
