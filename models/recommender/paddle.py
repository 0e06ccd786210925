"""PaddleRec's movie recommender at prediction: the towers recall by cosine, and the rank model reorders."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from trainshed.models.recommender.engine import Engine, Places, Popularity
from trainshed.models.recommender.lookups import Integers, Segments, Sums, Users, field_by_field, segment_starts
from trainshed.models.recommender.networks import PaddleRank, PaddleRecall, apply, device_of
from trainshed.models.recommender.search import Items, Search
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.events import Catalogue
from trainshed.runtime.encoding.rows import Rows

NETWORKS = {"recall": PaddleRecall, "rank": PaddleRank}
_ITEMS_AT_ONCE = 4_096


class PaddleInputs:
    def __init__(self, catalogue: Catalogue) -> None:
        users, items = catalogue.users, catalogue.items
        self._catalogue = catalogue
        self.sizes = Segments(users.id_count, items.id_count, len(items), len(users))
        self.starts = segment_starts(self.sizes)

    def network(self, stage: str, embedding_dim: int, layers: list[int], top_rating: float) -> nn.Module:
        widths = [embedding_dim * (1 + kind.field_count) for kind in (self._catalogue.users, self._catalogue.items)]
        return NETWORKS[stage](widths[0], widths[1], layers, top_rating)

    def users(self, numbers: Integers, attributes: Rows) -> Sums:
        return field_by_field(numbers + self.starts.users, attributes, self.starts.user_attributes)

    def items(self, numbers: Integers, own_numbers: Integers) -> Sums:
        attributes = self._catalogue.items.rows[numbers]
        return field_by_field(own_numbers + self.starts.items, attributes, self.starts.item_attributes)


@dataclass
class Trained:
    network: Any
    table: Tensor

    def arrays(self, stage: str) -> dict[str, NDArray[Any]]:
        tensors = {"table": self.table, **self.network.state_dict()}
        return {f"{stage}.{name}": value.cpu().numpy() for name, value in tensors.items()}

    @classmethod
    def load(cls, network: nn.Module, arrays: dict[str, NDArray[Any]], stage: str, device: str) -> "Trained":
        network.load_state_dict({name: torch.from_numpy(arrays[f"{stage}.{name}"]) for name in network.state_dict()})
        return cls(network.eval().to(device), torch.from_numpy(arrays[f"{stage}.table"]))


class PaddleEngine(Engine):
    """Without a recall model, the candidates are the most popular. An id without events counts as unknown."""

    def __init__(
        self,
        stages: dict[str, Trained],
        inputs: PaddleInputs,
        popularity: Popularity,
        candidates: int,
        stored: dict[str, NDArray[Any]] | None = None,
    ) -> None:
        super().__init__(popularity, candidates)
        self._stages, self._inputs, self._stored = stages, inputs, stored or {}

    def _user_fields(self, users: Users, table: Tensor) -> Tensor:
        numbers = users.numbers * (np.diff(users.history.starts) > 0)
        return self._inputs.users(numbers, users.attributes).from_table(table).view(len(users), -1)

    def _item_fields(self, items: Places, table: Tensor) -> Tensor:
        sums = self._inputs.items(items, items * (self.popularity.counts[items] > 0))
        return sums.from_table(table).view(len(items), -1)

    @cached_property
    def _search(self) -> Search:
        stage, count = self._stages["recall"], len(self.popularity.counts)
        if (vectors := self._stored.get("item_vectors")) is None:
            runs = np.array_split(np.arange(count), -(-count // _ITEMS_AT_ONCE))
            fields = (self._item_fields(run, stage.table) for run in runs)
            vectors = np.concatenate([apply(stage.network, field, part=stage.network.items) for field in fields])
        return Search(vectors, self.popularity.eligible, self._stored.get("index"), device_of(stage.network))

    def recall(self, users: Users, count: int) -> Items:
        if not (stage := self._stages.get("recall")):
            return self.popularity.top(users, count)
        queries = apply(stage.network, self._user_fields(users, stage.table), part=stage.network.users)
        return self._search.best(queries, users.seen, count)

    def rank(self, users: Users, owners: Places, items: Places) -> Floats:
        stage, (items, places) = (
            self._stages.get("rank") or self._stages["recall"],
            np.unique(items, return_inverse=True),
        )
        fields = self._user_fields(users, stage.table), self._item_fields(items, stage.table)
        return np.asarray(apply(stage.network, *fields, owners, places), np.float64)

    def arrays(self) -> dict[str, NDArray[Any]]:
        arrays = {name: array for stage, found in self._stages.items() for name, array in found.arrays(stage).items()}
        return arrays | (self._search.arrays() if "recall" in self._stages else {})
