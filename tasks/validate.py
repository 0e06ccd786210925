"""Reload the export, hold its answers to the trainer's, and put it before the gate."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainshed.data.cells import Cells
from trainshed.data.notation import Floats
from trainshed.data.sample import Piece
from trainshed.data.target import Target
from trainshed.errors import FileError
from trainshed.storage import Record
from trainshed.tasks.job import Job
from trainshed.tasks.stage import stage
from trainshed.tracking.exported import ExportedModel
from trainshed.tracking.packaging import check_answers, plain_frame, predict_through_mlflow
from trainshed.training.checkpoints import Position
from trainshed.training.gate import Evidence, Verdict, judge
from trainshed.training.metrics import choose_metric, evaluate
from trainshed.training.onnx_runtime import ONNX_FILE, OnnxScorer
from trainshed.training.settings import LatencyBound

_GATE_ROWS = 100_000
_CHECKED_ROWS = 5_000
_CHECKED_THROUGH_MLFLOW = 100
_SLICES_PER_COLUMN = 20
_TIMED_ROUNDS = 3
_TIMED_REQUESTS = 300


class Judgement(Record):
    test_metrics: dict[str, float]
    verdict: Verdict


@stage
def validate(job: Job, folder: Path, position: Position) -> Judgement:
    recipe, data = job.recipe, job.data
    target, test, scores = data.encoder.features.target, data.rows("test"), job.test_scores()
    model = ExportedModel(folder)
    _check_export(job, model, scores)

    chosen, pieces = data.raw_test_rows(job.selection, _GATE_ROWS)
    weights = test.weights.astype(np.float64)
    evidence = Evidence(
        labels=test.labels[chosen],
        weights=weights[chosen],
        challenger=scores[chosen],
        constant=target.constant_scores(len(chosen)),
        has_newer_data=job.selection.new_rows >= recipe.retrain.min_new_rows,
        slices=_slices(pieces, recipe.gate.slices),
    )
    if recipe.gate.latency:
        evidence.latency_ms = _latency_ms(model, pieces[0], recipe.gate.latency)
    if champion := job.intake.champion:
        evidence.champion, evidence.champion_fault = _champions_scores(champion, pieces, target)
    verdict = judge(evidence, choose_metric(target.task, recipe.train.early_stopping.metric), recipe.gate)
    if job.is_warm and position.best_updates == 0:
        verdict.passed = False
        verdict.reason = "no update beat the champion on the validation rows; the new rows train again in the next run"
    return Judgement(test_metrics=evaluate(target.task, scores, test.labels, weights), verdict=verdict)


def _check_export(job: Job, model: ExportedModel, scores: Floats) -> None:
    target = model.features.target
    chosen, pieces = job.data.raw_test_rows(job.selection, _CHECKED_ROWS)
    expected = target.predictions(scores[chosen])
    check_answers(pd.concat([model.predict(part.table(rows)) for part, rows in pieces]), expected, target.scale)
    part, rows = pieces[0]
    frame = plain_frame(part.table(rows[:_CHECKED_THROUGH_MLFLOW]), model.features)
    check_answers(predict_through_mlflow(model.folder, frame), expected[: len(frame)], target.scale)
    if (model.data / ONNX_FILE).exists():
        onnx_scores = OnnxScorer(model.data)(job.data.rows("test")[chosen])
        check_answers(target.predictions(onnx_scores), expected, target.scale, "ONNX")


def _latency_ms(model: ExportedModel, piece: Piece, bound: LatencyBound) -> float:
    """From raw rows to predictions, in this process: what `serve` does for a request."""
    part, rows = piece
    frame = plain_frame(part.table(rows[:_CHECKED_ROWS]), model.features)
    records: list[Any] = frame.to_dict("records")
    random = np.random.default_rng(0)

    def milliseconds() -> float:
        request = [records[row] for row in random.integers(len(records), size=bound.rows)]
        started = time.perf_counter()
        model.predict_records(request)
        return 1_000 * (time.perf_counter() - started)

    # A busy machine only ever adds time, so the best round is the model's.
    rounds = ([milliseconds() for _ in range(_TIMED_REQUESTS)] for _ in range(_TIMED_ROUNDS))
    return min(float(np.percentile(times, bound.percentile)) for times in rounds)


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
