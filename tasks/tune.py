"""Plan a search, run its trials, and choose the winner."""

import logging

import optuna
from optuna.trial import TrialState

from trainshed.evaluation.metrics import choose_metric
from trainshed.evaluation.plots import plot_search
from trainshed.home import Home
from trainshed.kinds.registry import kind_of
from trainshed.models.fitting import fitted
from trainshed.recipe.loading import with_overrides
from trainshed.runs.inputs import RunInputs
from trainshed.runs.locks import RunLock
from trainshed.runs.reports.data_facts import data_facts, log_facts
from trainshed.runs.reports.markdown import table
from trainshed.runs.reports.prefect_links import prefect_tags
from trainshed.runs.reports.run_record import begin, finish
from trainshed.runs.search import Pruning, Search, check_space, next_trial, overrides_of
from trainshed.runs.stage import stage
from trainshed.runtime.errors import Diverged, InputError
from trainshed.runtime.storage import fingerprint, remove
from trainshed.tracking.journal import Journal
from trainshed.tracking.runs import Run, close_run, log_files, log_parameters, log_setup, open_run
from trainshed.training.checkpoints import Checkpoints

log = logging.getLogger(__name__)

_LISTED_TRIALS = 30


@stage
def plan_search(inputs: RunInputs) -> Search:
    recipe, tuning = inputs.recipe, check_space(inputs.recipe)
    if not inputs.has_training_files:
        raise InputError(f"every training file is set aside; see `trainshed status {recipe.name}`")
    selection = inputs.select()
    data = kind_of(recipe.data).preparation.prepare(selection, recipe.data, Home.current().cache("prepared"))
    log_facts(data_facts(data, inputs))
    key = fingerprint(
        [source.digest for source in inputs.sources],
        selection.splitter,
        recipe.learning_key,
        tuning.space,
        tuning.pruning,
    )
    (folder := Home.current().jobs(recipe.name) / f"tune-{key}").mkdir(exist_ok=True)
    features = recipe.family.asking(data).encoder.features
    return Search(
        recipe,
        tuning,
        selection,
        data,
        choose_metric(kind_of(features).evaluation.goal(features), recipe.metric),
        folder,
    )


@stage
def open_search(search: Search, run_lock: RunLock) -> Run:
    run = begin(run_lock, search.token, "tune")
    log_parameters(run, {"tune": search.tuning.model_dump(mode="json", include={"space", "pruning"})})
    return run


@stage
def run_trial(search: Search, parent: Run) -> None:
    trial, metric = next_trial(search), search.metric
    overrides, folder = overrides_of(trial.params), search.folder / f"trial-{trial.number}"
    folder.mkdir(exist_ok=True)
    tags = {**prefect_tags("tune"), "mlflow.parentRunId": parent.id}
    run = open_run(search.recipe.name, f"{search.token}-{trial.number}", f"trial-{trial.number}", tags)
    journal, value, state = Journal(run, folder), None, TrialState.COMPLETE
    try:
        recipe = with_overrides(search.recipe, overrides)
        log_setup(run, recipe, {}, search.selection.sources)
        recipe.model.check_task(search.data.encoder.features.target.task)
        checkpoints, pruning = Checkpoints(folder / "checkpoints"), [Pruning(trial, metric)]
        with fitted(recipe.family, search.data, recipe.train, checkpoints, journal.record, None, lambda _: pruning) as (
            _,
            end,
        ):
            value, ending = end.best_metrics[metric.name], f"valid {metric.name} {end.best_metrics[metric.name]:.4f}"
        journal.record({f"best_valid_{name}": best for name, best in end.best_metrics.items()}, end.best_updates or 0)
    except optuna.TrialPruned:
        state, ending = TrialState.PRUNED, "pruned"
    except (InputError, Diverged) as error:  # a combination that cannot work ends its trial alone
        state, ending = TrialState.FAIL, f"failed: {error}"
    journal.deliver()
    close_run(run.id, "FAILED" if state == TrialState.FAIL else "FINISHED", {"outcome": state.name.lower()})
    trial.set_user_attr("ending", ending)
    search.study.tell(trial.number, value, state)
    remove(folder)
    log.info("Trial %d, %s: %s", trial.number, " ".join(overrides), ending)


@stage
def choose_winner(search: Search, run: Run) -> list[str]:
    """By the validation rows alone. The test rows are left to the gate."""
    trials, name = search.study.trials, search.metric.name
    if not search.trials(TrialState.COMPLETE):
        raise InputError(f"tune: no trial came to its end; the last {trials[-1].user_attrs['ending']}")
    best, journal = search.study.best_trial, Journal(run, search.folder)
    values = {trial.number: trial.value for trial in trials if trial.value is not None}
    for number, value in values.items():
        journal.record({f"trial_valid_{name}": value}, number)
    journal.deliver()
    ranked = sorted(
        trials, key=lambda trial: (trial.state != TrialState.COMPLETE, -search.metric.sign * (trial.value or 0))
    )
    rows = [
        [str(trial.number), " ".join(overrides_of(trial.params)), trial.user_attrs.get("ending", "")]
        for trial in ranked
    ]
    text = f"## Trial {best.number} wins\n\n{table(['Trial', 'Settings', 'Result'], rows[:_LISTED_TRIALS])}"
    plot_search(
        files := search.folder / "files", values, {trial.number for trial in search.trials(TrialState.PRUNED)}, name
    )
    search.study.trials_dataframe().to_csv(files / "trials.csv", index=False)
    log_files(run, files)
    finish(run, f"tune-{search.recipe.name}", text, {"winner": " ".join(overrides_of(best.params))})
    return overrides_of(best.params)
