"""Models and checkpoints from MLflow, as local folders."""

from pathlib import Path

from mlflow.exceptions import MlflowException

from trainshed.home import Home
from trainshed.runtime.errors import InputError
from trainshed.runtime.storage import fingerprint, publishing
from trainshed.tracking.client import artifacts_at, local_path, mlflow_client
from trainshed.tracking.registry.model import CHAMPION
from trainshed.tracking.registry.versions import all_versions, logged_model_of, read_champion


def fetch(uri: str, inner: str = "") -> Path:
    """Finished artifacts as a local folder: in place where they are on this disk, otherwise from a cache."""
    if (path := local_path(uri)) is not None:
        return path / inner
    folder = Home.current().cache("downloads") / fingerprint(uri, inner)
    if folder.exists():
        folder.touch()
    else:
        with mlflow_client(), publishing(folder) as draft:
            draft.mkdir()
            artifacts_at(uri).download_artifacts(inner, str(draft))
    return folder / inner


def fetch_version(name: str, version: int | str) -> Path:
    with mlflow_client() as client:
        uri = client.get_model_version_download_uri(name, str(version))
    if not (folder := fetch(uri)).exists():
        raise InputError(
            f"the files of version {version} of {name} are missing from {folder}; "
            f"restore that folder, or make another version live with `trainshed promote {name} VERSION`"
        )
    return folder


def fetch_run_artifacts(run_id: str, inner: str) -> Path:
    with mlflow_client() as client:
        uri = client.get_run(run_id).info.artifact_uri
    return fetch(uri, inner)


def fetch_model(reference: str) -> Path:
    """`reference` is a registered name, for its champion, or an MLflow URI."""
    scheme, _, rest = reference.partition(":/") if ":/" in reference else ("models", "", f"{reference}@{CHAMPION}")
    with mlflow_client() as client:
        try:
            if scheme == "runs":
                run_id = rest.partition("/")[0]
                if not (model_id := logged_model_of(client, run_id)):
                    raise InputError(f"run {run_id} has no model")
                scheme, rest = "models", model_id
            if scheme != "models":
                return fetch(reference)
            if "@" in rest:
                name, _, alias = rest.partition("@")
                if alias == CHAMPION:
                    return fetch_version(name, read_champion(name))
                return fetch_version(name, client.get_model_version_by_alias(name, alias).version)
            name, _, version = rest.partition("/")
            if not version:
                return fetch(client.get_logged_model(name).artifact_location)
            return fetch_version(name, all_versions(name)[0].version if version == "latest" else version)
        except (MlflowException, IndexError) as error:
            if isinstance(error, IndexError) or error.error_code in (
                "RESOURCE_DOES_NOT_EXIST",
                "INVALID_PARAMETER_VALUE",
            ):
                raise InputError(f"no model at {reference}: {error}") from None
            raise
