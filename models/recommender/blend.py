"""The default model at prediction: towers and item neighbours recall, and a ranker weighs what each source says."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor, nn

from trainshed.models.recommender.engine import Engine, Places, Popularity, distinct
from trainshed.models.recommender.factors import solve_rows
from trainshed.models.recommender.lookups import Integers, Segments, Sums, Users, all_in_one, segment_starts
from trainshed.models.recommender.networks import Ranker, apply, device_of
from trainshed.models.recommender.search import Float32s, Items, Search
from trainshed.runtime.columns.bags import places_of_runs
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.events import Catalogue, Events
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.encoding.target import Target

SIGNALS = 12
_FIRST_WEIGHTS = [0.5, 0.5, 0.5]  # of the neighbours' score, the towers' and the popularity, as logs
_ITEMS_AT_ONCE = 16_384
_FEW_PAIRS_EACH = 16  # up to which looking votes up is quicker than adding all of them


def make_ranker(layers: list[int]) -> Ranker:
    return Ranker(SIGNALS + 1, _FIRST_WEIGHTS, layers)  # and the predicted rating


def matrix_of(events: Events, values: np.ndarray, items: int) -> sparse.csr_array:
    return sparse.csr_array((values, events.items, events.starts.astype(np.int32)), (len(events.starts) - 1, items))


def standardised(labels: np.ndarray, target: Target) -> Float32s:
    return np.asarray((labels - target.mean) / target.scale, np.float32)


class TowerInputs:
    def __init__(self, catalogue: Catalogue) -> None:
        self._items = items = catalogue.items
        self.sizes = Segments(catalogue.users.id_count, items.id_count, len(items), len(items))
        self.starts = segment_starts(self.sizes)

    def users(self, owners: Integers, met: Integers, attributes: Rows) -> Sums:
        return all_in_one(met + self.starts.users, owners, attributes, self.starts.user_attributes)

    def items(self, numbers: Integers) -> Sums:
        places = np.arange(len(numbers))
        return all_in_one(numbers + self.starts.items, places, self._items.rows[numbers], self.starts.item_attributes)


class TowerEngine(Engine):
    """The first stage alone. An item's vector ends in the log of its popularity, and a user's in 1."""

    def __init__(
        self,
        network: nn.Module,
        table: Tensor,
        inputs: TowerInputs,
        popularity: Popularity,
        candidates: int,
        stored: dict[str, NDArray[Any]] | None = None,
    ) -> None:
        super().__init__(popularity, candidates)
        self._network, self._table, self._inputs = network, table, inputs
        if stored:
            vectors = stored["item_vectors"]
        else:
            runs = np.array_split(np.arange(inputs.sizes.items), -(-inputs.sizes.items // _ITEMS_AT_ONCE))
            learnt = torch.cat([inputs.items(run).from_table(table) for run in runs]).cpu().numpy()
            vectors = np.column_stack([learnt, popularity.logs])
        self.search = Search(vectors, popularity.eligible, (stored or {}).get("index"), device_of(network))

    def vectors(self, users: Users) -> Float32s:
        sums = self._inputs.users(users.history.users, users.history.items, users.attributes)
        return np.column_stack([apply(self._network, sums.from_table(self._table)), np.ones(len(users), np.float32)])

    def recall(self, users: Users, count: int) -> Items:
        # Popular items make up for any that a search by clusters misses.
        found = self.search.best(self.vectors(users), users.seen, count)
        return found if found.all() else distinct(np.hstack([found, self.popularity.top(users, count)]))

    def rank(self, users: Users, owners: Places, items: Places) -> Floats:
        return np.asarray(np.einsum("pw,pw->p", self.vectors(users)[owners], self.search.vectors[items]), np.float64)

    def arrays(self) -> dict[str, NDArray[Any]]:
        tensors = {"table": self._table, **self._network.state_dict()}
        return {f"recall.{name}": value.cpu().numpy() for name, value in tensors.items()} | self.search.arrays()


@dataclass
class Sources:
    """What is worked out from all events at once."""

    neighbours: sparse.csr_array
    factors: Float32s | None  # of each item, where there are labels

    def arrays(self) -> dict[str, NDArray[Any]]:
        arrays = {f"neighbours.{name}": getattr(self.neighbours, name) for name in ("data", "indices", "indptr")}
        return arrays | ({} if self.factors is None else {"factors": self.factors})

    @classmethod
    def load(cls, arrays: dict[str, NDArray[Any]]) -> "Sources":
        parts = tuple(arrays[f"neighbours.{name}"] for name in ("data", "indices", "indptr"))
        return cls(sparse.csr_array(parts, (len(parts[2]) - 1,) * 2), arrays.get("factors"))


def rating_terms(signals: Float32s) -> Float32s:
    """What a rating is a weighted sum of."""
    user_bias, item_bias = signals[..., 4:5], signals[..., 5:6]
    return np.concatenate([signals, user_bias * item_bias, np.ones_like(user_bias)], axis=-1)


def _entries(votes: sparse.csr_array, owners: Places, items: Places) -> Float32s:
    """SciPy would go through a user's whole row for each item, as a product's rows are not sorted."""
    found, spread = np.empty(len(items), np.float32), np.zeros(votes.shape[1], np.float32)
    order = np.argsort(owners, kind="stable")
    for user, pairs in enumerate(np.split(order, np.bincount(owners).cumsum()[:-1])):
        span = slice(votes.indptr[user], votes.indptr[user + 1])
        spread[votes.indices[span]] = votes.data[span]
        found[pairs] = spread[items[pairs]]
        spread[votes.indices[span]] = 0
    return found


class _Tastes:
    """What the sources make of some users' histories."""

    def __init__(self, history: Events, sources: Sources, target: Target) -> None:
        self._history, self._neighbours = history, sources.neighbours
        self.factors: Float32s | None = None
        self._surprises = np.zeros_like(history.labels)  # how much more than expected the user liked each item
        if (items := sources.factors) is not None:
            ratings = standardised(history.labels, target)
            self.factors = solve_rows(matrix_of(history, ratings, len(items)), items)
            self._surprises = ratings - items[history.items, -1] - self.factors[history.users, -1]

    def _votes(self, weights: Float32s) -> sparse.csr_array:
        return matrix_of(self._history, weights, self._neighbours.shape[0]) @ self._neighbours

    @cached_property
    def related(self) -> sparse.csr_array:
        """The neighbours' votes for each item."""
        return self._votes(np.ones_like(self._surprises))

    def votes_for(self, owners: Places, items: Places) -> tuple[Float32s, Float32s]:
        """Plain, and weighted by the user's surprise at each voter."""
        history = self._history
        sizes = np.diff(history.starts)[owners]
        if not sizes.any():
            return np.zeros(len(items), np.float32), np.zeros(len(items), np.float32)
        if sizes.sum() > _FEW_PAIRS_EACH * len(history.items):
            return _entries(self.related, owners, items), _entries(self._votes(self._surprises), owners, items)
        pairs, places = np.repeat(np.arange(len(items)), sizes), places_of_runs(history.starts[owners], sizes)
        votes = self._neighbours[history.items[places], items[pairs]]
        plain, weighted = (np.bincount(pairs, of, len(items)) for of in (votes, votes * self._surprises[places]))
        return plain.astype(np.float32), weighted.astype(np.float32)


