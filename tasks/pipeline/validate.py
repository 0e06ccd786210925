"""Reload the export, hold its answers to the trainer's, and put it before the gate."""

import time
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa

from trainshed.evaluation.agreement import check_answers
from trainshed.evaluation.gate import Judgement, judge
from trainshed.evaluation.metrics import choose_metric
from trainshed.evaluation.settings import LatencyBound
from trainshed.evaluation.track_record import TrackRecord
from trainshed.exported import ExportedModel
from trainshed.kinds.evaluation import HeldOut
from trainshed.kinds.registry import kind_of
from trainshed.runs.exporting import Trained
from trainshed.runs.fits import Fit
from trainshed.runs.job import Job
from trainshed.runs.stage import stage
from trainshed.runtime.columns.names import ColumnNames
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.errors import listing
from trainshed.runtime.roles import ROLES
from trainshed.tracking.packaging import predict_through_mlflow
from trainshed.training.checkpoints import read_state
from trainshed.training.tabular import TabularLearner

_CHECKED_THROUGH_MLFLOW = 100
_TIMED_REQUESTS = 300
_TIMED_ROWS = 5_000


@stage
def validate(job: Job, folder: Path, trained: Trained) -> Judgement:
    model, recipe, champion = ExportedModel(folder), job.recipe, job.champion
    test, evaluation = _held_out(job, job.judged), kind_of(model.features).evaluation
    test.validated = partial(_validated, job) if recipe.model.SCORES_ROWS else None
    test.refitted = _held_out(job, trained.fit) if trained.fit.selection.refit else None
    findings = evaluation.findings(test, model, choose_metric(evaluation.goal(model.features), recipe.metric))
    part, rows = test.raw(_TIMED_ROWS)[1][0]
    _check_through_mlflow(model, part.table(rows[:_CHECKED_THROUGH_MLFLOW]))
    findings.evidence.novelty = _novelty(job)
    if champion:
        is_same = recipe.learning_key == champion.origin.recipe.learning_key
        findings.evidence.is_refresh = is_same and findings.evidence.novelty is not None
        if (champion.data / TrackRecord.FILE).exists():
            findings.evidence.record = TrackRecord.read(champion.data)
    if (anchor := findings.evidence.anchor) and _has_released_files(job):
        anchor.is_contradicted = False
    if bound := recipe.gate.latency:
        findings.evidence.latency_ms = _latency_ms(model, part.table(rows), bound)
    verdict = judge(findings.evidence, findings.metric, recipe.gate)
    if objection := _giveaway(job, model) or _turned_classes(job, model) or _no_gain(job, trained):
        verdict.passed, verdict.reason = False, objection
    evaluation.keep(test, model, verdict)
    return Judgement(
        test_metrics=findings.test_metrics, verdict=verdict, popularity=findings.popularity, samples=findings.samples
    )


def _held_out(job: Job, fit: Fit) -> HeldOut:
    return HeldOut(job.recipe, fit.data, fit.selection, fit.test_scores(), job.champion)


def _validated(job: Job) -> tuple[Floats, Rows]:
    learner = cast(TabularLearner, job.lone_learner())
    learner.restore(read_state(job.checkpoints.final()))
    logits, rows = learner.held_out()
    return learner.calibrated_target().scores(logits), rows


def _has_released_files(job: Job) -> bool:
    """By releasing a file, a person has said that it is right, whatever came before."""
    known = {file.digest for file in job.champion.lineage.files} if job.champion else set()
    return bool({source.digest for source in job.selection.sources} - known & set(job.inputs.registered.released))


def _novelty(job: Job) -> str | None:
    if job.selection.new_rows >= job.inputs.min_new_rows:
        return "newer data"
    is_asked_anew = job.champion and job.recipe.asks_otherwise(job.champion.origin.recipe)
    return "the answers that the recipe now asks for" if is_asked_anew else None


def _check_through_mlflow(model: ExportedModel, rows: pa.Table) -> None:
    frame = kind_of(model.features).requests.plain_frame(rows, model.features)
    if (is_filled := frame.notna().any(axis=1).to_numpy()).any():  # the others are empty without their labels
        loaded, direct = predict_through_mlflow(model.folder, frame), model.predict(rows)
        check_answers(loaded[is_filled], direct[is_filled], model.features.target.scale, "MLflow")


def _latency_ms(model: ExportedModel, rows: pa.Table, bound: LatencyBound) -> float:
    """From raw rows to predictions, in this process: what `serve` does for a request."""
    requests = kind_of(model.features).requests
    frame = requests.plain_frame(rows, model.features)[requests.needed_columns(model.features)]
    records: list[Any] = frame.to_dict("records")
    random = np.random.default_rng(0)

    def milliseconds() -> float:
        request = [records[row] for row in random.integers(len(records), size=bound.rows)]
        started = time.perf_counter()
        model.predict_records(request)
        return 1_000 * (time.perf_counter() - started)

    return bound.of(milliseconds, _TIMED_REQUESTS)


def _no_gain(job: Job, trained: Trained) -> str | None:
    if job.is_warm and trained.position.best_updates == 0 and job.recipe.model.LEARNS_BY_UPDATES:
        return "no update beat the champion on the validation rows; the new rows train again in the next run"
    return None


def _giveaway(job: Job, model: ExportedModel) -> str | None:
    """No test can tell such a column from a good one: only a person knows when it is filled in."""
    champion = job.champion
    accepted = [name for names in job.recipe.data.declared_roles.values() for name in names]
    columns = ColumnNames(model.features.notation)
    known = {columns.find(name) for name in accepted + (champion.features.columns if champion else [])}
    if not (doubted := [name for name in job.data.contents.giveaways if name not in known]):
        return None
    role = next(role for role, names in model.features.roles.items() if doubted[0] in names)
    return (
        f"{listing(map(repr, doubted))} alone gives away the label; list it under data.ignore, "
        f"or under data.{ROLES[role].setting} if it is known at prediction time"
    )


def _turned_classes(job: Job, model: ExportedModel) -> str | None:
    ours, theirs = model.features.target, job.champion and job.champion.features.target
    if not (theirs and ours.poses_same_question(theirs)) or ours.has_same_positive(theirs):
        return None
    return (
        f"its probability is that of {ours.classes[1]!r}, and the champion's that of {theirs.classes[1]!r}; "
        "once its callers are ready, promote this version by hand with `trainshed promote`"
    )
