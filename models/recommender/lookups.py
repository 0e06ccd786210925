"""Which rows of the one embedding table stand for a user or an item."""

from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainshed.runtime.encoding.events import Catalogue, Events, Numbers, attribute_ids
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.torch.tensors import to_device

Integers = NDArray[np.integer]


class Segments(NamedTuple):
    """The table's parts, each of which may grow in a warm start."""

    user_attributes: int
    item_attributes: int
    items: int
    users: int  # or, where a user is known by the items met, those in that role


def segment_starts(sizes: Segments) -> Segments:
    return Segments(*accumulate(sizes[:-1], initial=0))


@dataclass
class Users:
    """Those in one request or batch."""

    numbers: Numbers
    attributes: Rows
    is_described: NDArray[np.bool_]
    history: Events  # what the model goes by
    seen: Events  # what it must not recommend
    notes: dict[Any, Any] = field(default_factory=dict)  # what an engine has worked out about them

    def __len__(self) -> int:
        return len(self.numbers)

    @classmethod
    def of(cls, numbers: Numbers, catalogue: Catalogue, history: Events, seen: Events | None = None) -> "Users":
        """`history` and `seen` are of these users alone."""
        users = catalogue.users
        return cls(numbers, users.rows[numbers], users.is_described[numbers] > 0, history, seen or history)

    def __getitem__(self, places: Integers) -> "Users":
        events = self.history.of_users(places), self.seen.of_users(places)
        return Users(self.numbers[places], self.attributes[places], self.is_described[places], *events)


class Sums(NamedTuple):
    """Rows of the table, to be weighted and added up into so many vectors."""

    ids: Tensor
    places: Tensor
    weights: Tensor | None
    size: int

    @classmethod
    def of(cls, ids: list[Integers], places: list[Integers], weights: list[np.ndarray] | None, count: int) -> "Sums":
        joined = [
            torch.from_numpy(np.concatenate(ids, dtype=np.int32)),
            torch.from_numpy(np.concatenate(places, dtype=np.int64)),
        ]
        scales = torch.from_numpy(np.concatenate(weights, dtype=np.float32))[:, None] if weights else None
        return cls(joined[0], joined[1], scales, count)

    def to(self, device: torch.device) -> "Sums":
        weights = None if self.weights is None else to_device(self.weights, device)
        return Sums(to_device(self.ids, device), to_device(self.places, device), weights, self.size)

    def of_owners(self, chosen: Tensor, width: int = 1) -> "Sums":
        """Those of some users or items, each of which has `width` vectors."""
        numbers = chosen.new_full([self.size // width], -1)
        numbers[chosen] = torch.arange(len(chosen), device=chosen.device)
        kept = ((owners := numbers[self.places // width]) >= 0).nonzero()[:, 0]
        weights = None if self.weights is None else self.weights[kept]
        return Sums(self.ids[kept], (owners * width + self.places % width)[kept], weights, len(chosen) * width)

    def pool(self, looked_up: Tensor) -> Tensor:
        terms = looked_up if self.weights is None else looked_up * self.weights
        return terms.new_zeros(self.size, terms.shape[1]).index_add(0, self.places, terms)

    def from_table(self, table: Tensor) -> Tensor:
        moved = self.to(table.device)
        return moved.pool(table.index_select(0, moved.ids))


def field_by_field(own_ids: Integers, attributes: Rows, first_attribute: int) -> Sums:
    """PaddleRec's way: a vector for the id, and one for each attribute, which is the sum of its values'."""
    ids, owners, fields = attribute_ids(attributes)
    width = 1 + attributes.bins.shape[1] + attributes.ids.shape[1] + attributes.bag_sizes.shape[1]
    places = [np.arange(len(own_ids)) * width, owners * width + 1 + fields]
    return Sums.of([own_ids, ids + first_attribute], list(places), None, len(own_ids) * width)


def all_in_one(own_ids: Integers, own_places: Integers, attributes: Rows, first_attribute: int) -> Sums:
    """One vector each, in which a long list counts little more than a short one."""
    ids, owners, _ = attribute_ids(attributes)
    weights = [np.bincount(places)[places] ** -0.5 for places in (own_places, owners)]
    return Sums.of([own_ids, ids + first_attribute], [own_places, owners], weights, len(attributes))
