"""Evaluating a table's model, for which the unit is a row."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainshed.data.prepare.sample import PartRows
from trainshed.data.splits.selection import Selection
from trainshed.evaluation.agreement import check_answers
from trainshed.evaluation.comparison import NOISE, skill
from trainshed.evaluation.gate import Anchor, Evidence, Verdict
from trainshed.evaluation.metrics import METRICS, Metric, evaluate, metrics_of
from trainshed.evaluation.onnx_runtime import ONNX_FILE, OnnxScorer
from trainshed.exported import ExportedModel
from trainshed.kinds.evaluation import Evaluation, Exam, Findings, HeldOut
from trainshed.kinds.table.anchor_rows import ANCHOR_ROWS, MOST_PARTS, AnchorRows
from trainshed.kinds.table.judged_rows import as_judged, keep_judged
from trainshed.runtime.columns.cells import Cells
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.features import Features
from trainshed.runtime.encoding.objectives import Goal
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.encoding.target import Target
from trainshed.runtime.errors import FileError
from trainshed.runtime.predictor import rows_at_once

GATE_ROWS = 100_000
_CHECKED_ROWS = 5_000
_MOST_KEPT_SCORES = 1_000_000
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
        _check_export(test.refitted or test, model)
        target, rows, (chosen, pieces) = model.features.target, test.data.rows("test"), test.raw(GATE_ROWS)
        weights, labels = rows.weights.astype(np.float64), rows.labels[chosen]
        metrics = evaluate(target, test.scores, rows.labels, weights) if target.column else {}
        evidence = Evidence(labels, weights[chosen], labels, labels, metrics=metrics)
        if metric.name not in metrics_of(target.objective):  # a ranking's
            return Findings(evidence, metric, metrics)
        if metric.name == "pinball" and test.champion and test.champion.features.target.quantiles != target.quantiles:
            metric = METRICS["mae"]  # which both can be measured by
        judged = test.data.encoder.features.target  # a refit's constant knows the test rows
        unset = target.model_copy(update={"threshold": 0.5, "prior": judged.prior, "percentiles": judged.percentiles})
        evidence.challenger = metric.of_rows(target, test.scores[chosen], labels)
        evidence.constant = metric.of_rows(unset, unset.constant_scores(len(chosen)), labels)
        evidence.slices = _slices(pieces, test.recipe.gate.slices)
        if test.validated and not test.champion:
            evidence.validated = partial(_validated, test.validated, target, unset, metric)
        if test.champion:
            with test.champion.in_sequence():
                evidence.champion, evidence.champion_fault = _of_champion(test.champion, pieces, target, metric, labels)
            evidence.anchor = None if evidence.champion_fault else _anchor(test, test.champion, model, metric)
        return Findings(evidence, metric.of_statistics, metrics)

    def as_judged(
        self, model: ExportedModel, pieces: list[PartRows], scores: Floats
    ) -> tuple[Floats, NDArray[np.bool_]]:
        return as_judged(model, pieces, scores)

    def anchored(self, champion: ExportedModel, selection: Selection) -> dict[str, list[int]]:
        kept = AnchorRows.read(champion.data)
        return {source.path: kept.places_in(source.path) for source in selection.sources} if kept else {}

    def keep(self, test: HeldOut, model: ExportedModel, verdict: Verdict) -> None:
        super().keep(test, model, verdict)
        if not model.family.SCORES_ROWS:
            return
        features, champion, most = model.features, test.champion, _MOST_KEPT_SCORES // model.features.target.outputs
        if test.refitted:
            chosen, pieces = test.raw(min(GATE_ROWS, most))
            keep_judged(model, test.refitted.data.rows("test")[chosen], pieces, test.scores[chosen])
        chosen, pieces = test.raw(min(ANCHOR_ROWS, most))
        if len(pieces) > MOST_PARTS:  # the newest
            pieces = pieces[-MOST_PARTS:]
            chosen = chosen[-sum(len(rows) for _, rows in pieces) :]
        anchor = AnchorRows.of(pieces, features.columns, test.scores[chosen])
        # Once a model has passed that is clearly worse on them, the older rows are of another world.
        is_valid = verdict.anchor and not verdict.anchor.is_clearly_worse(test.recipe.gate.margin)
        older = champion and champion.features.columns == features.columns and AnchorRows.read(champion.data)
        (anchor.after(older) if is_valid and older else anchor).write(model.data)


def _check_export(test: HeldOut, model: ExportedModel) -> None:
    target, (chosen, pieces) = model.features.target, test.raw(_CHECKED_ROWS)
    expected = target.predictions(test.scores[chosen])
    with model.in_sequence():
        check_answers(pd.concat([model.predict(part.table(rows)) for part, rows in pieces]), expected, target.scale)
    if (model.data / ONNX_FILE).exists():
        encoded = test.data.rows("test")[chosen]
        onnx_scores = np.concatenate(list(map(OnnxScorer(model.data), encoded.runs(rows_at_once(encoded)))))
        check_answers(target.predictions(onnx_scores), expected, target.scale, "ONNX")


def _validated(scored: Callable[[], tuple[Floats, Rows]], target: Target, unset: Target, metric: Metric) -> Evidence:
    scores, rows = scored()
    kept = slice(None, None, -(-len(rows) // GATE_ROWS))
    scores, labels = scores[kept], rows.labels[kept]
    constant = metric.of_rows(unset, unset.constant_scores(len(labels)), labels)
    return Evidence(labels, rows.weights[kept].astype(np.float64), metric.of_rows(target, scores, labels), constant)


def _of_champion(
    champion: ExportedModel, pieces: list[PartRows], target: Target, metric: Metric, labels: Floats
) -> tuple[Floats | None, str | None]:
    """Its statistics, with the challenger's classes but its own threshold and quantiles, or why there are none."""
    if not target.poses_same_question(theirs := champion.features.target):
        return None, f"the champion predicts something else ({theirs.column}, {theirs.task})"
    try:
        scores = _scores(champion, pieces)
    except FileError as fault:
        return None, f"the champion cannot score the test rows ({fault})"
    scores, is_fair = as_judged(champion, pieces, scores)
    statistics = metric.of_rows(_with_its_own(theirs, target), target.aligned(scores, theirs), labels)
    statistics[~is_fair] = np.nan
    return statistics, None


