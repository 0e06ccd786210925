"""A recipe's deployments and schedule."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from prefect import Flow, get_client
from prefect.blocks.system import Secret
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectAlreadyExists
from prefect.schedules import Cron, Interval
from prefect.types.entrypoint import EntrypointType
from prefect.workers.process import ProcessWorker

from trainshed.flows.deployed import crossvalidate, loadtest, promote, retrain, rollback, score, test, train, tune
from trainshed.recipe.schema import Recipe, Schedule

POOL = "trainshed"


def queues_of(name: str) -> list[str]:
    """Neither a rollback, a tester nor scoring may wait for a training run."""
    return [name, f"{name}.controls", f"{name}.scoring"]


def create_pool() -> None:
    template = ProcessWorker.get_default_base_job_template()
    with get_client(sync_client=True) as client, suppress(ObjectAlreadyExists):
        client.create_work_pool(WorkPoolCreate(name=POOL, type="process", base_job_template=template))
    Secret.register_type_and_schema()  # so that the UI offers one for data.credentials


def _schedules(schedule: Schedule | None) -> list[Any]:
    if schedule and schedule.cron:
        return [Cron(schedule.cron, timezone=schedule.timezone, slug="recipe")]
    if schedule and schedule.every:
        return [Interval(schedule.every, anchor_date=datetime(2020, 1, 1, tzinfo=UTC), slug="recipe")]
    return []


def deploy(recipe: Recipe, file: Path) -> None:
    """Deploying again updates what is there."""
    training_queue, control_queue, scoring_queue = queues_of(recipe.name)
    with get_client(sync_client=True) as client:
        # A queue's limit counts running flows. A deployment's would be a lease, which a dead run keeps for minutes.
        _limit_queue(client, training_queue)
        _limit_queue(client, scoring_queue)

    def apply(flow: Flow[..., Any], queue: str, parameters: dict[str, str], schedule: Schedule | None = None) -> None:
        deployment = RunnerDeployment.from_flow(
            flow,
            name=recipe.name,
            schedules=_schedules(schedule),
            parameters=parameters,
            work_pool_name=POOL,
            work_queue_name=queue,
            # With a command given, the worker runs the installed package and prepares no workspace.
            job_variables={"command": "python -m prefect.engine"},
            entrypoint_type=EntrypointType.MODULE_PATH,
        ).apply()
        with get_client(sync_client=True) as client:
            for earlier in client.read_deployment_schedules(deployment) if flow in (retrain, score) else []:  # type: ignore[arg-type]
                if earlier.slug == "recipe" and not schedule:  # those that people added in the UI are theirs
                    client.delete_deployment_schedule(deployment, earlier.id)  # type: ignore[arg-type]

    apply(train, training_queue, {"recipe": str(file)})
    apply(retrain, training_queue, {"recipe": str(file)}, recipe.schedule)
    apply(tune, training_queue, {"recipe": str(file)})
    apply(score, scoring_queue, {"recipe": str(file)}, recipe.predict.schedule if recipe.predict else None)
    apply(test, control_queue, {"run": recipe.name})
    apply(crossvalidate, training_queue, {"recipe": str(file)})
    apply(loadtest, training_queue, {"model": recipe.name})  # training beside it would spoil its figures
    apply(rollback, control_queue, {"model": recipe.name})
    apply(promote, control_queue, {"model": recipe.name})


def _limit_queue(client: Any, name: str) -> None:
    with suppress(ObjectAlreadyExists):
        client.create_work_queue(name, concurrency_limit=1, work_pool_name=POOL)
