"""A recipe's deployments and schedule."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from prefect import Flow, get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectAlreadyExists
from prefect.schedules import Cron, Interval
from prefect.types.entrypoint import EntrypointType
from prefect.workers.process import ProcessWorker

from trainshed.flows.deployed import crossvalidate, loadtest, promote, retrain, rollback, train
from trainshed.recipe.schema import Recipe

POOL = "trainshed"


def queues_of(name: str) -> list[str]:
    """A rollback has a queue of its own, since it must not wait for a training run."""
    return [name, f"{name}.controls"]


def create_pool() -> None:
    template = ProcessWorker.get_default_base_job_template()
    with get_client(sync_client=True) as client, suppress(ObjectAlreadyExists):
        client.create_work_pool(WorkPoolCreate(name=POOL, type="process", base_job_template=template))


def deploy(recipe: Recipe, file: Path) -> None:
    """Deploying again updates what is there."""
    training_queue, control_queue = queues_of(recipe.name)
    with get_client(sync_client=True) as client:
        # A queue's limit counts running flows. A deployment's would be a lease, which a dead run keeps for minutes.
        _limit_queue(client, training_queue)
    schedules = []
    if (schedule := recipe.schedule) and schedule.cron:
        schedules = [Cron(schedule.cron, timezone=schedule.timezone, slug="recipe")]
    elif schedule and schedule.every:
        schedules = [Interval(schedule.every, anchor_date=datetime(2020, 1, 1, tzinfo=UTC), slug="recipe")]

    def apply(flow: Flow[..., Any], queue: str, parameters: dict[str, str], schedules: list[Any]) -> Any:
        return RunnerDeployment.from_flow(
            flow,
            name=recipe.name,
            schedules=schedules,
            parameters=parameters,
            work_pool_name=POOL,
            work_queue_name=queue,
            # With a command given, the worker runs the installed package and prepares no workspace.
            job_variables={"command": "python -m prefect.engine"},
            entrypoint_type=EntrypointType.MODULE_PATH,
        ).apply()

    apply(train, training_queue, {"recipe": str(file)}, [])
    retraining = apply(retrain, training_queue, {"recipe": str(file)}, schedules)
    with get_client(sync_client=True) as client:
        for earlier in [] if schedules else client.read_deployment_schedules(retraining):
            if earlier.slug == "recipe":  # those that people added in the UI are theirs
                client.delete_deployment_schedule(retraining, earlier.id)
    apply(crossvalidate, training_queue, {"recipe": str(file)}, [])
    apply(loadtest, training_queue, {"model": recipe.name}, [])  # training beside it would spoil its figures
    apply(rollback, control_queue, {"model": recipe.name}, [])
    apply(promote, control_queue, {"model": recipe.name}, [])


def _limit_queue(client: Any, name: str) -> None:
    with suppress(ObjectAlreadyExists):
        client.create_work_queue(name, concurrency_limit=1, work_pool_name=POOL)
