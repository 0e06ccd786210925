"""Other machines' runs. A retrain that skips asks too, so this imports nothing of training."""

from itertools import takewhile

from trainshed.runtime.storage import Record
from trainshed.tracking.runs import JOB_KEY_TAG, JOB_TAG, TRAINING_TAG, Run, close_run, find_runs, is_ours


class Elsewhere(Record):
    run: Run
    status: str
    job_key: str
    flow_run_id: str


def unfinished_elsewhere(name: str) -> list[Elsewhere]:
    """Those since the last that finished, newest first."""
    latest = find_runs(name, f"tags.`{TRAINING_TAG}` = 'true'", 10)
    return [
        Elsewhere(
            run=Run(id=run.info.run_id, experiment_id=run.info.experiment_id, artifact_uri=run.info.artifact_uri),
            status=run.info.status,
            job_key=run.data.tags[JOB_KEY_TAG],
            flow_run_id=run.data.tags["prefect.flow_run_id"],
        )
        for run in takewhile(lambda run: run.info.status != "FINISHED", latest)
        if not is_ours(run)
    ]


def is_taken_over(name: str, job: str) -> bool:
    """Whether another machine has resumed the job since."""
    return not all(map(is_ours, find_runs(name, f"tags.`{JOB_TAG}` = '{job}'")))


def close_runs_of_flow(name: str, flow_run_id: str) -> None:
    for run in find_runs(name, f"tags.`prefect.flow_run_id` = '{flow_run_id}' and attributes.status = 'RUNNING'"):
        close_run(run.info.run_id, "KILLED")
