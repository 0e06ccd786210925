"""Fetching what another machine's run has left in MLflow."""

from pathlib import Path

from trainshed.tracking.client import artifacts_at, mlflow_client
from trainshed.tracking.journal import stored_checkpoints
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
        for path in stored_checkpoints(store):
            if any(Path(file.path).name == Position.FILE for file in store.list_artifacts(path)):
                store.download_artifacts(path, str(folder))
