"""What every learner of a table shares: its rows, its metrics and the layout of its export."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

import numpy as np

from trainshed.data.files import Split
from trainshed.data.prepare.prepared import Prepared
from trainshed.data.prepare.profile import Profile
from trainshed.evaluation.calibration import as_wide_as, calibrated, needs_calibration
from trainshed.evaluation.metrics import choose_metric, evaluate
from trainshed.runtime.arrays import save_arrays
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.encoding.target import Target
from trainshed.runtime.predictor import WEIGHTS_FILE, rows_at_once
from trainshed.training.distributed.process_group import current_process_group
from trainshed.training.learner import PipelineLearner, State
from trainshed.training.settings import Period, TrainSettings

# Models with many ids peak within an epoch or two, and would overshoot if validated less often.
_ROWS_PER_VALIDATION = 50_000
_MOST_VALIDATIONS_PER_EPOCH = 4
_SMALL_TABLE = 200_000
_ENOUGH_TO_TELL = 5_000


class TabularLearner(PipelineLearner, ABC):
    def __init__(self, data: Prepared, settings: TrainSettings) -> None:
        self.process_group = current_process_group()
        self.data = data
        self.encoder = data.encoder
        self.target = data.encoder.features.target
        self._followed: Target | None = None
        self.training_rows = data.rows("train")
        self.mean_weight = float(self.training_rows.weights.mean(dtype=np.float64))
        self.stopping_metric = choose_metric(self.target.objective, settings.early_stopping.metric)
        validations = np.clip(len(self.training_rows) // _ROWS_PER_VALIDATION, 1, _MOST_VALIDATIONS_PER_EPOCH)
        # On a small table an epoch is cheap, and its validation figure is noisy.
        self.default_epochs, self.default_patience = (60, 8) if len(self.training_rows) < _SMALL_TABLE else (20, 3)
        # On fewer rows that would be the toss of a coin, so it is left to the gate, which can pool its evidence.
        self.must_beat_parent = not data.contents.is_warm or len(data.rows("valid")) >= _ENOUGH_TO_TELL
        if not self.must_beat_parent and len(self.training_rows) < data.contents.earlier_rows / 2:
            self.default_epochs = 1  # nor can they tell when a small addition has been learnt by heart
        self.stops_on_relapse = len(self.training_rows) >= _SMALL_TABLE
        self.default_validation_period = Period(1 / int(validations), "epoch")

    @abstractmethod
    def logits(self, rows: Rows) -> Floats:
        """[rows, outputs], before the sigmoid, softmax or rescaling."""

    @abstractmethod
    def weights(self) -> State:
        """The part of the state that prediction needs."""

    def logits_of(self, split: Split) -> Floats:
        return self.logits_by(self.logits, self.data.rows(split))

    def logits_by(self, logits: Callable[[Rows], Floats], rows: Rows) -> Floats:
        """Each worker scores its share, in as many calls as the others: a sharded table takes them all to answer."""
        local, longest = rows[self.process_group.share(len(rows))], -(-len(rows) // self.process_group.size)
        step = rows_at_once(rows)
        chunks = [logits(local[start : start + step]) for start in range(0, longest, step)]
        return self.process_group.joined(np.concatenate([np.zeros((0, self.target.outputs)), *filter(len, chunks)]))

    def held_out(self) -> tuple[Floats, Rows]:
        """The logits for rows that gave them nothing to learn, and those rows."""
        return self.logits_of("valid"), self.data.rows("valid")

    def _calibrated_on(self, logits: Floats, rows: Rows) -> Target:
        return calibrated(self.target, logits, rows.labels, rows.weights.astype(np.float64))

    def follow(self, target: Target, state: State, test_scores: Floats) -> None:
        self._judged_scores = test_scores
        self._followed = self.target.model_copy(update={"threshold": target.threshold, "offsets": target.offsets})

    def calibrated_target(self) -> Target:
        if self._followed and self.target.quantiles:
            return as_wide_as(self._followed, self.logits_of("test"), self._judged_scores)
        if self._followed:
            return self._followed
        return self._calibrated_on(*self.held_out()) if needs_calibration(self.target) else self.target

    def scores(self, split: Split) -> Floats:
        return self.calibrated_target().scores(self.logits_of(split))

    def validate(self) -> dict[str, float]:
        return self.metrics_of(*self.held_out())

    def metrics_of(self, logits: Floats, rows: Rows) -> dict[str, float]:
        target = self._calibrated_on(logits, rows)
        return evaluate(target, target.scores(logits), rows.labels, rows.weights.astype(np.float64))

    def export(self, folder: Path) -> None:
        self.encoder.with_target(self.calibrated_target()).write(folder)
        Profile.read(self.data.folder).write(folder)
        self.write_weights(self.weights(), folder)

    def write_weights(self, weights: State, folder: Path) -> None:
        save_arrays(weights, folder / WEIGHTS_FILE)
