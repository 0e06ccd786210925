"""Decide how the run starts, if at all, and turn its rows into arrays."""

import uuid

from prefect.runtime import flow_run

from trainshed.data.prepare.prepared import Prepared
from trainshed.data.splits.lineage import TEST
from trainshed.data.splits.selection import Selection
from trainshed.evaluation.metrics import choose_metric
from trainshed.exported import ExportedModel
from trainshed.home import Home
from trainshed.kinds.registry import kind_of
from trainshed.recipe.schema import Recipe
from trainshed.runs.effort import replay
from trainshed.runs.inputs import RunInputs
from trainshed.runs.job import Job
from trainshed.runs.outcomes import Skip, note_set_aside
from trainshed.runs.planning import callers_columns, planned_refit, why_continued, why_from_scratch
from trainshed.runs.reports.data_facts import data_facts, log_facts
from trainshed.runs.snapshots import open_snapshot
from trainshed.runs.stage import stage
from trainshed.runtime.columns.cells import Cells
from trainshed.runtime.errors import InputError, listing
from trainshed.runtime.storage import remove


@stage
def preprocess(inputs: RunInputs) -> Job | Skip:
    inputs = inputs.model_copy(deep=True)
    plan = inputs.despite_broken_files(lambda: _plan(inputs))
    if plan is None and inputs.listing.mode == "train":
        raise InputError(f"every training file is set aside; see `trainshed status {inputs.recipe.name}`")
    plan = plan or Skip(listing=inputs.listing, reason="no training file is usable")
    note_set_aside(inputs.listing, inputs.set_aside)
    if isinstance(plan, Job):
        log_facts(data_facts(plan.data, plan.inputs))
        remove(plan.folder)
        plan.save()
    return plan


def _plan(inputs: RunInputs) -> Job | Skip:
    recipe, champion = inputs.recipe, inputs.champion
    selection = inputs.select()
    if reason := _too_little_is_new(inputs, selection):
        return Skip(
            listing=inputs.listing,
            reason=reason,
            newest_data=selection.newest_date,
            next_label_at=selection.next_label_at,
        )
    why_afresh = why_from_scratch(inputs, selection)
    parent = champion if why_afresh is None else None
    if parent:
        selection.parent, selection.splitter.valid_stretches = parent.lineage, []
        selection.replay, selection.replay_pool = replay(recipe, selection.new_rows)
        selection.anchored = kind_of(recipe.data).evaluation.anchored(parent, selection)
    selection.callers_columns = callers_columns(inputs)
    start = f"from version {inputs.registered.champion}" if parent else f"from scratch{why_afresh}"
    if snapshot := None if parent else _snapshot(recipe):
        start = f"from {snapshot.folder}{why_afresh}"
    elif recipe.train.start_from and not parent:
        start = f"from {recipe.train.start_from}{why_afresh}"
    beginning = parent or snapshot
    data = kind_of(recipe.data).preparation.prepare(
        selection, recipe.data, Home.current().cache("prepared"), beginning.data if beginning else None
    )
    _check_recipe_suits(recipe, data, selection)
    return Job(
        token=uuid.uuid4().hex,
        inputs=inputs,
        selection=selection,
        prepared=data.folder,
        signature=data.signature,
        is_warm=parent is not None,
        refit=planned_refit(recipe, selection, data, is_continued=beginning is not None),
        start=start,
        why_continued=why_continued(inputs, selection) if parent else "",
        flow_run_id=flow_run.id,
    )


def _snapshot(recipe: Recipe) -> ExportedModel | None:
    if not recipe.train.start_from or recipe.foreign_start:
        return None
    before = (model := open_snapshot(recipe.train.start_from)).origin.recipe
    if changes := recipe.feature_changes(before) + recipe.shape_changes(before):
        raise InputError(f"train.start_from: {model.folder} was trained with another {listing(changes)}")
    return model


def _too_little_is_new(inputs: RunInputs, selection: Selection) -> str | None:
    recipe, champion, last = inputs.recipe, inputs.champion, inputs.registered.last_attempt
    if inputs.listing.mode == "train" or champion is None:
        return None
    is_tried = recipe.learning_key in (champion.origin.recipe.learning_key, last and last.learning_key)
    if recipe.data.split.valid_from and is_tried:
        return "with fixed cut-off dates, no new row could train"
    if selection.new_rows >= inputs.min_new_rows or not is_tried:
        return None
    if selection.new_rows:
        return f"{selection.new_rows:,} new rows are too few to judge (see retrain.min_new_rows)"
    if selection.next_label_at:
        return "the only new rows are younger than data.label_delay"
    return "no new rows" + (f", with {len(inputs.set_aside)} of the files set aside" if inputs.set_aside else "")


def _check_recipe_suits(recipe: Recipe, data: Prepared, selection: Selection) -> None:
    """Faults that would otherwise show only after training."""
    features = recipe.family.asking(data).encoder.features
    recipe.model.check_task(features.target.task)
    task = kind_of(features).evaluation.goal(features)
    choose_metric(task, recipe.train.early_stopping.metric)
    for name in recipe.gate.floors:
        choose_metric(task, name, "gate.floors")
    for column in recipe.gate.slices:
        try:
            Cells(next(selection.pieces(TEST))[0].table()).coded(column)
        except InputError as error:
            raise InputError(f"gate.slices: {error}") from None
