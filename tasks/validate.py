"""Reload the export, hold its answers to the trainer's, and put it before the gate."""

import time
from dataclasses import replace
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
from trainshed.tasks.text_evidence import TextTest
from trainshed.tracking.exported import ExportedModel
from trainshed.tracking.packaging import ExportMismatch, check_answers, plain_frame, predict_through_mlflow
from trainshed.training.checkpoints import Position
from trainshed.training.gate import Evidence, Verdict, judge
from trainshed.training.metrics import Metric, choose_metric, evaluate
from trainshed.training.onnx_runtime import ONNX_FILE, OnnxScorer
from trainshed.training.settings import TASK_METRICS, LatencyBound

_GATE_ROWS = 100_000
_CHECKED_ROWS = 5_000
_CHECKED_THROUGH_MLFLOW = 100
_SURPRISE_SCALE = 1_000  # widens the tolerance, for a sum over a sentence through many layers
_SLICES_PER_COLUMN = 20
_TIMED_ROUNDS = 3
_TIMED_REQUESTS = 300


class Judgement(Record):
    test_metrics: dict[str, float]
    verdict: Verdict
    popularity: dict[str, float] = {}  # a recommender's baseline on the same users
    samples: list[list[str]] = []  # a source, its translation and the reference


@stage
def validate(job: Job, folder: Path, position: Position) -> Judgement:
    recipe, data = job.recipe, job.data
    target, test, scores = data.encoder.features.target, data.rows("test"), job.test_scores()
    model = ExportedModel(folder)
    if model.features.translates:
        return _unless_unchanged(job, position, _judge_by_sentence(job, model, scores))
    _check_export(job, model, scores)

    chosen, pieces = job.raw_test_rows(_GATE_ROWS)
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
    metric, champion = choose_metric(data.encoder.features.goal, recipe.metric), job.intake.champion
    if champion and metric.name in TASK_METRICS[target.task]:
        with champion.in_sequence():
            evidence.champion, evidence.champion_fault = _champions_scores(champion, pieces, target)
    figures = evaluate(target.task, scores, test.labels, weights) if target.column else {}
    if model.features.has_events:
        return _judge_by_user(job, model, evidence, metric, figures, chosen)
    return _unless_unchanged(
        job, position, Judgement(test_metrics=figures, verdict=judge(evidence, metric, recipe.gate))
    )


def _unless_unchanged(job: Job, position: Position, judgement: Judgement) -> Judgement:
    verdict = judgement.verdict
    if job.is_warm and position.best_updates == 0:
        verdict.passed = False
        verdict.reason = "no update beat the champion on the validation rows; the new rows train again in the next run"
    return judgement


def _judge_by_sentence(job: Job, model: ExportedModel, surprises: Floats) -> Judgement:
    recipe, test = job.recipe, TextTest(job)
    ours, theirs = (pd.DataFrame({"surprise": own}) for own in (model.scores(test.pairs), surprises[test.chosen]))
    check_answers(ours, theirs, _SURPRISE_SCALE)
    frame = plain_frame(test.pairs[:_CHECKED_THROUGH_MLFLOW], model.features)
    if not predict_through_mlflow(model.folder, frame).equals(model.predict(frame)):
        raise ExportMismatch("the model translates differently once MLflow has loaded it")
    metric = choose_metric("translation", recipe.metric)
    evidence = test.evidence(model, metric.name)
    evidence.has_newer_data = job.selection.new_rows >= recipe.retrain.min_new_rows
    if recipe.gate.latency:
        evidence.latency_ms = _latency_ms(model, test.pieces[0], recipe.gate.latency)
    verdict = judge(evidence, metric, recipe.gate)
    return Judgement(test_metrics=evidence.figures or {}, verdict=verdict, samples=test.samples)


def _judge_by_user(
    job: Job, model: ExportedModel, by_row: Evidence, metric: Metric, figures: dict[str, float], rows: NDArray[np.int64]
) -> Judgement:
    from trainshed.tasks.user_evidence import RankingTest, by_user  # loads torch

    test, champion = RankingTest(job), job.intake.champion
    ours, popularity = test.of_model(model), test.of_popularity()
    by_row.figures = figures = _means(ours) | figures
    if metric.name in ours:
        ones = np.ones(len(ours[metric.name]))
        evidence = replace(
            by_row, labels=ones, weights=ones, challenger=ours[metric.name], constant=popularity[metric.name]
        )
        evidence.units, evidence.baseline = "users", "popularity"
        if champion and champion.features.has_events:
            evidence.champion = test.of_champion(champion, metric)
        elif champion:
            evidence.champion_fault = "the champion is no recommender"
    else:
        evidence, metric = by_user(by_row, metric, test.row_users[rows])
    verdict = judge(evidence, metric, job.recipe.gate)
    return Judgement(test_metrics=figures, verdict=verdict, popularity=_means(popularity))


def _means(by_user: dict[str, Floats]) -> dict[str, float]:
    return {name: float(values.mean()) if len(values) else np.nan for name, values in by_user.items()}


def _check_export(job: Job, model: ExportedModel, scores: Floats) -> None:
    target = model.features.target
    chosen, pieces = job.raw_test_rows(_CHECKED_ROWS)
    expected = target.predictions(scores[chosen])
    with model.in_sequence():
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
    if model.features.has_events:  # the request that matters is for a user's top ten
        frame = frame[model.features.categorical[:1]]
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
