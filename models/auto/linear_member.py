"""The linear family on each fold. The mean of their weights is one linear model."""

from dataclasses import dataclass, field

import numpy as np

from trainshed.data.files import Split
from trainshed.data.prepare.prepared import Prepared
from trainshed.models.linear.learner import LinearLearner
from trainshed.models.linear.predictor import linear_logits
from trainshed.models.linear.settings import LinearSettings
from trainshed.models.trees.bag import BagLearner
from trainshed.models.trees.folds import Folds
from trainshed.runtime.arrays import named_under, prefixed
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.parallel import ordered_map
from trainshed.training.learner import State
from trainshed.training.settings import TrainSettings


@dataclass
class _Fold(Prepared):
    own: dict[Split, Rows] = field(default_factory=dict)

    def rows(self, split: Split) -> Rows:
        return self.own[split]


class LinearMember(BagLearner):
    """An update is a whole pass."""

    def __init__(self, data: Prepared, settings: TrainSettings, folds: Folds) -> None:
        super().__init__(data, settings, folds)
        self.default_epochs, self.default_patience = 20, 2
        self._learners = []
        for trained, held in zip(folds.trained, folds.held, strict=True):
            rows = folds.rows[trained] if folds.count > 1 else folds.rows
            fold = _Fold(data.folder, own={"train": rows, "valid": folds.held_rows[held]})
            fold.encoder, fold.contents = data.encoder, data.contents.model_copy(update={"shuffle_ends": [len(rows)]})
            self._learners.append(LinearLearner(fold, settings, LinearSettings(prune=0)))

    def batch(self, seed: int, epoch: int, position: int) -> Rows:
        return self.folds.rows

    def step(self, batch: Rows, seed: int) -> float:
        def one_pass(learner: LinearLearner) -> float:
            rounds = (learner.batch(seed, 0, position) for position in range(learner.steps_per_epoch))
            return sum(learner.step(found, seed) * len(found) for found in rounds) / len(learner.training_rows)

        return float(np.mean(list(ordered_map(one_pass, self._learners))))

    def held_logits(self) -> Floats:
        return self.folds.held_out(list(ordered_map(lambda learner: learner.logits_of("valid"), self._learners)))

    def logits(self, rows: Rows) -> Floats:
        return linear_logits(self.weights()["weights"], rows)

    def state(self) -> State:
        states = (prefixed(str(fold), learner.state()) for fold, learner in enumerate(self._learners))
        return {name: array for state in states for name, array in state.items()}

    def restore(self, state: State) -> None:
        for fold, learner in enumerate(self._learners):
            learner.restore(named_under(str(fold), state))

    def weights(self) -> State:
        return {"weights": np.mean([learner.weights()["weights"] for learner in self._learners], axis=0)}
