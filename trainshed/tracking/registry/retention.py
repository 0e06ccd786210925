"""Deleting old versions together with their bytes, which MLflow's own delete leaves on disk."""

from trainshed.tracking.client import artifacts_at, mlflow_client
from trainshed.tracking.journal import CHECKPOINTS
from trainshed.tracking.registry.versions import all_versions, logged_model_of, read_registered
from trainshed.tracking.runs import JOB_TAG


def prune_versions(name: str, keep: int) -> list[int]:
    """Metrics and reports stay. So does any version with an alias, which someone may be serving."""
    old = all_versions(name)[keep:]
    if not old:
        return []
    target = read_registered(name).rollback_target()
    with mlflow_client() as client:
        spared = {target, *map(int, client.get_registered_model(name).aliases.values())}
        pruned = [version for version in old if int(version.version) not in spared and "outcome" in version.tags]
        for version in pruned:
            # The version goes last, so that an interrupted pruning is taken up again.
            artifacts_at(client.get_model_version_download_uri(name, version.version)).delete_artifacts()
            _delete_checkpoints(client.get_run(str(version.run_id)).info.artifact_uri)
            client.delete_model_version(name, version.version)
            if model_id := logged_model_of(client, str(version.run_id)):
                client.delete_logged_model(model_id)
    return [int(version.version) for version in pruned]


def prune_abandoned_checkpoints(experiment_id: str, resumable_jobs: set[str]) -> None:
    """Those of runs that failed or were killed, once a later run has come to a conclusion."""
    with mlflow_client() as client:
        for status in ("FAILED", "KILLED"):
            for run in client.search_runs([experiment_id], f"attributes.status = '{status}'", max_results=20):
                job = run.data.tags.get(JOB_TAG)
                if job and job not in resumable_jobs and not logged_model_of(client, run.info.run_id):
                    _delete_checkpoints(run.info.artifact_uri)


def _delete_checkpoints(artifact_uri: str) -> None:
    with mlflow_client():
        store = artifacts_at(artifact_uri)
        if store.list_artifacts(CHECKPOINTS):
            store.delete_artifacts(CHECKPOINTS)
