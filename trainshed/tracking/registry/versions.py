"""A registered model: its versions, its champion, and what Trainshed notes on it."""

import re
import time
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.models import Model

from trainshed.recipe.schema import NAME_PATTERN
from trainshed.runtime.errors import InputError
from trainshed.runtime.storage import publishing
from trainshed.tracking.client import is_absent, mlflow_client, upload
from trainshed.tracking.registry.model import CHAMPION, Action, RegisteredModel, Serving
from trainshed.tracking.registry.notes import PREFIX, changed_tags, read_notes
from trainshed.tracking.text import storable

_MOST_HISTORY = 200


def read_registered(name: str) -> RegisteredModel:
    with mlflow_client() as client:
        try:
            model = client.get_registered_model(name)
        except MlflowException as error:
            if is_absent(error):
                return RegisteredModel(name=name)
            raise
    return RegisteredModel(name=name, exists=True, champion=model.aliases.get(CHAMPION), **read_notes(model.tags))


def read_champion(name: str) -> int:
    """For those who ask often: it loads neither the notes nor the other versions."""
    with mlflow_client() as client:
        try:
            return int(client.get_model_version_by_alias(name, CHAMPION).version)
        except MlflowException as error:
            if not (is_absent(error) or error.error_code == "INVALID_PARAMETER_VALUE"):
                raise
    return read_registered(name).require_champion()


def _ensure_model(client: MlflowClient, name: str) -> None:
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


def write_notes(registered: RegisteredModel, *notes: str) -> None:
    with mlflow_client() as client:
        if not registered.exists:
            _ensure_model(client, registered.name)
        tags = client.get_registered_model(registered.name).tags
        for note in notes:
            for tag, text in changed_tags(registered, note, tags).items():
                if text is None:
                    client.delete_registered_model_tag(registered.name, tag)
                else:
                    client.set_registered_model_tag(registered.name, tag, text)


def add_to_history(registered: RegisteredModel, version: int, action: Action, reason: str) -> None:
    entry = Serving(version=version, since=time.time(), action=action, reason=storable(reason))
    history = [*registered.true_history(), entry]
    registered.history = history[-_MOST_HISTORY:]
    registered.history_start += len(history) - len(registered.history)
    write_notes(registered, "history")


def make_champion(registered: RegisteredModel, version: int, action: Action, reason: str) -> None:
    """The history comes first: a crash between the two leaves the old champion, and an entry that a repeat reuses."""
    add_to_history(registered, version, action, reason)
    with mlflow_client() as client:
        client.set_registered_model_alias(registered.name, CHAMPION, str(version))
    registered.champion = version


def get_version(name: str, version: int) -> ModelVersion:
    with mlflow_client() as client:
        try:
            return client.get_model_version(name, str(version))
        except MlflowException as error:
            if is_absent(error):
                raise InputError(f"{name} has no version {version}") from None
            raise


def all_versions(name: str) -> list[ModelVersion]:
    """Newest first."""
    if not re.fullmatch(NAME_PATTERN, name):  # a filter has no way to escape it
        raise InputError(f"{name!r} is not a recipe's name")
    with mlflow_client() as client:
        versions = client.search_model_versions(f"name = '{name}'")
    return sorted(versions, key=lambda version: -int(version.version))


def version_of(folder: Path) -> tuple[str, int] | None:
    """The name and number under which this model is registered, if it is."""
    if not re.fullmatch(r"[0-9a-f]{32}", run_id := Model.load(folder).run_id or ""):
        return None
    with mlflow_client() as client:
        found = client.search_model_versions(f"run_id = '{run_id}'")
    return (found[0].name, int(found[0].version)) if found else None


def model_names() -> list[str]:
    with mlflow_client() as client:
        models = client.search_registered_models(max_results=1_000)
    return [model.name for model in models if any(tag.startswith(PREFIX) for tag in model.tags)]


def logged_model_of(client: MlflowClient, run_id: str) -> str | None:
    outputs = client.get_run(run_id).outputs
    return outputs.model_outputs[0].model_id if outputs and outputs.model_outputs else None


def register(name: str, folder: Path, run_id: str, experiment_id: str, step: int) -> int:
    """Upload the run's model and give it a version, unless it has one."""
    with mlflow_client() as client:
        _ensure_model(client, name)
        if found := client.search_model_versions(f"name = '{name}' and run_id = '{run_id}'"):
            return int(found[0].version)
        earlier = client.search_logged_models([experiment_id], f"source_run_id = '{run_id}'")
        logged = earlier[0] if earlier else client.create_logged_model(experiment_id, name, run_id)
        description = Model.load(folder)
        description.run_id, description.model_id = run_id, logged.model_id
        with publishing(folder / "MLmodel") as draft:
            description.save(draft)
        upload(filter(Path.is_file, sorted(folder.rglob("[!.]*"))), folder, logged.artifact_location)
        client.finalize_logged_model(logged.model_id, "READY")
        if not (earlier and logged_model_of(client, run_id)):
            client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, step)])
        created = client.create_model_version(name, logged.artifact_location, run_id, model_id=logged.model_id)
        return int(created.version)


def note_verdict(name: str, version: int, outcome: str, reason: str) -> None:
    with mlflow_client() as client:
        client.set_model_version_tag(name, str(version), "outcome", outcome)
        client.update_model_version(name, str(version), storable(reason))
