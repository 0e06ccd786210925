"""What the learners over folds share."""

from abc import ABC, abstractmethod
from pathlib import Path

from trainshed.data.prepare.prepared import Prepared
from trainshed.models.trees.folds import Folds
from trainshed.models.trees.forest import TEXT
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.rows import Rows
from trainshed.training.learner import State
from trainshed.training.settings import Period, TrainSettings
from trainshed.training.tabular import TabularLearner


class BagLearner(TabularLearner, ABC):
    """One model for each fold. They step together, and stop together by their held-out rows."""

    steps_per_epoch = 1

    def __init__(self, data: Prepared, settings: TrainSettings, folds: Folds) -> None:
        super().__init__(data, settings)
        self.folds = folds
        self.stops_on_relapse, self.default_validation_period = False, Period(1, "epoch")

    @abstractmethod
    def held_logits(self) -> Floats:
        """For `folds.held_rows`."""

    def held_out(self) -> tuple[Floats, Rows]:
        return self.held_logits(), self.folds.held_rows

    def write_weights(self, weights: State, folder: Path) -> None:
        for name in [name for name in weights if name.endswith(TEXT)]:
            weights.pop(name).tofile(folder / name)
        super().write_weights(weights, folder)