def _scores(model: ExportedModel, pieces: list[PartRows]) -> Floats:
    blocks = []
    for part, rows in pieces:
        with part.blamed(rows):
            blocks.append(model.scores(part.table(rows)))
    return np.concatenate(blocks)


def _with_its_own(theirs: Target, target: Target) -> Target:
    threshold = theirs.threshold if target.has_same_positive(theirs) else 1 - theirs.threshold
    return target.model_copy(update={"threshold": threshold, "quantiles": theirs.quantiles})


def _anchor(test: HeldOut, champion: ExportedModel, model: ExportedModel, metric: Metric) -> Anchor | None:
    features, theirs, kept = model.features, champion.features.target, AnchorRows.read(champion.data)
    target = features.target
    if not kept or model.family.is_stateful or (target.classes, target.quantiles) != (theirs.classes, theirs.quantiles):
        return None
    kept, pieces = kept.still_in(test.selection, champion.features.columns)
    if len(kept) < test.recipe.gate.min_rows:
        return None
    try:
        scores, read = _scores(model, pieces), []
        for part, rows in pieces:
            with part.cells(rows) as cells:
                read.append(features.labels_and_weights(cells))
    except FileError:  # in rows that the run itself passes over
        return None
    labels, weights = map(np.concatenate, zip(*read, strict=True))
    is_usable = ~np.isnan(labels) & (weights > 0)
    labels, weights, scores, earlier = (
        found[is_usable] for found in (labels, weights, scores, kept.scores.astype(np.float64))
    )
    if len(labels) < test.recipe.gate.min_rows:
        return None
    before, now = (skill(target, found, labels) * np.sqrt(len(labels)) for found in (earlier, scores))
    statistics = metric.of_rows(target, scores, labels), metric.of_rows(_with_its_own(theirs, target), earlier, labels)
    return Anchor(labels, weights, *statistics, is_contradicted=before > 2 * NOISE and now < before / 4)


def _slices(pieces: list[PartRows], columns: list[str]) -> dict[str, NDArray[np.bool_]]:
    slices = {}
    for column in columns:
        blocks = [Cells(part.table(rows)).coded(column) for part, rows in pieces]
        values = pd.concat([coded.texts.take(coded.codes).to_pandas() for coded in blocks]).fillna("missing")
        for value in values.value_counts().index[:_SLICES_PER_COLUMN]:
            slices[f"{column} is {value}"] = (values == value).to_numpy(bool)
    return slices
