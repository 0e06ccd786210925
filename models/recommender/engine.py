"""What both architectures do with their two stages. Training and the exported model share it."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainshed.models.recommender.lookups import Users
from trainshed.models.recommender.search import Items, most_popular
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.events import Catalogue

Places = NDArray[np.int64]

_PAIRS_AT_ONCE = 50_000


def distinct(items: Items) -> Items:
    """With each row's repeats as 0."""
    items = np.sort(items, axis=1)
    return np.where(np.diff(items, axis=1, prepend=0) == 0, 0, items)


class Popularity:
    def __init__(self, counts: NDArray[np.float32], catalogue: Catalogue) -> None:
        self.counts = counts
        self.eligible = np.flatnonzero((counts > 0) | (catalogue.items.is_described > 0))
        self.order = self.eligible[np.argsort(-counts[self.eligible], kind="stable")]
        self.logs = np.log((counts + 0.5) / (counts[self.eligible].mean() + 0.5)).astype(np.float32)

    def top(self, users: Users, count: int) -> Items:
        return most_popular(self.order, users.seen, count)


class Engine(ABC):
    def __init__(self, popularity: Popularity, candidates: int) -> None:
        self.popularity = popularity
        self._candidates = candidates

    @abstractmethod
    def recall(self, users: Users, count: int) -> Items:
        """At least so many distinct items for each, as far as there are any that the user has not seen."""

    @abstractmethod
    def rank(self, users: Users, owners: Places, items: Places) -> Floats:
        """A score for each pair of a place in `users` and an item."""

    def rate(self, users: Users, owners: Places, items: Places) -> Floats:
        """The predicted label, or without labels the score."""
        return self.rank(users, owners, items)

    @abstractmethod
    def arrays(self) -> dict[str, NDArray[Any]]: ...

    def top(self, users: Users, count: int) -> tuple[Items, Floats]:
        """Best first. A user of whom nothing is known gets the most popular, scored by their share of the events."""
        items, scores = np.zeros((len(users), count), np.int64), np.zeros((len(users), count))
        is_stranger = (np.diff(users.history.starts) == 0) & ~users.is_described
        if is_stranger.any():
            items[is_stranger] = self.popularity.top(users[np.flatnonzero(is_stranger)], count)
            scores[is_stranger] = self.popularity.counts[items[is_stranger]] / self.popularity.counts.sum()
        wanted, others = max(self._candidates, count), np.flatnonzero(~is_stranger)
        for start in range(0, len(others), step := max(_PAIRS_AT_ONCE // wanted, 1)):
            places = others[start : start + step]
            found = self.recall(group := users[places], wanted)
            ranked = np.full(found.shape, -np.inf)
            ranked[found > 0] = self.rank(group, np.nonzero(found)[0], found[found > 0])
            best = np.argsort(-ranked, axis=1, kind="stable")[:, :count]
            items[places], scores[places] = np.take_along_axis(found, best, 1), np.take_along_axis(ranked, best, 1)
        return items, scores
