"""Putting a constant and models of any age before the same exam, on the same rows."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import pyarrow as pa

from trainshed.data.prepare.sample import PartRows
from trainshed.data.source import Source
from trainshed.exported import ExportedModel
from trainshed.kinds.registry import kind_of
from trainshed.runtime.columns.cells import Cells
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.features import Features
from trainshed.runtime.errors import InputError
from trainshed.scoring import add_omitted

MOST_ROWS = 500_000
_SCORES_AT_ONCE = 1 << 22  # a row has one for each class


class Constant(ExportedModel):
    """The best guess from labels alone. It has as much of a model as an exam needs."""

    def __init__(self, features: Features, pieces: list[PartRows]) -> None:
        self.features = features.model_copy(deep=True)
        blocks, target = [np.zeros((2, 0))], self.features.target
        for part, rows in pieces:
            with part.blamed(rows):
                labels, weights = features.labels_and_weights(cells := Cells(part.table(rows)))
            blocks.append(np.stack([labels, weights])[:, ~cells.bad & ~np.isnan(labels) & (weights > 0)])
        labels, weights = np.concatenate(blocks, axis=1)
        if not len(labels):  # as while all rows wait for theirs
            labels, weights = np.arange(len(target.classes) or 1.0), np.ones(len(target.classes) or 1)
        if target.classes:
            totals = np.bincount(labels.astype(np.int64), weights, len(target.classes)) + weights.mean() / 2
            target.prior = (totals / totals.sum()).tolist()
        else:
            target.prior = [float(np.average(labels, weights=weights))]
            target.percentiles = np.percentile(labels, range(101), weights=weights, method="inverted_cdf").tolist()

    def scores(self, rows: pa.Table) -> Floats:
        return self.features.target.constant_scores(len(rows))

    def in_sequence(self) -> AbstractContextManager[None]:
        return nullcontext()


class Aligned(ExportedModel):
    """A model with the whole history's classes, so that it is not spared the rows of a class that it lacks."""

    def __init__(self, model: ExportedModel, constant: Constant) -> None:
        super().__init__(model.folder)
        ours, theirs = constant.features.target, model.features.target
        if ours.task != theirs.task or not ours.poses_same_question(theirs):
            raise InputError(f"it took the task to be {theirs.task}, and the whole history's is {ours.task}")
        threshold = theirs.threshold if ours.has_same_positive(theirs) else 1 - theirs.threshold
        target = ours.model_copy(update={"threshold": threshold}) if ours.classes else theirs
        self.features = model.features.model_copy(update={"target": target})
        self._theirs, self._constant = theirs, constant

    def scores(self, rows: pa.Table) -> Floats:
        scores = self.features.target.aligned(super().scores(rows), self._theirs)
        return np.where(np.isnan(scores), self._constant.scores(rows), scores)


def chosen_rows(sources: Sequence[Source], in_order: bool = False) -> Iterator[PartRows]:
    """All, or about `MOST_ROWS` of them: a sample, or else the first."""
    parts = [part for source in sources for part in source.parts()]
    share, left, random = MOST_ROWS / sum(part.size for part in parts), MOST_ROWS, np.random.default_rng(0)
    for part in parts:
        rows = np.arange(min(part.size, left)) if in_order else np.flatnonzero(random.random(part.size) < share)
        left = max(left - len(rows), 0)
        if len(rows):
            yield part, rows


def metrics_on(model: ExportedModel, pieces: list[PartRows]) -> dict[str, float]:
    """Rows whose label or weight cannot be read count for no model."""
    exam, step = kind_of(model.features).evaluation.exam(model), _SCORES_AT_ONCE // model.features.target.outputs
    with model.in_sequence():
        for part, chosen in pieces:
            for rows in np.split(chosen, range(step, len(chosen), step)):
                with part.blamed(rows):
                    add_omitted(cells := Cells(part.table(rows)), part, model.features)
                    exam.take(cells)
    return exam.final_metrics()
