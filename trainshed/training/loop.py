"""The training loop: position, random state, validation, early stopping, checkpoints and progress."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from trainshed.evaluation.metrics import METRICS, describe
from trainshed.runtime.arrays import named_under
from trainshed.runtime.errors import Diverged, InputError
from trainshed.runtime.parallel import limited_to
from trainshed.training.checkpoints import Checkpoints, Position, read_state
from trainshed.training.distributed.process_group import current_process_group
from trainshed.training.learner import Learner, State, Watcher, tokens_in
from trainshed.training.progress import Progress
from trainshed.training.schedules import next_update
from trainshed.training.settings import Period, TrainSettings

log = logging.getLogger(__name__)

Report = Callable[[dict[str, float], int], None]  # figures, and the update that they belong to

_REPORTS_PER_EPOCH = 20
_MOST_UPDATES_PER_REPORT = 500
_UPDATES_PER_CLOCK = 8  # among several workers, who have to agree on the time
_UNITS = ("update", "example", "token", "batch")
_SECONDS = {"second": 1, "minute": 60, "hour": 3_600}


def fit(
    learner: Learner,
    settings: TrainSettings,
    checkpoints: Checkpoints,
    report: Report,
    parent: Callable[[], State] | None = None,
    watchers: Sequence[Watcher] = (),
) -> Position:
    """Train from the latest checkpoint, or else from `parent`'s state, and leave the learner at its best.

    An interruption is any exception: it passes through, and the last checkpoint stands.
    """
    if not checkpoints.latest() and (stages := learner.earlier_stages()):
        for stage in stages:
            parent = _fit_stage(stage, settings, checkpoints, report, parent)
        log.info("Training the %s stage", learner.stage)
    with limited_to(learner.useful_threads):
        position = _Loop(learner, settings, checkpoints, report, watchers).run(parent)
    if position.best_updates is None:
        raise InputError(
            f"validation {learner.stopping_metric.name} was never defined, as with rows of one class; "
            "give the validation split more rows, or choose another train.early_stopping.metric"
        )
    learner.restore(read_state(checkpoints.best(position)))
    learner.rest()
    for watcher in watchers:
        watcher.finished()
    return position


def refit(
    learner: Learner,
    settings: TrainSettings,
    checkpoints: Checkpoints,
    report: Report,
    judged: Checkpoints,
    is_whole: bool,
) -> Position:
    """Train on rows that leave none to validate: as long as the judged model did, or one pass on from its best."""
    for stage in learner.earlier_stages() if not checkpoints.latest() else ():
        own, its_judged = (Checkpoints(found.folder / stage.stage) for found in (checkpoints, judged))
        refit(stage, settings, own, as_stage(stage.stage, report), its_judged, is_whole)
    best = judged.final()
    length = Period(Position.read(best).epoch, "epoch") if is_whole else Period(learner.steps_per_epoch, "batch")
    loop = _Loop(learner, settings, checkpoints, report, (), length)
    with limited_to(learner.useful_threads):
        position = loop.run(None if is_whole else partial(read_state, best))
    learner.rest()
    return position


def as_stage(stage: str, report: Report) -> Report:
    return lambda metrics, update: report({f"{stage}/{name}": value for name, value in metrics.items()}, update)


def _fit_stage(
    learner: Learner,
    settings: TrainSettings,
    checkpoints: Checkpoints,
    report: Report,
    parent: Callable[[], State] | None,
) -> Callable[[], State] | None:
    """Returns the rest of the parent's state."""
    stage = learner.stage
    log.info("Training the %s stage", stage)
    start = parent and (lambda: named_under(stage, parent()))
    fit(learner, settings, Checkpoints(checkpoints.folder / stage), as_stage(stage, report), start)
    return parent and (lambda: {name: array for name, array in parent().items() if not name.startswith(f"{stage}.")})


