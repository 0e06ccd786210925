"""A search with Optuna. Its journal is on disk, so an interrupted one goes on in the trial where it stopped."""

import json
import time
import uuid
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages.journal import JournalFileBackend
from optuna.trial import FrozenTrial, TrialState

from trainshed.data.prepare.prepared import Prepared
from trainshed.data.splits.selection import Selection
from trainshed.evaluation.metrics import Metric
from trainshed.models.tabular_family import ASKED
from trainshed.recipe.loading import all_settings, with_overrides
from trainshed.recipe.schema import Recipe
from trainshed.recipe.space import Span, Tuning
from trainshed.runtime.errors import InputError
from trainshed.training.checkpoints import Position
from trainshed.training.learner import Watcher

optuna.logging.set_verbosity(optuna.logging.ERROR)

_HALVING = 3  # one in so many goes on after 1, 3, 9… validations


class _NoLock:
    """The recipe's turn guards the journal. Optuna's own lock would outlive a kill."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None: ...


def _distribution(key: str, values: Span | list[object]) -> BaseDistribution:
    """A choice is kept as its JSON, since it may be a list."""
    if isinstance(values, list):
        return CategoricalDistribution([json.dumps(value) for value in values])
    setting = dict(all_settings()).get(key)
    if values.low % 1 or values.high % 1 or (setting and "float" in str(setting.annotation)):
        return FloatDistribution(values.low, values.high, values.log)
    return IntDistribution(int(values.low), int(values.high), values.log)


def overrides_of(parameters: dict[str, object]) -> list[str]:
    return [
        f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={_plain(value)}"
        for key, value in parameters.items()
    ]


def _plain(value: object) -> object:
    text = json.loads(value) if isinstance(value, str) else value
    return text if isinstance(text, str) and text[:1].isalnum() else value


@dataclass
class Search:
    recipe: Recipe
    tuning: Tuning
    selection: Selection
    data: Prepared
    metric: Metric
    folder: Path

    @cached_property
    def storage(self) -> optuna.storages.JournalStorage:
        (journal := self.folder / "journal.log").touch()
        with journal.open("r+b") as stream:
            stream.truncate(stream.read().rfind(b"\n") + 1)  # a kill can tear the last line
        return optuna.storages.JournalStorage(JournalFileBackend(str(journal), _NoLock()))  # type: ignore[arg-type]

    @cached_property
    def study(self) -> optuna.Study:
        study = optuna.create_study(
            study_name="search",
            storage=self.storage,
            pruner=optuna.pruners.SuccessiveHalvingPruner(1, _HALVING)
            if self.tuning.pruning
            else optuna.pruners.NopPruner(),
            direction="maximize" if self.metric.sign > 0 else "minimize",
            load_if_exists=True,
        )
        if "token" not in study.user_attrs:
            study.set_user_attr("token", uuid.uuid4().hex)
        return study

    @property
    def token(self) -> str:
        return str(self.study.user_attrs["token"])

    def trials(self, *states: TrialState) -> list[FrozenTrial]:
        return self.study.get_trials(deepcopy=False, states=states)

    def goes_on(self, since: float) -> bool:
        ended, timeout = self.trials(TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL), self.tuning.timeout
        is_late = bool(
            timeout and time.monotonic() - since > timeout.total_seconds() and self.trials(TrialState.COMPLETE)
        )
        return len(ended) < self.tuning.trials and not is_late


def check_space(recipe: Recipe) -> Tuning:
    if recipe.tune is None:
        raise InputError("tune: the recipe needs this section, with a space to search")
    if recipe.train.start_from:
        raise InputError("tune: its trials start from scratch; leave train.start_from out")
    for key, values in recipe.tune.space.items():
        if key.removeprefix("model.") in ASKED and recipe.metric not in ("rmse", "mae"):
            raise InputError(f"tune.space: {key} changes the metric; set train.early_stopping.metric to rmse or mae")
        found = _distribution(key, values)
        for value in getattr(found, "choices", None) or (found.low, found.high):  # type: ignore[attr-defined]
            try:
                with_overrides(recipe, overrides_of({key: value}))
            except InputError as error:
                raise InputError(f"tune.space: {str(error).removeprefix(f'override {key}: ')}") from None
    return recipe.tune


class Pruning(Watcher):
    def __init__(self, trial: optuna.Trial, metric: Metric) -> None:
        self._trial, self._metric = trial, metric

    def validated(self, position: Position, metrics: dict[str, float]) -> None:
        if position.best_metrics and not position.is_finished:
            if position.validations not in self._trial.study.trials[self._trial.number].intermediate_values:
                self._trial.report(position.best_metrics[self._metric.name], position.validations)
            if self._trial.should_prune():
                raise optuna.TrialPruned


def next_trial(search: Search) -> optuna.Trial:
    study, interrupted = search.study, search.trials(TrialState.RUNNING)
    number = interrupted[0].number if interrupted else len(study.trials)
    # A seed for each trial, so that a resumed search draws what an unbroken one would.
    study.sampler = optuna.samplers.TPESampler(seed=(search.recipe.train.seed + number) % 2**32, n_startup_trials=6)
    if interrupted:
        study_id = search.storage.get_study_id_from_name(study.study_name)
        trial = optuna.Trial(study, search.storage.get_trial_id_from_study_id_trial_number(study_id, number))
    else:
        trial = study.ask()
    for key, values in search.tuning.space.items():  # a value that it has already stands
        match _distribution(key, values):
            case CategoricalDistribution(choices=choices):
                trial.suggest_categorical(key, choices)
            case IntDistribution() as span:
                trial.suggest_int(key, span.low, span.high, log=span.log)
            case FloatDistribution() as span:
                trial.suggest_float(key, span.low, span.high, log=span.log)
    return trial
