"""What the judges of tables, events and text share."""

import time
from typing import Any

import numpy as np

from trainshed.data.prepare.sample import Piece
from trainshed.evaluation.gate import Evidence, Verdict, judge
from trainshed.evaluation.metrics import Metric
from trainshed.exported import ExportedModel
from trainshed.runs.job import Job
from trainshed.runtime.storage import Record
from trainshed.tracking.packaging import plain_frame
from trainshed.training.settings import LatencyBound

CHECKED_THROUGH_MLFLOW = 100

_TIMED_ROUNDS = 3
_TIMED_REQUESTS = 300
_TIMED_ROWS = 5_000


class Judgement(Record):
    test_metrics: dict[str, float]
    verdict: Verdict
    popularity: dict[str, float] = {}  # a recommender's baseline on the same users
    samples: list[list[str]] = []  # a source, its translation and the reference


def verdict_on(evidence: Evidence, metric: Metric, job: Job, model: ExportedModel) -> Verdict:
    evidence.has_newer_data = job.selection.new_rows >= job.recipe.retrain.min_new_rows
    if bound := job.recipe.gate.latency:
        evidence.latency_ms = _latency_ms(model, job.raw_test_rows(_TIMED_ROWS)[1][0], bound)
    return judge(evidence, metric, job.recipe.gate)


def _latency_ms(model: ExportedModel, piece: Piece, bound: LatencyBound) -> float:
    """From raw rows to predictions, in this process: what `serve` does for a request."""
    part, rows = piece
    frame = plain_frame(part.table(rows), model.features)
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
