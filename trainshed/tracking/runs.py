"""An MLflow run's life. Every call here is safe to repeat."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Param, RunTag
from mlflow.entities import Run as MlflowRun
from mlflow.exceptions import MlflowException

from trainshed.data.files import SPLITS
from trainshed.data.source import Source
from trainshed.home import Home
from trainshed.recipe.schema import Recipe
from trainshed.runtime.errors import InputError, TakenOver
from trainshed.runtime.storage import Record, fingerprint
from trainshed.tracking.client import is_absent, mlflow_client
from trainshed.tracking.relocation import artifacts_beside, sqlite_store
from trainshed.tracking.text import MOST_KEY_CHARACTERS, storable

JOB_TAG = "trainshed.job"  # a search's trials have its token as a prefix
TRAINING_TAG = "trainshed.training"
JOB_KEY_TAG = "trainshed.job_key"  # the same for all runs that could resume one another
HOME_TAG = "trainshed.home"  # the one that opened the run last
# Without it, MLflow's UI opens an experiment on its views for generative AI.
_EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}


class Run(Record):
    id: str
    experiment_id: str
    artifact_uri: str

    @property
    def url(self) -> str:
        page = f"experiments/{self.experiment_id}/runs/{self.id}"
        return f"{Home.current().mlflow_ui()}/#/{page}?workflowType=machine_learning"


def _experiment_id(client: MlflowClient, name: str) -> str:
    if (experiment := client.get_experiment_by_name(name)) is None:
        store = sqlite_store(Home.current())
        location = (artifacts_beside(store) / name).as_uri() if store else None
        return str(client.create_experiment(name, location, _EXPERIMENT_TAGS))
    if experiment.lifecycle_stage != "active":
        raise InputError(f"the MLflow experiment {name!r} was deleted; restore it, or give the recipe a new name")
    return str(experiment.experiment_id)


def open_run(name: str, job: str, title: str, tags: Mapping[str, str]) -> Run:
    """Start the job's run, or reopen the one that it had."""
    tags = {**{key: storable(value) for key, value in tags.items()}, HOME_TAG: Home.current().id}
    with mlflow_client() as client:
        experiment = _experiment_id(client, name)
        if found := client.search_runs([experiment], f"tags.`{JOB_TAG}` = '{job}'", max_results=1):
            info = found[0].info
            client.update_run(info.run_id, status="RUNNING")
            client.log_batch(info.run_id, tags=[RunTag(*tag) for tag in tags.items()])
        else:
            title = storable(title, MOST_KEY_CHARACTERS)
            info = client.create_run(experiment, tags={**tags, JOB_TAG: job}, run_name=title).info
    return Run(id=info.run_id, experiment_id=experiment, artifact_uri=info.artifact_uri)


def close_run(run_id: str, status: str, tags: Mapping[str, str] | None = None) -> None:
    with mlflow_client() as client:
        if tags:
            client.log_batch(run_id, tags=[RunTag(key, storable(value)) for key, value in tags.items()])
        client.set_terminated(run_id, status)


def find_runs(name: str, query: str, most: int = 1_000) -> list[MlflowRun]:
    """A recipe's, newest first."""
    with mlflow_client() as client:
        experiment = client.get_experiment_by_name(name)
        return list(client.search_runs([experiment.experiment_id], query, max_results=most)) if experiment else []


def is_ours(run: MlflowRun) -> bool:
    """All runs in a home's own store are its own, whatever it was called when they began."""
    home = Home.current()
    return home.uses_own_mlflow() or run.data.tags.get(HOME_TAG) in (None, home.id)


def require_ours(run: Run) -> None:
    with mlflow_client() as client:
        if not is_ours(client.get_run(run.id)):
            raise TakenOver(f"another machine took run {run.id} over while this one was out of reach")


def close_abandoned_run(name: str, job: str, status: str) -> None:
    for run in filter(is_ours, find_runs(name, f"tags.`{JOB_TAG}` LIKE '{job}%' and attributes.status = 'RUNNING'")):
        close_run(run.info.run_id, status)


def find_training_run(reference: str, is_id: bool) -> tuple[str, str, str]:
    """The recipe's name, the run's id and its job's token, from the id or for the recipe's latest."""
    with mlflow_client() as client:
        try:
            found = [client.get_run(reference)] if is_id else find_runs(reference, f"tags.`{TRAINING_TAG}` = 'true'", 1)
        except MlflowException as error:
            if not is_absent(error):
                raise
            found = []
        if not (found and TRAINING_TAG in found[0].data.tags):
            raise InputError(
                f"run: {reference} is no training run whose checkpoints can be tested, nor a recipe with one"
            )
        return (
            client.get_experiment(found[0].info.experiment_id).name,
            found[0].info.run_id,
            found[0].data.tags[JOB_TAG],
        )


def _is_key(key: str) -> bool:
    """Some keys are the user's, such as a class, and MLflow allows few characters in one."""
    return len(key) <= MOST_KEY_CHARACTERS and bool(re.fullmatch(r"[\w-]+(\.[\w-]+)*", key))


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[Param]:
    for key, value in values.items():
        if isinstance(value, dict) and all(_is_key(f"{prefix}{key}.{inner}") for inner in value):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is not None and value != []:
            yield Param(f"{prefix}{key}", storable(value if isinstance(value, str) else json.dumps(value)))


def log_parameters(run: Run, values: Mapping[str, Any]) -> None:
    """Those of a resumed run stand, though another machine may have the files at other paths."""
    with mlflow_client() as client:
        logged = client.get_run(run.id).data.params
        client.log_batch(run.id, params=[param for param in _flattened(values) if param.key not in logged])


def log_setup(run: Run, recipe: Recipe, facts: Mapping[str, Any], sources: list[Source]) -> None:
    """Parameters and data digests. Only what a resumed run cannot change."""
    settings = recipe.model_dump(mode="json", include={"data", "model", "train", "gate", "retrain"})
    settings["train"] = recipe.train.model_dump(mode="json", exclude=recipe.train.INCIDENTAL)
    inputs = []
    for split in SPLITS:
        if files := [source for source in sources if source.split == split]:
            dataset = Dataset(
                name=f"{recipe.name}-{split}",
                digest=fingerprint([file.digest for file in files]),  # MLflow's own reads only 10,000 rows
                source_type="local",
                source=json.dumps({"uri": str(getattr(recipe.data, split)[0])}),
                profile=json.dumps({"files": len(files), "num_rows": sum(file.manifest.rows for file in files)}),
            )
            inputs.append(DatasetInput(dataset, [InputTag("mlflow.data.context", split)]))
    log_parameters(run, {**settings, **facts})
    with mlflow_client() as client:
        client.log_inputs(run.id, inputs)


def log_files(run: Run, folder: Path) -> None:
    with mlflow_client() as client:
        client.log_artifacts(run.id, str(folder))
