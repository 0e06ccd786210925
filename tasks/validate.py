"""Reload the export, hold its answers to the trainer's, and put it before the gate."""

from pathlib import Path

from trainshed.tasks.job import Job
from trainshed.tasks.judgement import Judgement
from trainshed.tasks.row_evidence import judge_by_row
from trainshed.tasks.stage import stage
from trainshed.tasks.text_evidence import judge_by_sentence
from trainshed.tracking.exported import ExportedModel
from trainshed.training.checkpoints import Position
from trainshed.training.metrics import choose_metric


@stage
def validate(job: Job, folder: Path, position: Position) -> Judgement:
    model = ExportedModel(folder)
    metric = choose_metric(model.features.goal, job.recipe.metric)
    if model.features.has_events:
        from trainshed.tasks.user_evidence import judge_by_user  # loads torch

        return judge_by_user(job, model, metric)  # new events change it even without an update
    judgement = (judge_by_sentence if model.features.translates else judge_by_row)(job, model, metric)
    if job.is_warm and position.best_updates == 0:
        verdict = judgement.verdict
        verdict.passed = False
        verdict.reason = "no update beat the champion on the validation rows; the new rows train again in the next run"
    return judgement
