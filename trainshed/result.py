"""What a run of the pipeline comes to."""

from typing import Literal

from trainshed.runtime.storage import Record

MOST_FOLDS = 100


class Result(Record):
    outcome: Literal["promoted", "rejected", "skipped"]
    reason: str
    run_id: str | None = None
    model_uri: str | None = None
    version: int | None = None
    metrics: dict[str, float | None] = {}  # None where a metric is undefined
    run_url: str | None = None


class TuneResult(Result):
    """The winner's own run."""

    winner: list[str]  # as overrides
    search_run_id: str
    search_run_url: str


class ScoreResult(Record):
    rows: int
    output: str
    model_uri: str
    version: int | None
    run_id: str
    run_url: str

    def __str__(self) -> str:
        return f"Wrote {self.rows:,} predictions of {self.model_uri} to {self.output}"


class Tested(Record):
    model: str  # or a checkpoint's name
    updates: int | None = None
    epoch: float | None = None
    metrics: dict[str, float | None]


class TestResult(Record):
    tested: list[Tested]
    run_id: str
    run_url: str

    def __str__(self) -> str:
        names = list(dict.fromkeys(name for tested in self.tested for name in tested.metrics))
        rows = [["model", *names]]
        for tested in self.tested:
            rows.append(
                [
                    tested.model,
                    *("-" if (value := tested.metrics.get(name)) is None else f"{value:.4f}" for name in names),
                ]
            )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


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
        metrics = ", ".join(f"{name} {mean:.4f} ± {self.deviation[name]:.4f}" for name, mean in self.mean.items())
        return f"{self.folds} folds of {self.rows:,} rows: {metrics}"
