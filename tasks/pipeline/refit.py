"""Learn the rows that were held out, and check the result against the model that they judge."""

import logging

import numpy as np

from trainshed.cluster.nodes import Nodes
from trainshed.cluster.workers import ReportReader, fit_with_workers
from trainshed.evaluation.comparison import compare
from trainshed.evaluation.metrics import choose_metric
from trainshed.runs.exporting import Trained
from trainshed.runs.fits import Calibration, Fit
from trainshed.runs.fitting import refit_job
from trainshed.runs.job import Job
from trainshed.runs.stage import stage
from trainshed.runtime.errors import Diverged
from trainshed.tracking.client import mlflow_client, upload
from trainshed.tracking.journal import CHECKPOINTS, Journal
from trainshed.tracking.runs import Run
from trainshed.training.checkpoints import Position

log = logging.getLogger(__name__)

_CHECKED_ROWS = 10_000
_CONFIDENCE = 0.95


@stage
def refit(job: Job, run: Run, nodes: Nodes, judged: Trained) -> Trained:
    if not job.refit or (job.is_warm and judged.position.best_updates == 0):  # which the gate rejects
        return judged
    judged.take_learner()  # for its memory
    fit, journal, learner = job.refitted(), Journal(run, job.folder), None
    rows = len(fit.data.rows("train"))
    how = f"from scratch on all {rows:,} rows" if job.refit.is_whole else f"in one pass over {rows:,} held-out rows"
    log.info("Refitting %s", how)
    try:
        if job.recipe.train.all_workers > 1:
            fit_with_workers(job, fit, None, ReportReader(job, journal.record), nodes)
        else:
            learner = refit_job(job, journal.record)
        objection = _objection(job, fit)
    except Diverged:
        objection = "diverged"
    if objection:
        log.warning(note := f"The refit {objection}, so this version is the judged model")
        return Trained(job.judged, judged.position, refit=note)
    if job.recipe.family.continues_on(job.data):  # the next warm start needs the optimizer's state
        with mlflow_client():
            files = sorted(fit.checkpoints.final().iterdir(), key=lambda file: file.name == Position.FILE)
            upload(files, job.checkpoints.folder, run.artifact_uri, CHECKPOINTS)
    return Trained(fit, judged.position, learner, f"The figures are the judged model's, which was then refitted {how}")


def _objection(job: Job, fit: Fit) -> str | None:
    """These rows cannot speak for a model that has learnt them, but they can speak against it."""
    target, test = Calibration.read(job.folder).target, job.data.rows("test")
    if not np.isfinite(fit.test_scores()).all():
        return "diverged"
    metric, rows = choose_metric(target.objective, job.recipe.metric), slice(None, None, -(-len(test) // _CHECKED_ROWS))
    ours, theirs = (metric.of_rows(target, found.test_scores()[rows], test.labels[rows]) for found in (fit, job.judged))
    found = compare(
        metric.of_statistics, ours, theirs, test.labels[rows], test.weights[rows].astype(np.float64), _CONFIDENCE
    )
    if found.is_clearly_worse(job.recipe.gate.margin):
        return f"was clearly worse on the test rows ({metric.name} {found.ours:.4f} against {found.theirs:.4f})"
    return None
