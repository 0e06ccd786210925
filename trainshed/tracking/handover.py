"""Fetching what another machine's run has left in MLflow."""

from pathlib import Path

from trainshed.tracking.client import artifacts_at, mlflow_client
from trainshed.tracking.journal import CHECKPOINT_FOLDERS
from trainshed.tracking.runs import Run
from trainshed.training.checkpoints import Position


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
