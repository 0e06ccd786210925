"""Open the MLflow run, and train."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from prefect.runtime import flow_run

from trainshed.parallel import limited_to
from trainshed.storage import publishing
from trainshed.tasks.export import at_hand
from trainshed.tasks.job import Job
from trainshed.tasks.snapshots import milestones, open_snapshot, snapshot_state
from trainshed.tasks.stage import prefect_tags, stage
from trainshed.tracking.client import mlflow_client, upload
from trainshed.tracking.downloads import fetch_run_artifacts
from trainshed.tracking.journal import CHECKPOINTS, Courier, Journal
from trainshed.tracking.registry import get_version
from trainshed.tracking.runs import TRAINING_TAG, Run, log_setup, open_run
from trainshed.training.checkpoints import Position, read_state
from trainshed.training.learner import PipelineLearner, State
from trainshed.training.loop import fit

log = logging.getLogger(__name__)


@stage
def start_run(job: Job) -> Run:
    run = open_run(
        job.recipe.name, job.token, str(flow_run.name), prefect_tags(job.intake.listing.mode) | {TRAINING_TAG: "true"}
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
    with mlflow_client():
        upload([job.folder / Job.FILE], job.folder, run.artifact_uri)  # by which its checkpoints can be tested
    log.info("Training %s %s; MLflow run %s", job.recipe.model.family, job.start, run.url)
    return run


@stage
def train(job: Job, run: Run) -> Position:
    recipe = job.recipe
    recipe.model.preload()
    journal = Journal(run, job.folder)
    journal.record({f"champion_new_{name}": value for name, value in job.intake.champion_on_new_rows.items()}, 0)
    with limited_to(recipe.train.threads), Courier(run, journal, job.checkpoints):
        learner = recipe.model.learner(job.data, recipe.train)
        parent = partial(_parents_state, job, learner) if job.is_warm or recipe.train.start_from else None
        watching = milestones(job, learner), learner.watcher(job.files_folder)
        position = fit(learner, recipe.train, job.checkpoints, journal.record, parent, *watching)
        if not job.test_scores_file.exists():
            with publishing(job.test_scores_file) as draft:
                np.save(draft, learner.scores("test"))
    at_hand.clear()
    at_hand[job.token] = learner
    return position


def _parents_state(job: Job, learner: PipelineLearner) -> State:
    """From its best checkpoint, which has the optimizer's state as well as the exported weights."""
    if not job.is_warm:
        start = str(job.recipe.train.start_from)
        return learner.foreign_state(Path(start)) if start.endswith(".npz") else snapshot_state(open_snapshot(start))
    assert job.intake.champion
    version = get_version(job.recipe.name, job.intake.listing.standing.require_champion())
    return read_state(
        fetch_run_artifacts(str(version.run_id), f"{CHECKPOINTS}/{job.intake.champion.origin.checkpoint}")
    )