class _Loop:
    def __init__(
        self,
        learner: Learner,
        settings: TrainSettings,
        checkpoints: Checkpoints,
        report: Report,
        watchers: Sequence[Watcher],
        length: Period | None = None,
    ) -> None:
        """With a `length`, it trains for just that long, and its last model is its best."""
        self._validates = length is None
        self._learner = learner
        self._settings = settings
        self._checkpoints = checkpoints
        self._report = report
        self._watchers = watchers
        self._position = Position()
        self._process_group = current_process_group()
        epochs = settings.epochs or (None if settings.stop_after else learner.default_epochs)
        self._limits = settings.stop_after + ([Period(epochs, "epoch")] if epochs else [])
        self._limits = [Period(learner.most_updates, "update")] if learner.most_updates else self._limits
        self._limits = [length] if length else self._limits
        self._patience = settings.early_stopping.patience or learner.default_patience
        self._validation_period = settings.validate_every or learner.default_validation_period
        reporting = math.ceil(learner.steps_per_epoch / _REPORTS_PER_EPOCH)
        self._report_period = settings.report_every or Period(min(reporting, _MOST_UPDATES_PER_REPORT), "update")
        self._unread_loss: Any = 0.0
        self._before: dict[str, int] = {}  # the counts before the last update
        self._saved_at = time.monotonic()

    def run(self, parent: Callable[[], State] | None) -> Position:
        settings = self._settings
        if latest := self._checkpoints.latest():
            self._position = Position.read(latest)
            self._learner.restore(read_state(latest))
            log.info("Resuming from the checkpoint at update %d", self._position.updates)
        elif parent:
            self._learner.restore(parent())
            if self._validates and self._learner.must_beat_parent:
                self._validate()
                self._save()
            elif self._validates:
                self._report({f"valid_{name}": value for name, value in self._learner.validate().items()}, 0)
        position = self._position
        # A warm start's rows count as learnt afterwards, so none of its candidates may have missed any.
        first_validation = self._learner.steps_per_epoch if parent and not settings.validate_every else 0
        with Progress(self._share_done()) as progress:
            while not position.is_finished:
                self._step(progress)
                position.is_finished = self._share_done() >= 1 - 1e-12
                is_validating = position.is_finished or (
                    position.batches >= first_validation and self._is_due(self._validation_period)
                )
                if is_validating or position.updates <= settings.report_first or self._is_due(self._report_period):
                    self._report_loss(progress)
                is_best = is_validating and self._validates and self._validate()
                if position.is_finished and not self._validates:
                    position.best_updates = position.updates
                if position.validations_since_best >= self._patience:
                    position.is_finished = True
                    log.info("Stopping early; the best model is that of update %s", position.best_updates)
                for watcher in self._watchers:
                    watcher.updated(position, self._is_due)
                is_saving = position.is_finished or self._is_due(settings.checkpoint.every)
                for watcher in self._watchers if is_saving else ():
                    watcher.saved(position)
                if is_best or is_saving:
                    self._save()
        return position

    def _step(self, progress: Progress) -> None:
        position, seed = self._position, self._settings.seed
        self._before = {unit: position.count(unit) for unit in _UNITS}
        # Randomness follows from the position, so a checkpoint needs no generator state.
        own_seed = (position.updates * 0x9E3779B1 + seed) % 2**63
        batch = next_update(self._learner, seed, self._settings.accumulate, position)
        self._unread_loss += self._learner.step(batch, own_seed) * tokens_in(batch)
        position.loss_tokens += tokens_in(batch)
        position.epoch = self._how_many(Period(1, "epoch"))
        progress.advance(len(batch), position.epoch, self._share_done())

    def _counted(self, period: Period) -> Period:
        """In a unit that the position counts."""
        if period.unit != "epoch":
            return period
        epoch = self._settings.epoch_size or Period(self._learner.steps_per_epoch, "batch")
        return Period(period.amount * epoch.amount, epoch.unit)

    def _how_many(self, period: Period) -> float:
        amount, unit = self._counted(period)
        return self._position.count(unit) / amount

    def _share_done(self) -> float:
        return max(map(self._how_many, self._limits))

    def _is_due(self, period: Period) -> bool:
        """Whether the last update crossed a multiple of the period."""
        if period.unit in _SECONDS:
            is_late = time.monotonic() - self._saved_at >= period.amount * _SECONDS[period.unit]
            return (
                self._process_group.size == 1 or self._position.updates % _UPDATES_PER_CLOCK == 0
            ) and self._process_group.agreed(is_late)
        amount, unit = self._counted(period)
        return int(self._position.count(unit) / amount + 1e-9) > int(self._before[unit] / amount + 1e-9)

    def _read_loss(self) -> None:
        """The one place that waits for a device."""
        self._position.weighted_loss += self._process_group.total(float(self._unread_loss))
        self._unread_loss = 0.0
        if not math.isfinite(self._position.weighted_loss):
            raise Diverged(
                f"the training loss is {self._position.weighted_loss} at update {self._position.updates}; "
                "lower train.learning_rate"
            )

    def _report_loss(self, progress: Progress) -> None:
        self._read_loss()
        position, epoch = self._position, self._position.epoch
        loss = position.weighted_loss / position.loss_tokens
        for watcher in self._watchers:
            watcher.reported(position, loss)
        position.weighted_loss, position.loss_tokens = 0.0, 0
        if self._settings.report_every:
            log.info("Epoch %.2f: train loss %.4f", epoch, loss)
        self._report({"train_loss": loss, "epoch": epoch, "examples_per_second": progress.rate()}, position.updates)

    def _validate(self) -> bool:
        """Returns whether the model is the best so far."""
        position, metric = self._position, self._learner.stopping_metric
        metrics = self._process_group.agreed(self._learner.validate())  # to the last digit, or some would stop alone
        position.validations += 1
        self._report({f"valid_{name}": value for name, value in metrics.items()}, position.updates)
        best = metric.sign * position.best_metrics[metric.name] if position.best_metrics else -math.inf
        is_best = metric.sign * metrics[metric.name] > best + self._settings.early_stopping.min_delta
        if is_best:
            position.best_updates, position.best_metrics, position.validations_since_best = (
                position.updates,
                metrics,
                0,
            )
        elif position.updates:
            position.validations_since_best += 1
        if position.first_figure is None:
            position.first_figure = metrics[metric.name] if is_best else None
        elif self._has_relapsed(metric.sign * (metrics[metric.name] - position.first_figure)):
            position.validations_since_best = self._patience
        for name, value in metrics.items():
            sign = METRICS[name].sign
            if sign * value > sign * position.records.get(name, -sign * math.inf):
                position.records[name], position.stalls[name] = value, 0
            else:
                position.stalls[name] = position.stalls.get(name, 0) + 1
        for watcher in self._watchers:
            watcher.validated(position, metrics)
        if self._learner.logs_epochs:
            log.info("Epoch %.2f: valid %s%s", position.epoch, describe(metrics), " (best)" * is_best)
        return is_best

    def _has_relapsed(self, gain_since_first: float) -> bool:
        """Many ids are learnt by heart in the second epoch, and no later validation recovers from that."""
        applies = self._learner.stops_on_relapse and not self._settings.early_stopping.patience
        return applies and self._position.batches >= self._learner.steps_per_epoch and gain_since_first < 0

    def _save(self) -> None:
        self._read_loss()
        self._checkpoints.save(self._learner.state(), self._position)
        self._saved_at = time.monotonic()
