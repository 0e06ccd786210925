"""How each version of a model did against the one that it replaced."""

from math import sqrt
from typing import ClassVar

import numpy as np

from trainshed.evaluation.comparison import VERY_CLEARLY, Comparison
from trainshed.runtime.storage import Document, Record

_POOLED_ROWS, _POOLED_STEPS = 10_000, 10
_KEPT_STEPS = 100


class Step(Record):
    """The gain and its standard error are shares of the champion's figure."""

    rows: int
    gain: float
    error: float
    is_refresh: bool  # the same recipe on more rows

    @classmethod
    def of(cls, comparison: Comparison, rows: int, is_refresh: bool) -> "Step":
        size = abs(comparison.theirs) or 1.0
        return cls(rows=rows, gain=comparison.gain / size, error=comparison.error / size, is_refresh=is_refresh)


class TrackRecord(Document):
    FILE: ClassVar[str] = "track-record.json"
    metric: str = ""
    steps: list[Step] = []  # the oldest first

    def then(self, step: Step, metric: str) -> "TrackRecord":
        return TrackRecord(metric=metric, steps=[*(self.steps if metric == self.metric else []), step][-_KEPT_STEPS:])

    def pooled(self) -> list[Step]:
        """The latest refreshes, until they have enough rows between them."""
        pooled: list[Step] = []
        for step in reversed(self.steps[-_POOLED_STEPS:]):
            if not step.is_refresh or sum(found.rows for found in pooled) >= _POOLED_ROWS:
                break
            pooled.append(step)
        return pooled

    def descent(self, margin: float) -> list[Step]:
        """The latest steps, if they add up to a clear loss of more than the margin."""
        for count in range(2, len(self.steps) + 1):
            steps = self.steps[-count:]
            error = sqrt(sum(step.error**2 for step in steps))
            if steps[-1].gain < 0 and sum(step.gain for step in steps) + VERY_CLEARLY * error < -margin:
                return steps
        return []


def mean_gain(steps: list[Step]) -> float:
    return float(np.average([step.gain for step in steps], weights=[step.rows for step in steps]))
