"""A step is one round of row-by-row AdaGrad."""

import numpy as np

from trainshed.data.encoder import BIN_SLOTS
from trainshed.data.notation import Floats
from trainshed.data.prepare import Prepared
from trainshed.data.rows import Rows
from trainshed.models.linear.kernel import adagrad_pass
from trainshed.models.linear.predictor import layout, linear_margins
from trainshed.models.linear.settings import LinearSettings
from trainshed.training.learner import State
from trainshed.training.losses import TASK_CODES
from trainshed.training.settings import TrainSettings
from trainshed.training.shuffle import Shuffler
from trainshed.training.tabular import TabularLearner

_LEARNING_RATE = 0.05
_ROUNDS_PER_EPOCH = 20
_MOST_ROUND_ROWS = 65_536


class LinearLearner(TabularLearner):
    def __init__(self, data: Prepared, settings: TrainSettings, model: LinearSettings) -> None:
        super().__init__(data, settings)
        self._rate = settings.learning_rate or _LEARNING_RATE
        self._l2 = model.l2
        _, self._first_id = layout(len(self.encoder.features.numeric))
        self.table = np.zeros((self._first_id + len(self.encoder.vocabulary), self.target.outputs, 2), np.float32)
        self.table[0, :, 0] = self.target.constant_margins()
        self.table[:, :, 1] = 1  # so that a rare id's first gradient is not a full step
        round_rows = min(-(-len(self.training_rows) // _ROUNDS_PER_EPOCH), _MOST_ROUND_ROWS)
        self._shuffler = Shuffler(self.training_rows, round_rows, self.for_training, data.contents.shuffle_ends)
        self.steps_per_epoch = self._shuffler.steps_per_epoch

    def batch(self, seed: int, epoch: int, position: int) -> Rows:
        window, rows = self._shuffler.locate(seed, epoch, position)
        return window[rows]

    def step(self, batch: Rows, seed: int) -> float:
        arrays = (
            batch.numbers,
            batch.bins,
            batch.ids,
            batch.bag_ends,
            batch.bag_ids,
            batch.labels,
            batch.weights,
        )
        return float(adagrad_pass(self.table, *arrays, BIN_SLOTS, TASK_CODES[self.target.task], self._rate, self._l2))

    def margins(self, rows: Rows) -> Floats:
        return linear_margins(self.table[:, :, 0], rows)

    def state(self) -> State:
        return {"table": self.table}

    def restore(self, state: State) -> None:
        known = len(state["table"])
        self.table[:known] = state["table"]
        unknowns = self._first_id + self.encoder.vocabulary.unknowns_from(known - self._first_id)
        self.table[known:, :, 0] = self.table[unknowns, :, 0]

    def weights(self) -> State:
        return {"weights": np.ascontiguousarray(self.table[:, :, 0])}


make_learner = LinearLearner
