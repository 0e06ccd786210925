"""What a run of the pipeline comes to."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal

from trainshed.runtime.storage import Record

MOST_FOLDS = 100
PERIODS, MOST_PERIODS = 12, 200
RIVALS = ("live", "frozen", "constant")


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
        return _in_columns(rows)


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


class Replayed(Record):
    """A period of a backtest, with the retrain just before it."""

    period: int  # from 2, since nothing precedes the first
    start: str | None  # under `data.time`
    end: str | None
    rows: int
    outcome: str  # a run's, or "failed"
    reason: str
    live_version: int | None
    set_aside: dict[str, str]  # by that retrain, with the reasons
    faults: dict[str, str]  # why a rival could not score the period, and counts as the constant
    metrics: dict[str, float | None]  # such as `live_logloss`


class BacktestResult(Record):
    metric: str  # the gate's
    mean: dict[str, float]  # over the periods in which a metric is defined
    periods: list[Replayed]
    notes: list[str]
    run_id: str
    run_url: str

    @staticmethod
    def compared(metrics: Mapping[str, float | None], metric: str) -> str:
        return f"{metric} " + ", ".join(f"{rival} {_figure(metrics.get(f'{rival}_{metric}'))}" for rival in RIVALS)

    @property
    def summary(self) -> str:
        outcomes = Counter(period.outcome for period in self.periods).most_common()
        counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes)
        return f"Mean {self.compared(self.mean, self.metric)}. Retrains: {counts}"

    def cells(self) -> list[list[str]]:
        has_times = any(period.start for period in self.periods)
        header = ["Period", *["From"] * has_times, "Rows", *map(str.title, RIVALS), "The retrain before it"]
        rows = [
            [
                str(period.period),
                *[str(period.start)] * has_times,
                f"{period.rows:,}",
                *(_figure(period.metrics.get(f"{rival}_{self.metric}")) for rival in RIVALS),
                f"{period.outcome}: {period.reason}",
            ]
            for period in self.periods
        ]
        return [header, *rows]

    def remarks(self) -> list[str]:
        found = []
        for period in self.periods:
            found += [f"Set aside: {file}: {reason}" for file, reason in period.set_aside.items()]
            found += [
                f"In period {period.period}, the {rival} model counts as the constant: {fault}"
                for rival, fault in period.faults.items()
            ]
        return found + self.notes

    def __str__(self) -> str:
        return "\n".join([_in_columns(self.cells()), "", *self.remarks(), f"{self.summary}."])


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:,.{4 if abs(value) < 10 else 2 if abs(value) < 1_000 else 0}f}"


def _in_columns(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
