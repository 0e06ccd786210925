"""How well the champion's scores suit some labels, row by row, for comparing two readings of the same rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from trainshed.evaluation.comparison import skill
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.target import Target


class Gain(NamedTuple):
    share: float  # of the loss
    sigmas: float


def gain(before: Floats, after: Floats) -> Gain:
    return Gain(1 - after.mean() / (before.mean() or np.inf), sigmas(before - after))


def sigmas(values: Floats) -> float:
    """How many standard errors their mean is above zero."""
    return float(values.mean() * np.sqrt(len(values)) / (values.std() + 1e-12))


@dataclass
class Fit:
    target: Target
    scores: Floats  # one a row, or one for each class; without quantiles
    labels: Floats

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | np.ndarray) -> "Fit":
        return Fit(self.target, self.scores[rows], self.labels[rows])

    @property
    def chances(self) -> Floats:
        """[rows, classes]"""
        return self.scores if self.scores.ndim == 2 else np.column_stack([1 - self.scores, self.scores])

    @cached_property
    def _pairs(self) -> tuple[Floats, Floats]:
        if self.scores.ndim == 2:
            return self.scores, (self.labels[:, None] == np.arange(self.scores.shape[1])).astype(np.float64)
        return self.scores[:, None], self.labels[:, None]

    @cached_property
    def errors(self) -> Floats:
        """Brier's score or the absolute error, neither of which a few rows can sway."""
        scores, truth = self._pairs
        return np.asarray((np.abs(scores - truth) ** (2 if self.target.classes else 1)).sum(axis=1))

    @cached_property
    def _standardised(self) -> tuple[Floats, Floats]:
        def standardised(values: Floats) -> Floats:
            if not self.target.classes:
                values = values.clip(
                    *np.quantile(values, [0.02, 0.98]) if len(np.unique(values)) > 50 else (None, None)
                )
            values = values - values.mean(axis=0)
            return np.asarray(values / (np.sqrt(np.sum(values**2) / len(values)) + 1e-12))

        return standardised(self._pairs[0]), standardised(self._pairs[1])

    @cached_property
    def skill(self) -> float:
        return skill(self.target.model_copy(update={"quantiles": ()}), self.scores, self.labels)

    @cached_property
    def misorder(self) -> Floats:
        """The squared error that is left once the scores have the labels' level and scale, which seasons move."""
        scores, truth = self._standardised
        return np.asarray(((truth - np.sum(scores * truth) / len(self) * scores) ** 2).sum(axis=1))

    @cached_property
    def agreement(self) -> Floats:
        """Each row's part in the skill."""
        return np.asarray(np.multiply(*self._standardised).sum(axis=1))
