"""Evaluating a table's model, for which the unit is a row."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainshed.data.prepare.sample import PartRows
from trainshed.evaluation.agreement import check_answers
from trainshed.evaluation.gate import Evidence
from trainshed.evaluation.metrics import METRICS, Metric, evaluate, metrics_of
from trainshed.evaluation.onnx_runtime import ONNX_FILE, OnnxScorer
from trainshed.exported import ExportedModel
from trainshed.kinds.evaluation import Evaluation, Exam, Findings, HeldOut, untouched
from trainshed.runtime.columns.cells import Cells
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.features import Features
from trainshed.runtime.encoding.objectives import Goal
from trainshed.runtime.encoding.target import Target
from trainshed.runtime.errors import FileError
from trainshed.runtime.predictor import rows_at_once

GATE_ROWS = 100_000
_CHECKED_ROWS = 5_000
_SLICES_PER_COLUMN = 20


class RowExam(Exam):
    def take(self, cells: Cells) -> pd.DataFrame:
        features = self.model.features.model_copy()
        features.weight = features.weight if features.weight and cells.has(features.weight) else None
        (labels, weights), scores = features.labels_and_weights(cells), self.model.scores(cells.table)
        is_usable = ~cells.bad & ~np.isnan(labels) & (weights > 0)
        if features.target.column:
            usable, names = (
                (features.target, scores[is_usable], labels[is_usable]),
                metrics_of(features.target.objective),
            )
            self.blocks.append(({name: METRICS[name].of_rows(*usable) for name in names}, weights[is_usable]))
        self.note_labels(cells, np.where(is_usable, labels, np.nan))
        return features.target.predictions(scores)

    def note_labels(self, cells: Cells, labels: Floats) -> None:
        """NaN stands for a row that does not count."""


class TableEvaluation(Evaluation):
    exam: type[Exam] = RowExam

    def goal(self, features: Features) -> Goal:
        return features.target.objective

    def findings(self, test: HeldOut, model: ExportedModel, metric: Metric) -> Findings:
        _check_export(test, model)
        target, rows, (chosen, pieces) = model.features.target, test.data.rows("test"), test.raw(GATE_ROWS)
        weights, labels = rows.weights.astype(np.float64), rows.labels[chosen]
        metrics = evaluate(target, test.scores, rows.labels, weights) if target.column else {}
        evidence = Evidence(labels, weights[chosen], labels, labels, metrics=metrics)
        if metric.name not in metrics_of(target.objective):  # a ranking's
            return Findings(evidence, metric, metrics)
        if metric.name == "pinball" and test.champion and test.champion.features.target.quantiles != target.quantiles:
            metric = METRICS["mae"]  # which both can be measured by
        unset = target.model_copy(update={"threshold": 0.5})
        evidence.challenger = metric.of_rows(target, test.scores[chosen], labels)
        evidence.constant = metric.of_rows(unset, target.constant_scores(len(chosen)), labels)
        evidence.slices = _slices(pieces, test.recipe.gate.slices)
        if test.champion:
            with test.champion.in_sequence():
                evidence.champion, evidence.champion_fault = _of_champion(test.champion, pieces, target, metric, labels)
        return Findings(evidence, metric.of_statistics, metrics)


def _check_export(test: HeldOut, model: ExportedModel) -> None:
    target, (chosen, pieces) = model.features.target, test.raw(_CHECKED_ROWS)
    expected = target.predictions(test.scores[chosen])
    with model.in_sequence():
        check_answers(pd.concat([model.predict(part.table(rows)) for part, rows in pieces]), expected, target.scale)
    if (model.data / ONNX_FILE).exists():
        encoded = test.data.rows("test")[chosen]
        onnx_scores = np.concatenate(list(map(OnnxScorer(model.data), encoded.runs(rows_at_once(encoded)))))
        check_answers(target.predictions(onnx_scores), expected, target.scale, "ONNX")


def _of_champion(
    champion: ExportedModel, pieces: list[PartRows], target: Target, metric: Metric, labels: Floats
) -> tuple[Floats | None, str | None]:
    """Its statistics, with the challenger's classes but its own threshold and quantiles, or why there are none."""
    if not target.poses_same_question(theirs := champion.features.target):
        return None, f"the champion predicts something else ({theirs.column}, {theirs.task})"
    blocks = []
    for part, rows in pieces:
        try:
            with part.blamed(rows):
                blocks.append(target.aligned(champion.scores(part.table(rows)), theirs))
        except FileError as fault:
            return None, f"the champion cannot score the test rows ({fault})"
    threshold = theirs.threshold if target.has_same_positive(theirs) else 1 - theirs.threshold
    alike = target.model_copy(update={"threshold": threshold, "quantiles": theirs.quantiles})
    statistics = metric.of_rows(alike, np.concatenate(blocks), labels)
    statistics[~untouched(champion, pieces)] = np.nan
    return statistics, None


def _slices(pieces: list[PartRows], columns: list[str]) -> dict[str, NDArray[np.bool_]]:
    slices = {}
    for column in columns:
        blocks = [Cells(part.table(rows)).coded(column) for part, rows in pieces]
        values = pd.concat([coded.texts.take(coded.codes).to_pandas() for coded in blocks]).fillna("missing")
        for value in values.value_counts().index[:_SLICES_PER_COLUMN]:
            slices[f"{column} is {value}"] = (values == value).to_numpy(bool)
    return slices
