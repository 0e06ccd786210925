"""K-fold cross-validation. A finished fold stays on disk, so an interrupted run goes on where it stopped."""

import logging
import time
import uuid
from collections.abc import Iterator
from itertools import accumulate
from operator import getitem
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa

from trainshed.data.prepare.prepared import Prepared
from trainshed.data.splits.selection import Fold, Selection
from trainshed.data.writers import write_rows
from trainshed.evaluation.metrics import describe, evaluate
from trainshed.home import Home
from trainshed.kinds.registry import kind_of
from trainshed.models.fitting import fitted
from trainshed.recipe.schema import Recipe
from trainshed.result import FoldsResult
from trainshed.runs.inputs import RunInputs
from trainshed.runs.locks import RunLock
from trainshed.runs.reports.data_facts import data_facts, facts_section, log_facts
from trainshed.runs.reports.markdown import table
from trainshed.runs.reports.run_record import begin, finish
from trainshed.runs.stage import stage
from trainshed.runtime.arrow_files import read_arrow, write_arrow
from trainshed.runtime.columns.cells import Cells
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.errors import InputError
from trainshed.runtime.storage import Document, Record, fingerprint, publishing, remove
from trainshed.tracking.journal import Journal
from trainshed.tracking.runs import log_files, log_setup
from trainshed.training.checkpoints import Checkpoints

log = logging.getLogger(__name__)

PREDICTIONS = "out-of-fold.parquet"
_ONE_FOLDS = "predictions.arrow"
_CELLS_AT_ONCE = 1 << 23


class Plan(Record):
    recipe: Recipe
    inputs: RunInputs
    selection: Selection
    folds: int
    folder: Path
    token: str  # finds its MLflow run

    def results_of(self, fold: int) -> Path:
        return self.folder / f"held-out-{fold}"


class FoldMetrics(Document):
    FILE: ClassVar[str] = "figures.json"
    metrics: dict[str, float]
    facts: dict[str, str] = {}


@stage
def plan_folds(inputs: RunInputs, folds: int) -> Plan:
    recipe = inputs.recipe
    if not recipe.model.SCORES_ROWS or recipe.train.start_from or recipe.train.snapshots:
        raise InputError("crossvalidate is for the families that take a table, without train.start_from or snapshots")
    if recipe.train.all_workers > 1:
        raise InputError("crossvalidate runs in one process; add train.workers=1 train.nodes=1")
    if not (sources := [source for source in inputs.sources if source.split == "train"]):
        raise InputError(f"every training file is set aside; see `trainshed status {recipe.name}`")
    if recipe.data.time:
        log.warning("Folds mix old rows with new, so their figures may be better than a forecast would be")
    if len(sources) < len(inputs.sources):
        log.info("The folds are drawn from data.train alone")
    recipe = recipe.model_copy(update={"data": recipe.data.model_copy(update={"valid": [], "test": []})})
    selection = kind_of(recipe.data).preparation.select(sources, recipe.data, None, time.time(), 0)
    selection.champions_target = inputs.champion.features.target if inputs.champion else None
    key = fingerprint([source.digest for source in sources], selection.splitter, recipe.learning_key, folds)
    folder = Home.current().jobs(recipe.name) / f"folds-{key}"
    for other in folder.parent.glob("folds-*"):
        if other != folder:
            remove(other)
    return Plan(recipe=recipe, inputs=inputs, selection=selection, folds=folds, folder=folder, token=uuid.uuid4().hex)


@stage
def train_fold(plan: Plan, index: int) -> None:
    recipe, scratch = plan.recipe, plan.folder / "under-way" / str(index)
    if plan.results_of(index).exists():
        log.info("Fold %d of %d is done already", index + 1, plan.folds)
        return
    fold = Fold(index=index, count=plan.folds, id=recipe.data.id, valid_share=recipe.data.split.valid)
    selection = plan.selection.model_copy(update={"fold": fold})
    data = kind_of(recipe.data).preparation.prepare(selection, recipe.data, scratch)
    facts = data_facts(data, plan.inputs)
    log_facts(facts if index == 0 else {})
    with fitted(recipe.family, data, recipe.train, Checkpoints(scratch / "checkpoints")) as (learner, _):
        scores, test, target = learner.scores("test"), data.rows("test"), learner.calibrated_target()
    metrics = evaluate(target, scores, test.labels, test.weights.astype(np.float64))
    log.info("Fold %d of %d: %s", index + 1, plan.folds, describe(metrics))
    with publishing(plan.results_of(index)) as draft:
        FoldMetrics(metrics=metrics, facts=facts).write(draft)
        write_arrow(_predictions(data.with_target(target), selection, fold, scores), draft / _ONE_FOLDS)
    remove(scratch)


