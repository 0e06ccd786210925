"""The `gate` section of a recipe, and the metrics that a recipe can name."""

from collections.abc import Callable
from importlib import import_module
from math import ceil, floor
from typing import Annotated

from pydantic import Field

from trainshed.runtime.settings import Names, Settings, one_of

_TIMED_ROUNDS = 3

MetricName = Annotated[str, one_of(lambda: import_module("trainshed.evaluation.metrics").METRICS)]


class LatencyBound(Settings):
    max_ms: float = Field(gt=0, description="The exported model must answer a request of raw rows within this.")
    rows: int = Field(1, gt=0, le=100_000, description="Rows in a request.")
    percentile: float = Field(99, gt=0, le=100, description="The share of requests that must be that quick.")

    def of(self, milliseconds: Callable[[], float], requests: int) -> float:
        """The percentile of such requests. A busy machine only ever adds time, so the best round is the model's."""
        rounds = (sorted(milliseconds() for _ in range(requests)) for _ in range(_TIMED_ROUNDS))
        rank = self.percentile / 100 * (requests - 1)
        below, above = floor(rank), ceil(rank)
        return min(times[below] + (rank - below) * (times[above] - times[below]) for times in rounds)


class GateSettings(Settings):
    margin: float = Field(
        0.005,
        ge=0,
        description="How much worse a model with newer data may score, as a share of the champion's figure.",
    )
    confidence: float = Field(0.9, ge=0.5, le=0.99, description="How sure the comparison with the champion must be.")
    min_rows: int = Field(30, gt=1, description="With fewer test rows there is no verdict.")
    slices: Names = Field([], description="The model may not be clearly worse for any common value of these columns.")
    floors: dict[MetricName, float] = Field({}, description="Figures to reach in any case, such as `{auc: 0.7}`.")
    latency: LatencyBound | None = None