class BlendEngine(Engine):
    def __init__(
        self,
        towers: TowerEngine,
        sources: Sources,
        ranker: nn.Module,
        rating_weights: Float32s,
        target: Target,
        candidates: int,
    ) -> None:
        super().__init__(towers.popularity, candidates)
        self._towers, self._sources, self._target = towers, sources, target
        self.ranker, self.rating_weights = ranker, rating_weights

    def _tastes(self, users: Users) -> _Tastes:
        """Kept with the users, since recall and rank both ask."""
        if not (found := users.notes.get(self)):
            found = users.notes[self] = _Tastes(users.history, self._sources, self._target)
        return found

    def recall(self, users: Users, count: int) -> Items:
        related, best = self._tastes(users).related, np.zeros((len(users), count), np.int64)
        for user in range(len(users)):
            span, seen = slice(*related.indptr[user : user + 2]), slice(*users.seen.starts[user : user + 2])
            wanted = min(count + seen.stop - seen.start, span.stop - span.start)
            places = np.argpartition(-related.data[span], wanted - 1)[:wanted] if wanted else np.zeros(0, np.int64)
            items = related.indices[span][places][np.argsort(-related.data[span][places], kind="stable")]
            items = items[~np.isin(items, users.seen.items[seen], kind="sort")][:count]
            best[user, : len(items)] = items
        return distinct(np.hstack([best, self._towers.recall(users, count)]))

    def signals(self, users: Users, owners: Places, items: Places) -> Float32s:
        tastes, logs = self._tastes(users), self.popularity.logs[items]
        (related, opinion), lengths = tastes.votes_for(owners, items), np.diff(users.history.starts)[owners]
        signals = np.zeros((len(items), SIGNALS), np.float32)
        signals[:, 0] = np.log(related.clip(0) + 0.02)
        signals[:, 1] = self._towers.rank(users, owners, items) - logs
        signals[:, 2], signals[:, 3] = logs, np.arcsinh(3 * related)
        signals[:, 9], signals[:, 10], signals[:, 11] = (
            np.log1p(lengths) - 3,
            lengths == 0,
            5 * related / np.sqrt(lengths + 1),
        )
        if tastes.factors is not None and self._sources.factors is not None:
            ours, theirs = tastes.factors[owners], self._sources.factors[items]
            signals[:, 4], signals[:, 5] = ours[:, -1], theirs[:, -1]
            signals[:, 6] = np.einsum("pw,pw->p", ours[:, :-1], theirs[:, :-1])
            signals[:, 7], signals[:, 8] = opinion / (np.abs(related) + 0.1), np.arcsinh(3 * opinion)
        return signals

    def scores_from(self, signals: Float32s) -> Floats:
        return np.asarray(apply(self.ranker, self.with_rating(signals)), np.float64)

    def with_rating(self, signals: Float32s) -> Float32s:
        return np.concatenate([signals, (rating_terms(signals) @ self.rating_weights)[..., None]], axis=-1)

    def rank(self, users: Users, owners: Places, items: Places) -> Floats:
        return self.scores_from(self.signals(users, owners, items))

    def rate(self, users: Users, owners: Places, items: Places) -> Floats:
        if self._sources.factors is None:
            return self.rank(users, owners, items)
        ratings = self.with_rating(self.signals(users, owners, items))[:, -1].astype(np.float64)
        return np.asarray((ratings * self._target.scale + self._target.mean).clip(*self._target.bounds))

    def arrays(self) -> dict[str, NDArray[Any]]:
        ranker = {f"rank.{name}": value.cpu().numpy() for name, value in self.ranker.state_dict().items()}
        return self._towers.arrays() | self._sources.arrays() | ranker | {"rating_weights": self.rating_weights}