def _predictions(data: Prepared, selection: Selection, fold: Fold, scores: Floats) -> pa.Table:
    """`place` counts the rows of all files."""
    target, labels, blocks = data.encoder.features.target, data.rows("test").labels, []
    sizes = [source.manifest.rows for source in selection.sources]
    starts = dict(zip((source.path for source in selection.sources), accumulate(sizes, initial=0), strict=False))
    for part, rows in data.raw_test_rows(selection, len(scores))[1]:
        path, numbers = part.source.path, part.span.start + rows + 1
        block = {"place": starts[path] + numbers, "file": pa.repeat(path, len(rows)), "row": numbers}
        if fold.id:
            ids = Cells(part.table(rows)).coded(fold.id)
            block["id"] = ids.texts.take(ids.codes)
        blocks.append(pa.table(block))
    places = pa.concat_tables(blocks)
    answers = {
        "fold": np.full(len(scores), fold.index + 1),
        "label": target.values_of(labels),
        **target.answers(scores),
    }
    return pa.table(dict(zip(places.column_names, places.columns, strict=True)) | answers)


def _in_order_of_files(folds: list[pa.Table]) -> Iterator[pd.DataFrame]:
    """Each fold is in that order already, so a block has a stretch of each."""
    places, step = [np.asarray(fold["place"]) for fold in folds], _CELLS_AT_ONCE // folds[0].num_columns
    for start in range(0, max(place[-1] for place in places) + 1, step):
        stretches = (slice(*place.searchsorted([start, start + step])) for place in places)
        if block := pa.concat_tables(map(getitem, folds, stretches)):
            yield block.sort_by("place").drop_columns("place").to_pandas()


@stage
def log_folds(plan: Plan, run_lock: RunLock) -> FoldsResult:
    name, folders = plan.recipe.name, [plan.results_of(fold) for fold in range(plan.folds)]
    metrics = pd.DataFrame([FoldMetrics.read(folder).metrics for folder in folders]).dropna(axis=1)
    predictions = _in_order_of_files([read_arrow(folder / _ONE_FOLDS) for folder in folders])
    rows = write_rows(predictions, plan.folder / "logged" / PREDICTIONS)
    run = begin(run_lock, plan.token, "crossvalidate", f"crossvalidate-{plan.folds}")
    log_setup(run, plan.recipe, {"folds": plan.folds}, plan.selection.sources)
    result = FoldsResult(
        folds=plan.folds,
        rows=rows,
        mean=metrics.mean().to_dict(),
        deviation=metrics.std().to_dict(),
        by_fold=metrics.to_dict("list"),
        run_id=run.id,
        run_url=run.url,
    )
    journal = Journal(run, plan.folder)
    for metric, values in result.by_fold.items():
        summary = {"mean": result.mean[metric], "std": result.deviation[metric], "median": float(np.median(values))}
        journal.record({f"cv_{kind}_{metric}": value for kind, value in summary.items()}, 0)
        for fold, value in enumerate(values, 1):
            journal.record({f"fold_{metric}": value}, fold)
    journal.deliver()

    titled = metrics.set_axis(range(1, plan.folds + 1)).T.assign(Mean=metrics.mean(), Deviation=metrics.std()).T
    cells = ([str(title), *(f"{value:.4f}" for value in values)] for title, values in titled.iterrows())
    text = f"## {plan.folds} folds of {result.rows:,} rows\n\n{table(['Fold', *result.mean], cells)}"
    text += f"\n\n{facts_section(FoldMetrics.read(folders[0]).facts, 'Data of the first fold')}"
    log_files(run, plan.folder / "logged")
    finish(run, f"crossvalidate-{name}", text)
    remove(plan.folder)
    return result
