"""Reload the export, hold its answers to the trainer's, and put it before the gate."""

from pathlib import Path

from trainshed.evaluation.metrics import choose_metric
from trainshed.exported import ExportedModel
from trainshed.kinds.table.evaluation import judge_by_row
from trainshed.kinds.text.evaluation import judge_by_sentence
from trainshed.runs.job import Job
from trainshed.runtime.columns.names import ColumnNames
from trainshed.runtime.errors import listing
from trainshed.tasks.judgement import Judgement
from trainshed.tasks.stage import stage
from trainshed.training.checkpoints import Position


@stage
def validate(job: Job, folder: Path, position: Position) -> Judgement:
    model = ExportedModel(folder)
    metric = choose_metric(model.features.goal, job.recipe.metric)
    if model.features.has_events:
        from trainshed.kinds.events.evaluation import judge_by_user  # loads torch

        return judge_by_user(job, model, metric)  # new events change it even without an update
    judgement = (judge_by_sentence if model.features.translates else judge_by_row)(job, model, metric)
    if job.is_warm and position.best_updates == 0:
        verdict = judgement.verdict
        verdict.passed = False
        verdict.reason = "no update beat the champion on the validation rows; the new rows train again in the next run"
    if objection := _giveaway(job, model) or _turned_classes(job, model):
        judgement.verdict.passed, judgement.verdict.reason = False, objection
    return judgement


def _giveaway(job: Job, model: ExportedModel) -> str | None:
    """No test can tell such a column from a good one: only a person knows when it is filled in."""
    champion = job.intake.champion
    accepted = [name for names in job.recipe.data.declared_roles.values() for name in names]
    columns = ColumnNames(model.features.notation)
    known = {columns.find(name) for name in accepted + (champion.features.columns if champion else [])}
    if not (doubted := [name for name in job.data.contents.giveaways if name not in known]):
        return None
    role = next(role for role, names in model.features.roles.items() if doubted[0] in names)
    return (
        f"{listing(map(repr, doubted))} alone gives away the label; list it under data.ignore, "
        f"or under data.{role.replace('date', 'dates')} if it is known at prediction time"
    )


def _turned_classes(job: Job, model: ExportedModel) -> str | None:
    ours, theirs = model.features.target, job.intake.champion and job.intake.champion.features.target
    if not (theirs and ours.poses_same_question(theirs)) or ours.has_same_positive(theirs):
        return None
    return (
        f"its probability is that of {ours.classes[1]!r}, and the champion's that of {theirs.classes[1]!r}; "
        "once its callers are ready, promote this version by hand with `trainshed promote`"
    )
