"""A recipe's deployments and schedule."""

import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from prefect import Flow, get_client
from prefect.blocks.system import Secret
from prefect.client.schemas.actions import DeploymentUpdate, WorkPoolCreate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.schedules import Cron, Interval
from prefect.types.entrypoint import EntrypointType
from prefect.workers.process import ProcessWorker

from trainshed.flows.deployed import (
    backtest,
    crossvalidate,
    join,
    loadtest,
    promote,
    retrain,
    rollback,
    score,
    test,
    train,
    tune,
)
from trainshed.home import HEARTBEAT_SECONDS, Home
from trainshed.recipe.schema import Recipe, Schedule
from trainshed.runs.ownership import require_free_deployments
from trainshed.runtime.errors import InputError

log = logging.getLogger(__name__)

POOL = "trainshed"


def queues_of(name: str) -> list[str]:
    """Neither a rollback, a tester, scoring nor a further node may wait for a training run."""
    return [name, f"{name}.controls", f"{name}.scoring", f"{name}.nodes"]


def create_pool() -> None:
    template = ProcessWorker.get_default_base_job_template()
    with get_client(sync_client=True) as client, suppress(ObjectAlreadyExists):
        client.create_work_pool(WorkPoolCreate(name=POOL, type="process", base_job_template=template))


def follow_home(redeployed: list[str]) -> None:
    """After a move or a copy, point the home's own Prefect at the recipes that came along, and stop the others."""
    home = Home.current()
    if not home.moves():
        return

    def is_left_behind(file: str) -> bool:
        return home.follow(file) == file and not Path(file).is_relative_to(home.root.parent)

    with get_client(sync_client=True) as client:
        for deployment in _all(lambda offset: client.read_deployments(offset=offset)):
            if not (file := deployment.parameters.get("recipe")):
                continue
            if (found := home.follow(file)) != file:
                parameters = deployment.parameters | {"recipe": found}
                client.update_deployment(deployment.id, DeploymentUpdate(parameters=parameters))
            elif is_left_behind(file) and deployment.name not in redeployed:
                for schedule in (schedule for schedule in deployment.schedules if schedule.active):
                    log.warning("%s did not move with the home; its schedule waits for `trainshed up %s`", file, file)
                    if schedule.slug == "recipe":  # deploying brings it back, but would not lift a pause
                        client.delete_deployment_schedule(deployment.id, schedule.id)
                    else:
                        client.update_deployment_schedule(deployment.id, schedule.id, active=False)
        # After the deployments, from which the scheduler makes more. Retry runs those that have ended.
        unfinished = FlowRunFilter.model_validate({"state": {"type": {"not_any_": ["COMPLETED"]}}})
        for run in _all(lambda offset: client.read_flow_runs(flow_run_filter=unfinished, offset=offset)):
            if not (file := run.parameters.get("recipe")):
                continue
            if (found := home.follow(file)) != file:
                client.update_flow_run(run.id, parameters=run.parameters | {"recipe": found})
            elif is_left_behind(file) and run.state and run.state.is_scheduled():
                client.delete_flow_run(run.id)


def _all(read_page: Callable[[int], list[Any]]) -> list[Any]:
    found: list[Any] = []
    while page := read_page(len(found)):
        found += page
    return found


def _schedules(schedule: Schedule | None) -> list[Any]:
    if schedule and schedule.cron:
        return [Cron(schedule.cron, timezone=schedule.timezone, slug="recipe")]
    if schedule and schedule.every:
        return [Interval(schedule.every, anchor_date=datetime(2020, 1, 1, tzinfo=UTC), slug="recipe")]
    return []


def deploy(recipe: Recipe, file: Path, pool: str = POOL) -> None:
    """Deploying again updates what is there."""
    Secret.register_type_and_schema()  # so that the UI offers one for data.credentials
    training_queue, control_queue, scoring_queue, node_queue = queues_of(recipe.name)
    with get_client(sync_client=True) as client:
        # A queue's limit counts running flows. A deployment's would be a lease, which a dead run keeps for minutes.
        try:
            offered = client.read_work_pool(pool).base_job_template.get("variables", {}).get("properties", {})
        except ObjectNotFound:
            raise InputError(f"--pool: Prefect has no work pool named {pool!r}") from None
        with suppress(ObjectNotFound):
            deployed = client.read_deployment_by_name(f"retrain/{recipe.name}").parameters.get("recipe", str(file))
            require_free_deployments(recipe, file, deployed)
        for queue in (training_queue, scoring_queue):
            with suppress(ObjectAlreadyExists):
                client.create_work_queue(queue, concurrency_limit=1, work_pool_name=pool)
    # With a command given, the worker runs the installed package and prepares no workspace.
    variables = {
        "command": "python -m prefect.engine",
        "env": {"PREFECT_FLOWS_HEARTBEAT_FREQUENCY": str(HEARTBEAT_SECONDS)},
    }
    gpus = {"gpus": recipe.train.workers} if "gpus" in offered and recipe.train.device.startswith("cuda") else {}

    def apply(flow: Flow[..., Any], queue: str, parameters: dict[str, str], schedule: Schedule | None = None) -> None:
        deployment = RunnerDeployment.from_flow(
            flow,
            name=recipe.name,
            schedules=_schedules(schedule),
            parameters=parameters,
            work_pool_name=pool,
            work_queue_name=queue,
            job_variables=variables
            | (gpus if flow in (train, retrain, tune, crossvalidate, backtest, test, join) else {}),
            entrypoint_type=EntrypointType.MODULE_PATH,
        ).apply()
        with get_client(sync_client=True) as client:
            for earlier in client.read_deployment_schedules(deployment) if flow in (retrain, score) else []:  # type: ignore[arg-type]
                if earlier.slug == "recipe" and not schedule:  # those that people added in the UI are theirs
                    client.delete_deployment_schedule(deployment, earlier.id)  # type: ignore[arg-type]

    apply(train, training_queue, {"recipe": str(file)})
    apply(retrain, training_queue, {"recipe": str(file)}, recipe.schedule)
    apply(join, node_queue, {"model": recipe.name})
    apply(tune, training_queue, {"recipe": str(file)})
    apply(score, scoring_queue, {"recipe": str(file)}, recipe.predict.schedule if recipe.predict else None)
    apply(test, control_queue, {"run": recipe.name})
    apply(crossvalidate, training_queue, {"recipe": str(file)})
    apply(backtest, control_queue, {"recipe": str(file)})  # scheduled retrains must not wait for it
    apply(loadtest, training_queue, {"model": recipe.name})  # training beside it would spoil its figures
    apply(rollback, control_queue, {"model": recipe.name})
    apply(promote, control_queue, {"model": recipe.name})
