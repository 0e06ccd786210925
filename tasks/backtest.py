"""A backtest's own stages. The retrains between them are the pipeline's."""

import logging
import shutil
import uuid
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from trainshed.data.prepare.labels import choose_target
from trainshed.data.prepare.sample import PartRows
from trainshed.data.splits.selection import Selection
from trainshed.evaluation.metrics import choose_metric, defined
from trainshed.exported import ExportedModel
from trainshed.home import Home
from trainshed.kinds.registry import kind_of
from trainshed.recipe.schema import Recipe
from trainshed.result import BacktestResult, Replayed
from trainshed.runs.backtest.periods import cut
from trainshed.runs.backtest.plan import NAME, Plan, quietly_in
from trainshed.runs.backtest.rivals import Aligned, Constant, chosen_rows, metrics_on
from trainshed.runs.inputs import RunInputs
from trainshed.runs.listing import Listing
from trainshed.runs.locks import RunLock
from trainshed.runs.reports.backtest_report import write_report
from trainshed.runs.reports.run_record import begin, finish
from trainshed.runs.stage import stage
from trainshed.runtime.encoding.features import Features
from trainshed.runtime.errors import InputError
from trainshed.runtime.storage import fingerprint, link_or_copy, publishing, remove
from trainshed.tasks.pipeline.ingest import ingest
from trainshed.tracking.downloads import fetch_version
from trainshed.tracking.journal import Journal
from trainshed.tracking.registry.model import RegisteredModel
from trainshed.tracking.registry.versions import read_registered
from trainshed.tracking.runs import log_files, log_setup

log = logging.getLogger(__name__)


def check_replayable(recipe: Recipe) -> None:
    if not recipe.model.SCORES_ROWS:
        raise InputError(
            f"backtest is for the families that take a table: a {recipe.model.family} has no constant prediction, "
            "which stands in for a period without a live model"
        )
    if recipe.train.all_workers > 1:
        raise InputError("backtest runs in one process; add train.workers=1 train.nodes=1")
    if recipe.data.split.valid_from:
        raise InputError(
            "data.split: with fixed cut-off dates no new row would ever train; "
            "add data.split.valid_from=null data.split.test_from=null"
        )


@stage
def plan_backtest(listing: Listing, count: int, workplace: Path) -> Plan:
    recipe = listing.recipe
    # Training files are read once, from wherever they are. Each retrain reads the others by their paths.
    files = [(file.digest, file.split, file.split != "train" and file.path) for file in listing.files]
    folder = workplace / fingerprint(files, recipe.learning_key, recipe.gate, recipe.retrain, count, workplace)
    with suppress(FileNotFoundError):
        plan = Plan.read(folder).model_copy(update={"recipe": recipe})
        log.info("Going on with the interrupted backtest, after %d of its retrains", len(plan.replayed))
        return plan
    remove(workplace)
    log.info("Cutting the history into periods")
    with quietly_in(folder / "parsing"):
        inputs, selection, features = _whole_history(listing)
        periods, axis = cut(selection, count, folder / "periods")
    if len(periods) < 2:
        raise InputError(f"backtest: cut by {axis}, the rows make only one period")
    if recipe.retrain.rebuild_every and not selection.newest_date:
        raise InputError("retrain.rebuild_every: it is replayed by dates in data.time; add retrain.rebuild_every=null")
    plan = Plan(
        recipe=recipe,
        sources=selection.sources,
        features=features,
        metric=choose_metric(kind_of(features).evaluation.goal(features), recipe.metric).name,
        periods=periods,
        splitter=selection.splitter,
        has_dates=selection.newest_date is not None,
        folder=folder,
        token=uuid.uuid4().hex,
        notes=[f"The history was cut into {len(periods)} periods by {axis}.", *_notes(inputs)],
    )
    plan.write(folder)
    return plan


def _whole_history(listing: Listing) -> tuple[RunInputs, Selection, Features]:
    """As a first retrain finds it, which knows nothing of the live model and goes on without unreadable files."""
    recipe = listing.recipe
    data = recipe.data.model_copy(update={"window": None})
    afresh = {"recipe": recipe.model_copy(update={"data": data}), "registered": RegisteredModel(name=NAME)}
    inputs = ingest(listing.model_copy(update={**afresh, "mode": "retrain"}))

    def read() -> tuple[RunInputs, Selection, Features]:
        target = choose_target(selection := inputs.select(), data)
        target.is_never_negative = True  # where the objective needs that, each retrain checks it
        return inputs, selection, Features(target=recipe.family.asks(target), weight=data.weight)

    if (found := inputs.despite_broken_files(read)) is None:
        raise InputError("data.train: no file is usable")
    return found


