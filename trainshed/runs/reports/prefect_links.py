"""What a run tells Prefect, and the links between its two records."""

from typing import Any

from prefect.events import emit_event
from prefect.runtime import flow_run

from trainshed.home import Home, prefect_ui
from trainshed.tracking.text import storable


def flow_run_url() -> str:
    return f"{prefect_ui()}/runs/flow-run/{flow_run.id}"


def prefect_tags(command: str) -> dict[str, str]:
    """What links an MLflow run to this flow run."""
    return {
        "prefect.flow_run_id": str(flow_run.id),
        "prefect.flow_run_url": flow_run_url(),
        "mlflow.source.name": f"trainshed {command}",
        "mlflow.note.content": f"[Prefect run]({flow_run_url()})",
    }


def announce(event: str, name: str, message: str, **details: Any) -> None:
    """Emit `trainshed.<event>`, for a Prefect automation to turn into a notification."""
    if Home.current().is_scratch:
        return
    resource = {"prefect.resource.id": f"trainshed.model.{name}", "prefect.resource.name": name}
    emit_event(f"trainshed.{event}", resource, payload={"message": storable(message), **details})
