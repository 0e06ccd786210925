"""Other machines' runs, and what they have left in MLflow."""

from itertools import takewhile
from pathlib import Path

from trainshed.storage import Record
from trainshed.tracking.client import artifacts_at, mlflow_client
from trainshed.tracking.journal import CHECKPOINT_FOLDERS
from trainshed.tracking.runs import JOB_KEY_TAG, JOB_TAG, TRAINING_TAG, Run, close_run, find_runs, is_ours
from trainshed.training.checkpoints import Position


class Elsewhere(Record):
    run: Run
    status: str
    job_key: str
    flow_run_id: str


def unfinished_elsewhere(name: str) -> list[Elsewhere]:
    """Those since the last that finished, newest first."""
    latest = find_runs(name, f"tags.`{TRAINING_TAG}` = 'true'", 10)
    return [
        Elsewhere(
            run=Run(id=run.info.run_id, experiment_id=run.info.experiment_id, artifact_uri=run.info.artifact_uri),
            status=run.info.status,
            job_key=run.data.tags[JOB_KEY_TAG],
            flow_run_id=run.data.tags["prefect.flow_run_id"],
        )
        for run in takewhile(lambda run: run.info.status != "FINISHED", latest)
        if not is_ours(run)
    ]


def is_taken_over(name: str, job: str) -> bool:
    """Whether another machine has resumed the job since."""
    return not all(map(is_ours, find_runs(name, f"tags.`{JOB_TAG}` = '{job}'")))


def close_runs_of_flow(name: str, flow_run_id: str) -> None:
    for run in find_runs(name, f"tags.`prefect.flow_run_id` = '{flow_run_id}' and attributes.status = 'RUNNING'"):
        close_run(run.info.run_id, "KILLED")


def download(run: Run, name: str, folder: Path) -> bool:
    """Returns whether the run has that file."""
    with mlflow_client():
        store = artifacts_at(run.artifact_uri)
        return any(entry.path == name for entry in store.list_artifacts()) and bool(
            store.download_artifacts(name, str(folder))
        )


def download_checkpoints(run: Run, folder: Path) -> None:
    """The whole ones."""
    with mlflow_client():
        store = artifacts_at(run.artifact_uri)
        for entry in (entry for inner in CHECKPOINT_FOLDERS for entry in store.list_artifacts(inner)):
            if any(Path(file.path).name == Position.FILE for file in store.list_artifacts(entry.path)):
                store.download_artifacts(entry.path, str(folder))
