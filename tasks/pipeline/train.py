"""Open the MLflow run, and train."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

from prefect.runtime import flow_run

from trainshed.cluster.nodes import Nodes
from trainshed.cluster.workers import ReportReader, fit_with_workers
from trainshed.kinds.registry import kind_of
from trainshed.runs.exporting import Trained
from trainshed.runs.fitting import fit_job
from trainshed.runs.job import Job
from trainshed.runs.locks import RunLock
from trainshed.runs.member_scores import member_record
from trainshed.runs.reports.run_record import begin
from trainshed.runs.snapshots import SNAPSHOTS_CHECKPOINT, open_snapshot
from trainshed.runs.stage import stage
from trainshed.tracking.client import mlflow_client, upload
from trainshed.tracking.downloads import fetch_run_artifacts
from trainshed.tracking.journal import CHECKPOINTS, Journal, Uploader
from trainshed.tracking.registry.versions import get_version
from trainshed.tracking.runs import JOB_KEY_TAG, TRAINING_TAG, Run, log_setup

log = logging.getLogger(__name__)


@stage
def start_run(job: Job, run_lock: RunLock) -> Run:
    tags = {TRAINING_TAG: "true", JOB_KEY_TAG: job.folder.name}
    run = begin(run_lock, job.token, job.listing.mode, str(flow_run.name), tags)
    features = job.data.encoder.features
    facts: dict[str, Any] = {
        "start": job.start,
        "task": kind_of(features).evaluation.goal(features).name,
        "roles": features.roles,
        "rows": {split: len(rows) for split, rows in job.data.contents.splits.items()},
        "vocabulary": job.data.vocabulary_size,
    }
    log_setup(run, job.recipe, facts, job.selection.sources)
    with mlflow_client():  # by this, its checkpoints can be tested, and resumed elsewhere
        upload([job.folder / Job.FILE], job.folder, run.artifact_uri)
    log.info("Training %s %s; MLflow run %s", job.recipe.model.family, job.start, run.url)
    return run


@stage
def train(job: Job, run: Run, nodes: Nodes) -> Trained:
    journal = Journal(run, job.folder)
    journal.record({f"champion_new_{name}": value for name, value in job.inputs.champion_on_new_rows.items()}, 0)
    parent = partial(_parent, job) if job.is_warm or job.recipe.train.start_from else None
    job.checkpoints.discard_drafts()
    if (champion := job.champion) and (data := job.data).contents.is_valid_later and not (job.is_warm or data.record):
        target = job.recipe.family.asking(data).encoder.features.target
        if record := member_record(champion, job.selection, target):
            record.write(job.folder)
    with Uploader(run, journal, job.checkpoints) as uploader:
        (news := ReportReader(job, uploader.report)).start_anew()
        if job.recipe.train.all_workers > 1:
            return Trained(job.judged, fit_with_workers(job, job.judged, parent() if parent else None, news, nodes))
        learner, position = fit_job(job, parent, uploader.report)
    return Trained(job.judged, position, learner)


def _parent(job: Job) -> Path:
    """The champion's best checkpoint has the optimizer's state as well as the exported weights."""
    if not job.is_warm:
        return job.recipe.foreign_start or open_snapshot(str(job.recipe.train.start_from)).folder / SNAPSHOTS_CHECKPOINT
    assert job.champion
    version = get_version(job.recipe.name, job.inputs.registered.require_champion())
    return fetch_run_artifacts(str(version.run_id), f"{CHECKPOINTS}/{job.champion.origin.checkpoint}")
