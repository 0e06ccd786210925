"""Training PaddleRec's recall or rank model on squared error."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from trainshed.models.recommender.lookups import Sums
from trainshed.models.recommender.paddle import PaddleEngine, PaddleInputs, Trained
from trainshed.models.recommender.runs import Runs
from trainshed.models.recommender.stage import Setting, StageLearner
from trainshed.runtime.encoding.events import NEW, TRAINED, Numbers
from trainshed.runtime.torch.tensors import to_device
from trainshed.training.torch.table import TablePlan

_BATCH_SIZE = 128
_RUN_LENGTH = 2


@dataclass
class PairBatch:
    users: Sums
    items: Sums
    user_places: Tensor
    item_places: Tensor
    labels: Tensor
    fields: list[int]  # of a user and of an item

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, pairs: slice) -> "PairBatch":
        users, user_places = self.user_places[pairs].unique(return_inverse=True)
        items, item_places = self.item_places[pairs].unique(return_inverse=True)
        sums = self.users.of_owners(users, self.fields[0]), self.items.of_owners(items, self.fields[1])
        return PairBatch(*sums, user_places, item_places, self.labels[pairs], self.fields)

    def all_ids(self) -> Tensor:
        return torch.cat([self.users.ids, self.items.ids])


def _distinct(numbers: Numbers) -> tuple[Numbers, NDArray[np.int64]]:
    """Filled up to a round count with some that no pair uses: each new shape of a product costs its set-up."""
    found, places = np.unique(numbers, return_inverse=True)
    return np.resize(found, -(-len(found) // 16) * 16), places


class PaddleLearner(StageLearner):
    is_mostly_products = True

    def __init__(self, setting: Setting, stage: str, earlier_stage: "PaddleLearner | None" = None) -> None:
        super().__init__(setting, earlier_stage)
        model, self._stage, self._inputs = setting.model, stage, PaddleInputs(setting.catalogue)
        self.sizes = self._inputs.sizes
        self.start(
            setting.train,
            model,
            lambda: self._inputs.network(stage, model.embedding_dim, model.layers, model.top_rating),
            TablePlan(sum(self.sizes), model.embedding_dim, lambda rows: rows.uniform_(-1, 1)),
        )
        self.table[[self._inputs.starts.users, self._inputs.starts.items]] = 0  # the unknown ones, which never train
        self._fields = [1 + kind.field_count for kind in (setting.catalogue.users, setting.catalogue.items)]
        self._widths = [model.embedding_dim * fields for fields in self._fields]
        self._runs = Runs(setting.catalogue.events.on([NEW]), setting.train.batch_size or _BATCH_SIZE, _RUN_LENGTH)
        self.steps_per_epoch = self._runs.steps_per_epoch

    def batch(self, seed: int, epoch: int, position: int) -> PairBatch:
        users, runs, places = self._runs.batch(seed, epoch, position)
        users, user_places = _distinct(users)
        items, item_places = _distinct(self._runs.events.items[places])
        return PairBatch(
            self._inputs.users(users, self.setting.catalogue.users.rows[users]).to(self.device),
            self._inputs.items(items, items).to(self.device),
            to_device(user_places[runs], self.device),
            to_device(item_places, self.device),
            to_device(self._runs.events.labels[places], self.device),
            self._fields,
        )

    def loss(self, batch: PairBatch, looked_up: Tensor) -> Tensor:
        users, items = looked_up.split([len(batch.users.ids), len(batch.items.ids)])
        fields = batch.users.pool(users).view(-1, self._widths[0]), batch.items.pool(items).view(-1, self._widths[1])
        return functional.mse_loss(self.network(*fields, batch.user_places, batch.item_places).float(), batch.labels)

    def engine(self, is_final: bool) -> PaddleEngine:
        stages = {self._stage: Trained(*self.trained())} | (
            {"recall": Trained(*self.earlier_stage.trained())} if self.earlier_stage else {}
        )
        popularity = self.setting.popularity(self.setting.catalogue.events.on(TRAINED))
        return PaddleEngine(stages, self._inputs, popularity, self.setting.model.candidates)
