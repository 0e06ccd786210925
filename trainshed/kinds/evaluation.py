"""A model's statistics for each unit of some rows, such as a row, a user or a sentence. Metrics follow from those."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainshed.data.prepare.prepared import Prepared
from trainshed.data.prepare.sample import PartRows
from trainshed.data.splits.selection import Selection
from trainshed.evaluation.gate import Evidence, Verdict
from trainshed.evaluation.metrics import METRICS, Metric
from trainshed.exported import ExportedModel
from trainshed.recipe.schema import Recipe
from trainshed.runtime.columns.cells import Cells
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.features import Features
from trainshed.runtime.encoding.objectives import Goal
from trainshed.runtime.encoding.rows import Rows

Statistics = dict[str, Floats]  # by metric


@dataclass
class HeldOut:
    """A run's test rows."""

    recipe: Recipe
    data: Prepared
    selection: Selection
    scores: Floats  # the trainer's own, with the best weights
    champion: ExportedModel | None
    validated: Callable[[], tuple[Floats, Rows]] | None = None  # the scores that it stopped by, and their rows
    refitted: "HeldOut | None" = None  # the same rows, for the model that was exported in the judged one's place

    def raw(self, most: int) -> tuple[NDArray[np.int64], list[PartRows]]:
        """A sample, or for a model whose answers depend on the rows before, the first."""
        return self.data.raw_test_rows(self.selection, most, self.recipe.model.is_stateful)


@dataclass
class Findings:
    evidence: Evidence
    metric: Metric  # which may take the evidence's statistics as they are
    test_metrics: dict[str, float]
    popularity: dict[str, float] = field(default_factory=dict)  # a recommender's baseline on the same users
    samples: list[list[str]] = field(default_factory=list)  # a source, its translation and the reference


class Exam(ABC):
    """Labelled files, a block at a time."""

    def __init__(self, model: ExportedModel) -> None:
        self.model = model
        self.blocks: list[tuple[Statistics, Floats]] = []  # with the units' weights

    @abstractmethod
    def take(self, cells: Cells) -> pd.DataFrame:
        """Note the block's statistics, and return its predictions."""

    def metrics(self, blocks: slice = slice(None)) -> dict[str, float]:
        found = self.blocks[blocks]
        if not len(weights := np.concatenate([np.zeros(0), *(weights for _, weights in found)])):
            return {}
        return reduced({name: np.concatenate([block[name] for block, _ in found]) for name in found[0][0]}, weights)

    def final_metrics(self) -> dict[str, float]:
        return self.metrics()


class Evaluation(ABC):
    exam: type[Exam]

    @abstractmethod
    def goal(self, features: Features) -> Goal: ...

    @abstractmethod
    def findings(self, test: HeldOut, model: ExportedModel, metric: Metric) -> Findings:
        """For the gate. Raises ExportMismatch unless the model gives the trainer's scores."""

    def as_judged(
        self, model: ExportedModel, pieces: list[PartRows], scores: Floats
    ) -> tuple[Floats, NDArray[np.bool_]]:
        """From its scores for these rows to those from before it had learnt them, and which rows have such."""
        return scores, untouched(model, pieces)

    def anchored(self, champion: ExportedModel, selection: Selection) -> dict[str, list[int]]:
        """By path, the places of the older rows on which the gate will check a challenger."""
        return {}

    def keep(self, test: HeldOut, model: ExportedModel, verdict: Verdict) -> None:
        """Leave with the model what later gates need of this one."""
        if verdict.passed:  # a person who promotes another has accepted its step
            verdict.record.write(model.data)


def reduced(statistics: Statistics, weights: Floats) -> dict[str, float]:
    return {name: METRICS[name].reducer(values)(weights) for name, values in statistics.items()}


def untouched(champion: ExportedModel, pieces: list[PartRows]) -> NDArray[np.bool_]:
    """Which of the rows it neither trained nor stopped on."""
    return np.concatenate([champion.lineage.untouched(part.source, part.span)[rows] for part, rows in pieces])
