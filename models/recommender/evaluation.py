"""Ranking quality, user by user."""

from dataclasses import dataclass

import numpy as np

from trainshed.models.recommender.search import Items, is_seen
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.events import Catalogue, Events, Numbers
from trainshed.runtime.encoding.target import Target

TOP = 10


def relevant(events: Events, target: Target) -> Events:
    return events.where(events.labels >= np.float32(target.relevant_from))


@dataclass
class Trial:
    """Users with a relevant item among their held-out events."""

    users: Numbers
    wanted: Events

    @classmethod
    def of(cls, catalogue: Catalogue, split: int, target: Target, most: int) -> "Trial":
        wanted = relevant(catalogue.events.on([split]), target)
        users = np.flatnonzero(np.diff(wanted.starts)).astype(np.int32)
        users = np.sort(np.random.default_rng(0).choice(users, min(most, len(users)), replace=False))
        return cls(users, wanted.of_users(users))

    def by_user(self, top: Items) -> dict[str, Floats]:
        hits, counts = is_seen(top, self.wanted), np.diff(self.wanted.starts)
        discounts = 1 / np.log2(np.arange(TOP) + 2)
        ideal = np.cumsum(discounts)[np.minimum(counts, TOP) - 1]
        return {"ndcg_at_10": hits @ discounts / ideal, "recall_at_10": hits.sum(axis=1) / counts}

    def metrics(self, top: Items) -> dict[str, float]:
        return {name: float(values.mean()) if len(values) else np.nan for name, values in self.by_user(top).items()}
