"""Register the model and act on the verdict."""

from trainshed.evaluation.metrics import defined
from trainshed.home import Home
from trainshed.result import Result
from trainshed.runs.controls import promote_unless_held
from trainshed.runs.job import Job
from trainshed.runs.reports.prefect_links import announce
from trainshed.tasks.judgement import Judgement
from trainshed.tasks.stage import stage
from trainshed.tracking.registry.versions import note_verdict, read_standing, register
from trainshed.tracking.runs import Run
from trainshed.training.checkpoints import Position


@stage
def promote(job: Job, run: Run, position: Position, judgement: Judgement) -> Result:
    name, verdict = job.recipe.name, judgement.verdict
    job.version = version = register(name, job.model_folder, run.id, run.experiment_id, position.best_updates or 0)
    job.save()
    is_promoted, reason = verdict.passed, verdict.reason
    with Home.current().lock(f"alias-{name}"):
        standing = read_standing(name)
        if is_promoted and standing.champion != version:
            if not standing.hold and standing.champion != job.intake.listing.standing.champion:
                is_promoted, reason = False, "no verdict: the champion changed during the run; run it again"
            elif hold := promote_unless_held(standing, version, reason):
                is_promoted = False
                reason = f"it passed the gate, but {hold}; `trainshed promote {name} {version}` lifts the hold"
    result = Result(
        outcome="promoted" if is_promoted else "rejected",
        reason=reason,
        run_id=run.id,
        model_uri=f"models:/{name}/{version}",
        version=version,
        metrics=defined(position.best_metrics, "valid") | defined(judgement.test_metrics, "test"),
        run_url=run.url,
    )
    note_verdict(name, version, result.outcome, reason)
    announce(
        f"model.{result.outcome}",
        name,
        f"{name} version {version} was {result.outcome}: {reason}",
        version=version,
        url=run.url,
    )
    return result
