"""Register the model and act on the verdict."""

from trainshed.evaluation.gate import Judgement
from trainshed.evaluation.metrics import defined
from trainshed.home import Home
from trainshed.result import Result
from trainshed.runs.controls import promote_unless_held
from trainshed.runs.job import Job
from trainshed.runs.reports.prefect_links import announce
from trainshed.runs.stage import stage
from trainshed.tracking.registry.versions import note_verdict, read_registered, register
from trainshed.tracking.runs import Run
from trainshed.training.checkpoints import Position


@stage
def promote(job: Job, run: Run, position: Position, judgement: Judgement) -> Result:
    name, verdict = job.recipe.name, judgement.verdict
    job.version = version = register(name, job.model_folder, run.id, run.experiment_id, position.best_updates or 0)
    job.save()
    is_promoted, reason = verdict.passed, verdict.reason
    with Home.current().lock(f"alias-{name}"):
        registered = read_registered(name)
        if is_promoted and registered.champion != version:
            if not registered.hold and registered.champion != job.champion_version:
                is_promoted, reason = False, "no verdict: the champion changed during the run; run it again"
            elif hold := promote_unless_held(registered, version, reason):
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