def _notes(inputs: RunInputs) -> list[str]:
    recipe = inputs.recipe
    notes = {
        "Each retrain ran at the time of its newest row, which data.label_delay and retrain.rebuild_every went by.": (
            recipe.data.label_delay or recipe.retrain.rebuild_every
        ),
        "Every retrain had all of data.valid and data.test, even rows from later periods.": (
            recipe.data.valid or recipe.data.test
        ),
        "The model under train.start_from may have learnt from later periods.": recipe.train.start_from,
        "No snapshots were written.": recipe.train.snapshots,
    }
    return [
        *(note for note, applies in notes.items() if applies),
        *(f"Left out of all periods: {file.path}: {file.reason}" for file in inputs.set_aside.values()),
        *(f"Left out of all periods: {path}: it is still being written" for path in inputs.listing.unsettled),
    ]


@stage
def deliver(plan: Plan, arrived: int) -> str:
    """Let a period arrive in the scratch home. Returns the recipe's file."""
    home = Home.current()
    home.create()
    remove(home.root / "tickets")  # by an earlier flow run's, this home would tell Prefect how that one ended
    for excerpt in plan.excerpts(arrived):  # all, since a run clears from the cache what it has not used
        excerpt.put_in_cache(home)
    with publishing(file := plan.folder / "recipe.yaml") as draft:
        draft.write_text(plan.recipe_after(arrived).model_dump_json(), encoding="utf-8")
    return str(file)


@stage
def measure(plan: Plan, arrived: int, failure: str | None) -> Replayed:
    """What the retrain came to, and how the rivals do on the next period."""
    registered, period = read_registered(NAME), plan.periods[arrived]
    if failure:
        remove(Home.current().jobs(NAME))  # or the next retrain, in the same flow run, would pass for a retry
    # Not the run's own result: one that had ended just before an interruption is skipped when it is repeated.
    last = None if failure else registered.last_attempt
    live, frozen = fetch_version(NAME, registered.champion) if registered.champion else None, plan.folder / "frozen"
    if live and not frozen.exists():
        with publishing(frozen) as draft:  # retention will delete the version
            shutil.copytree(live, draft, copy_function=link_or_copy)

    pieces = list(chosen_rows(period.excerpts, plan.recipe.model.is_stateful))
    constant = Constant(plan.features, _settled_rows(plan, arrived))
    baseline, faults = metrics_on(constant, pieces), {}
    metrics = defined(baseline, "constant")
    for rival, folder in (("live", live), ("frozen", live and frozen)):
        found = baseline
        try:
            found = metrics_on(Aligned(ExportedModel(folder), constant), pieces) if folder else baseline
        except InputError as error:
            faults[rival] = plan.in_users_terms(str(error))
        metrics |= defined(found, rival)

    known = {file for earlier in plan.replayed for file in earlier.set_aside}
    set_aside = {plan.in_users_terms(file.path): file.reason for file in registered.set_aside.values()}
    return Replayed(
        period=arrived + 1,
        start=plan.spelt(period.first),
        end=plan.spelt(period.last),
        rows=period.rows,
        outcome=last.outcome if last else "failed",
        reason=plan.in_users_terms(last.reason if last else str(failure)),
        live_version=registered.champion,
        set_aside={file: plan.in_users_terms(reason) for file, reason in set_aside.items() if file not in known},
        faults=faults,
        metrics=metrics,
    )


def _settled_rows(plan: Plan, arrived: int) -> list[PartRows]:
    """Those whose labels a retrain could have had."""
    pieces, clock, delay = list(chosen_rows(plan.excerpts(arrived))), plan.clock(arrived), plan.recipe.data.label_delay
    if clock is None or delay is None:
        return pieces
    newest = clock - delay.total_seconds()
    return [(part, rows[plan.splitter.positions(part.source, part.span)[rows] <= newest]) for part, rows in pieces]


def note_progress(plan: Plan, replayed: Replayed) -> None:
    plan.replayed.append(replayed)
    plan.write(plan.folder)
    figures = BacktestResult.compared(replayed.metrics, plan.metric)
    log.info("Period %d of %d, after a retrain (%s): %s", replayed.period, len(plan.periods), replayed.outcome, figures)


@stage
def log_backtest(plan: Plan, run_lock: RunLock) -> BacktestResult:
    if all(replayed.outcome == "failed" for replayed in plan.replayed):
        raise InputError(f"every retrain failed; the last: {plan.replayed[-1].reason}")
    name = run_lock.name = plan.recipe.name
    run = begin(run_lock, plan.token, "backtest", f"backtest-{len(plan.periods)}")
    log_setup(run, plan.recipe, {"periods": len(plan.periods)}, plan.sources)
    metrics = pd.DataFrame([replayed.metrics for replayed in plan.replayed], dtype=np.float64)
    result = BacktestResult(
        metric=plan.metric,
        mean=metrics.mean().dropna().to_dict(),
        periods=plan.replayed,
        notes=plan.notes,
        run_id=run.id,
        run_url=run.url,
    )
    journal = Journal(run, plan.folder)
    journal.record({f"mean_{metric}": value for metric, value in result.mean.items()}, 0)
    for replayed in plan.replayed:
        journal.record({key: value for key, value in replayed.metrics.items() if value is not None}, replayed.period)
    journal.deliver()
    text = write_report(result, name, plan.folder / "logged")
    log_files(run, plan.folder / "logged")
    finish(run, f"backtest-{name}", text)
    return result
