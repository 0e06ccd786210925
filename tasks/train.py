"""Open the MLflow run, and train."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

from prefect.runtime import flow_run

from trainshed.cluster.nodes import Nodes
from trainshed.cluster.workers import NewsReader, fit_with_workers
from trainshed.runs.fitting import fit_job
from trainshed.runs.job import Job
from trainshed.runs.reports.prefect_links import prefect_tags
from trainshed.runs.snapshots import SNAPSHOTS_CHECKPOINT, open_snapshot
from trainshed.tasks.export import at_hand
from trainshed.tasks.stage import stage
from trainshed.tracking.client import mlflow_client, upload
from trainshed.tracking.downloads import fetch_run_artifacts
from trainshed.tracking.journal import CHECKPOINTS, Courier, Journal
from trainshed.tracking.registry.versions import get_version
from trainshed.tracking.runs import JOB_KEY_TAG, TRAINING_TAG, Run, log_setup, open_run
from trainshed.training.checkpoints import Position

log = logging.getLogger(__name__)


@stage
def start_run(job: Job) -> Run:
    run = open_run(
        job.recipe.name,
        job.token,
        str(flow_run.name),
        prefect_tags(job.intake.listing.mode) | {TRAINING_TAG: "true", JOB_KEY_TAG: job.folder.name},
    )
    features = job.data.encoder.features
    facts: dict[str, Any] = {
        "start": job.start,
        "task": features.goal,
        "roles": features.roles,
        "rows": {side: len(rows) for side, rows in job.data.contents.sides.items()},
        "vocabulary": job.data.vocabulary_size,
    }
    log_setup(run, job.recipe, facts, job.selection.sources)
    with mlflow_client():  # by this, its checkpoints can be tested, and resumed elsewhere
        upload([job.folder / Job.FILE], job.folder, run.artifact_uri)
    log.info("Training %s %s; MLflow run %s", job.recipe.model.family, job.start, run.url)
    return run


@stage
def train(job: Job, run: Run, nodes: Nodes) -> Position:
    journal = Journal(run, job.folder)
    journal.record({f"champion_new_{name}": value for name, value in job.intake.champion_on_new_rows.items()}, 0)
    parent = partial(_parent, job) if job.is_warm or job.recipe.train.start_from else None
    at_hand.clear()
    job.checkpoints.discard_drafts()
    with Courier(run, journal, job.checkpoints) as courier:
        (news := NewsReader(job, courier.report)).start_anew()
        if job.recipe.train.all_workers > 1:
            return fit_with_workers(job, parent() if parent else None, news, nodes)
        at_hand[job.token], position = fit_job(job, parent, courier.report)
    return position


def _parent(job: Job) -> Path:
    """The champion's best checkpoint has the optimizer's state as well as the exported weights."""
    if not job.is_warm:
        start = str(job.recipe.train.start_from)
        return Path(start) if start.endswith(".npz") else open_snapshot(start).folder / SNAPSHOTS_CHECKPOINT
    assert job.intake.champion
    version = get_version(job.recipe.name, job.intake.listing.standing.require_champion())
    return fetch_run_artifacts(str(version.run_id), f"{CHECKPOINTS}/{job.intake.champion.origin.checkpoint}")
