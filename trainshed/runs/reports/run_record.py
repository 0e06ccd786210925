"""Opening a flow's MLflow run, and closing it with its report in both servers."""

from trainshed.runs.locks import RunLock
from trainshed.runs.reports.markdown import publish
from trainshed.runs.reports.prefect_links import prefect_tags
from trainshed.tracking.runs import Run, close_run, open_run


def begin(
    run_lock: RunLock, token: str, command: str, title: str | None = None, tags: dict[str, str] | None = None
) -> Run:
    """The same token finds the same run. If the flow dies, the run is closed for it."""
    run_lock.job = token
    run_lock.save()
    return open_run(run_lock.name, token, title or command, prefect_tags(command) | (tags or {}))


def finish(run: Run, key: str, report: str, tags: dict[str, str] | None = None, status: str = "FINISHED") -> None:
    close_run(run.id, status, {"mlflow.note.content": report} | (tags or {}))
    publish(key, report if run.url in report else f"{report}\n\n[MLflow run]({run.url})")
