"""Reaching MLflow, and telling an outage from a refusal."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import requests
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.uri import is_local_uri

from trainshed.home import Home, without_login
from trainshed.runtime.errors import InputError, Outage
from trainshed.runtime.storage import link_or_copy, sweep_drafts
from trainshed.tracking.relocation import settle

logging.getLogger("mlflow").setLevel(logging.WARNING)

_PASSING_FAULTS = ("database is locked", "error code 502", "error code 503", "error code 504")


@cache
def _client(uri: str, home: Home) -> MlflowClient:
    with home.lock("mlflow-schema"):  # two first uses must not both create the tables
        client = MlflowClient(uri, uri)
    settle(home)
    return client


@contextmanager
def mlflow_client() -> Iterator[MlflowClient]:
    """A client for the current home. A fault that waiting may cure is raised as an Outage."""
    home = Home.current()
    home.export_mlflow_login()
    uri = home.tracking_uri()
    if home.places()[-1:] != [home.root]:  # it has been elsewhere since this process last used it
        _client.cache_clear()
    try:
        yield _client(uri, home)
    except (MlflowException, requests.RequestException) as error:
        if _is_passing(error):
            raise Outage(f"MLflow at {without_login(uri)} does not answer") from None
        if "error code 401" in str(error) or getattr(error, "error_code", "") == "UNAUTHENTICATED":
            login = "TRAINSHED_LOGIN" if home.uses_own_mlflow() else "MLFLOW_TRACKING_USERNAME and _PASSWORD"
            raise InputError(f"MLflow at {without_login(uri)} needs a login: set {login}") from None
        raise


def _is_passing(error: BaseException | None) -> bool:
    lost = (
        requests.ConnectionError,
        requests.Timeout,
        requests.exceptions.RetryError,
        requests.exceptions.ChunkedEncodingError,
    )
    while error is not None:
        if isinstance(error, lost) or getattr(error, "error_code", "") == "TEMPORARILY_UNAVAILABLE":
            return True
        if any(fault in str(error) for fault in _PASSING_FAULTS):
            return True
        error = error.__cause__ or error.__context__
    return False


def is_absent(error: MlflowException) -> bool:
    return bool(error.error_code == "RESOURCE_DOES_NOT_EXIST")


def artifacts_at(uri: str) -> ArtifactRepository:
    return get_artifact_repository(uri, tracking_uri=Home.current().tracking_uri())


def upload(files: Iterable[Path], folder: Path, uri: str, inner: str = "") -> None:
    """Put published files of a folder among the artifacts at `uri`, in the order given."""
    for file in files:
        place = Path(inner) / file.relative_to(folder)
        if (root := local_path(uri)) is not None:
            sweep_drafts((root / place).parent)
            link_or_copy(file, root / place)
        else:
            artifacts_at(uri).log_artifact(str(file), place.parent.as_posix() if place.parent.name else None)


def local_path(uri: str) -> Path | None:
    return Path(local_file_uri_to_path(uri)) if is_local_uri(uri, is_tracking_or_registry_uri=False) else None
