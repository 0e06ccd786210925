"""The gate's evidence for a table, in which the unit is a row."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainshed.data.prepare.sample import Piece
from trainshed.evaluation.gate import Evidence
from trainshed.evaluation.metrics import Metric, evaluate
from trainshed.evaluation.onnx_runtime import ONNX_FILE, OnnxScorer
from trainshed.exported import ExportedModel
from trainshed.runs.job import Job
from trainshed.runtime.columns.cells import Cells
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.target import Target
from trainshed.runtime.errors import FileError
from trainshed.runtime.predictor import rows_at_once
from trainshed.tasks.judgement import CHECKED_THROUGH_MLFLOW, Judgement, verdict_on
from trainshed.tracking.packaging import check_answers, plain_frame, predict_through_mlflow
from trainshed.training.settings import TASK_METRICS

_GATE_ROWS = 100_000
_CHECKED_ROWS = 5_000
_SLICES_PER_COLUMN = 20


def judge_by_row(job: Job, model: ExportedModel, metric: Metric) -> Judgement:
    evidence, _ = row_evidence(job, model, metric)
    return Judgement(test_metrics=row_figures(job, model), verdict=verdict_on(evidence, metric, job, model))


def row_figures(job: Job, model: ExportedModel) -> dict[str, float]:
    target, test = model.features.target, job.data.rows("test")
    return (
        evaluate(target.task, job.test_scores(), test.labels, test.weights.astype(np.float64)) if target.column else {}
    )


def row_evidence(job: Job, model: ExportedModel, metric: Metric) -> tuple[Evidence, NDArray[np.int64]]:
    """With the places of its rows among the test rows."""
    target, test, scores = model.features.target, job.data.rows("test"), job.test_scores()
    _check_export(job, model, scores)
    chosen, pieces = job.raw_test_rows(_GATE_ROWS)
    evidence = Evidence(
        labels=test.labels[chosen],
        weights=test.weights[chosen].astype(np.float64),
        challenger=scores[chosen],
        constant=target.constant_scores(len(chosen)),
        slices=_slices(pieces, job.recipe.gate.slices),
    )
    if (champion := job.intake.champion) and metric.name in TASK_METRICS[target.task]:
        with champion.in_sequence():
            evidence.champion, evidence.champion_fault = _champions_scores(champion, pieces, target)
    return evidence, chosen


def _check_export(job: Job, model: ExportedModel, scores: Floats) -> None:
    target = model.features.target
    chosen, pieces = job.raw_test_rows(_CHECKED_ROWS)
    expected = target.predictions(scores[chosen])
    with model.in_sequence():
        check_answers(pd.concat([model.predict(part.table(rows)) for part, rows in pieces]), expected, target.scale)
    part, rows = pieces[0]
    frame = plain_frame(part.table(rows[:CHECKED_THROUGH_MLFLOW]), model.features)
    if (is_filled := frame.notna().any(axis=1).to_numpy()).any():  # the others are empty without their labels
        answers = predict_through_mlflow(model.folder, frame)
        check_answers(answers[is_filled], expected[: len(frame)][is_filled], target.scale)
    if (model.data / ONNX_FILE).exists():
        encoded = job.data.rows("test")[chosen]
        onnx_scores = np.concatenate(list(map(OnnxScorer(model.data), encoded.runs(rows_at_once(encoded)))))
        check_answers(target.predictions(onnx_scores), expected, target.scale, "ONNX")


def _champions_scores(champion: ExportedModel, pieces: list[Piece], target: Target) -> tuple[Floats | None, str | None]:
    """The champion's scores in the challenger's terms, or why there are none."""
    if not target.poses_same_question(theirs := champion.features.target):
        return None, f"the champion predicts something else ({theirs.column}, {theirs.task})"
    blocks = []
    for part, rows in pieces:
        try:
            with part.blamed(rows):
                block = target.aligned(champion.scores(part.table(rows)), theirs)
        except FileError as fault:
            return None, f"the champion cannot score the test rows ({fault})"
        block[~champion.lineage.untouched(part.source, part.span)[rows]] = np.nan
        blocks.append(block)
    return np.concatenate(blocks), None


def _slices(pieces: list[Piece], columns: list[str]) -> dict[str, NDArray[np.bool_]]:
    slices = {}
    for column in columns:
        blocks = [Cells(part.table(rows)).coded(column) for part, rows in pieces]
        values = pd.concat([coded.texts.take(coded.codes).to_pandas() for coded in blocks]).fillna("missing")
        for value in values.value_counts().index[:_SLICES_PER_COLUMN]:
            slices[f"{column} is {value}"] = (values == value).to_numpy(bool)
    return slices
