"""What a run of the pipeline comes to."""

from typing import Literal

from trainshed.storage import Record


class Result(Record):
    outcome: Literal["promoted", "rejected", "skipped"]
    reason: str
    run_id: str | None = None
    model_uri: str | None = None
    version: int | None = None
    metrics: dict[str, float | None] = {}  # None where a metric is undefined
    run_url: str | None = None


class LoadResult(Record):
    scenario: str
    valid: bool | None  # LoadGen's verdict; it gives none in accuracy mode
    metrics: dict[str, float]
    run_id: str
    run_url: str
