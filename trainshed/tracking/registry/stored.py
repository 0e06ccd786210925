"""One file of a version, without the rest of a model that may be large."""

from pathlib import Path

from trainshed.tracking.client import artifacts_at, mlflow_client
from trainshed.tracking.downloads import fetch


def stored_file(name: str, version: int, inner: str) -> Path | None:
    with mlflow_client() as client:
        uri = client.get_model_version_download_uri(name, str(version))
        beside = artifacts_at(uri).list_artifacts(inner.rpartition("/")[0])
    return fetch(uri, inner) if inner in (entry.path for entry in beside) else None
