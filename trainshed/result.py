"""What a run of the pipeline comes to."""

from typing import Literal

from trainshed.storage import Record

MOST_FOLDS = 100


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


class FoldsResult(Record):
    folds: int
    rows: int
    mean: dict[str, float]  # over the folds; a metric that any leaves undefined is left out
    deviation: dict[str, float]
    by_fold: dict[str, list[float]]
    run_id: str
    run_url: str

    def __str__(self) -> str:
        figures = ", ".join(f"{name} {mean:.4f} ± {self.deviation[name]:.4f}" for name, mean in self.mean.items())
        return f"{self.folds} folds of {self.rows:,} rows: {figures}"
