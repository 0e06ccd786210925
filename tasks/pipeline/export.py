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
    learner, fit = trained.take_learner(), trained.fit
    if job.model_folder.exists():
        return job.model_folder
    checkpoint = fit.checkpoints.final()
    if learner is None:
        learner = job.lone_learner(fit.data)
        learner.restore(read_state(checkpoint))
    its_skill = skill(learner.target, job.judged.test_scores(), job.data.rows("test").labels)
    with publishing(job.model_folder) as draft:
        write_model(job, fit, learner, checkpoint.relative_to(job.checkpoints.folder).as_posix(), its_skill, draft)
    return job.model_folder
