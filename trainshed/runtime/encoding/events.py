"""A recommender's users, items and events, by number. Number 0 is the unknown user or item."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainshed.runtime.arrays import map_arrays, save_arrays
from trainshed.runtime.columns.bags import places_of_runs
from trainshed.runtime.columns.cells import Cells
from trainshed.runtime.columns.coded import Coded
from trainshed.runtime.columns.frames import refuse_misnamed
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.encoding.features import BIN_SLOTS
from trainshed.runtime.encoding.rows import Rows

EntityType = Literal["users", "items"]
ENTITY_TYPES: tuple[EntityType, ...] = ("users", "items")  # in the order of the events' two fields
Numbers = NDArray[np.int32]

# Where a user met an item more than once, the first of these stands.
NEW, EARLIER, VALIDATED, TESTED, WITHHELD = range(5)  # the last: tested by an earlier run, and never trained on
TRAINED = (NEW, EARLIER)
KNOWN = (*TRAINED, VALIDATED)  # to the exported model

_EVENTS_FILE = "events.safetensors"
_EVENTS_KEYS = ("starts", "items", "labels", "sides")
_ATTRIBUTES_FILE = "attributes.safetensors"


@dataclass
class Events:
    """One for each pair of user and item, sorted by both."""

    starts: NDArray[np.int64]  # of each user's, and the end
    items: Numbers
    labels: NDArray[np.float32]
    splits: NDArray[np.int8]

    @classmethod
    def of(cls, users: Numbers, items: Numbers, labels: np.ndarray, splits: NDArray[np.int8], count: int) -> "Events":
        """Of repeats in one split, the last stands."""
        keys = (users.astype(np.int64) << 31 | items).view(np.uint64)
        order = np.argsort(splits[::-1], kind="stable")
        order = len(keys) - 1 - order[np.argsort(keys[::-1][order], kind="stable")]
        order = order[np.diff(keys[order], prepend=np.uint64(2**63)) != 0]
        starts = np.append(0, np.bincount(users[order], minlength=count).cumsum())
        return cls(starts, items[order], labels[order].astype(np.float32), splits[order])

    @property
    def users(self) -> Numbers:
        return np.repeat(np.arange(len(self.starts) - 1, dtype=np.int32), np.diff(self.starts))

    def where(self, is_kept: NDArray[np.bool_]) -> "Events":
        starts = np.append(0, np.cumsum(is_kept, dtype=np.int32))[self.starts]
        return Events(starts, self.items[is_kept], self.labels[is_kept], self.splits[is_kept])

    def on(self, splits: Collection[int]) -> "Events":
        return self.where(np.isin(np.arange(WITHHELD + 1), list(splits))[self.splits])

    def of_users(self, users: NDArray[np.integer]) -> "Events":
        """Numbered by their places in `users`."""
        sizes = self.starts[users + 1] - self.starts[users]
        places = places_of_runs(self.starts[users], sizes)
        return Events(np.append(0, np.cumsum(sizes)), self.items[places], self.labels[places], self.splits[places])

    def write(self, folder: Path) -> None:
        save_arrays(dict(zip(_EVENTS_KEYS, vars(self).values(), strict=True)), folder / _EVENTS_FILE)

    @classmethod
    def read(cls, folder: Path) -> "Events":
        return cls(*map(map_arrays(folder / _EVENTS_FILE).__getitem__, _EVENTS_KEYS))


@dataclass
class Entities:
    """All users or all items, with their encoded attributes."""

    encoder: Encoder
    rows: Rows
    is_described: NDArray[np.uint8]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def field_count(self) -> int:
        return len(self.encoder.features.numeric) + len(self.encoder.features.fields)

    @property
    def id_count(self) -> int:
        """Of all that `attribute_ids` can give."""
        return len(self.encoder.features.numeric) * BIN_SLOTS + len(self.encoder.vocabulary)

    def encode(self, table: pa.Table) -> Rows:
        """An attribute that is not given is missing."""
        cells = Cells(table, self.encoder.features.notation)
        refuse_misnamed(cells, self.encoder.features.columns, needs_any=False)
        cells.add_absent(self.encoder.features.columns)
        rows = self.encoder.encode(cells)
        cells.check()
        return rows

    def write(self, folder: Path) -> None:
        self.encoder.write(folder)
        arrays = {name: np.ascontiguousarray(array) for name, array in self.rows.arrays().items()}
        save_arrays(arrays | {"is_described": self.is_described}, folder / _ATTRIBUTES_FILE)

    @classmethod
    def read(cls, folder: Path) -> "Entities":
        arrays = map_arrays(folder / _ATTRIBUTES_FILE)
        is_described = arrays.pop("is_described")
        return cls(Encoder.read(folder), Rows(**arrays), is_described)


def attribute_ids(rows: Rows) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """Bins and ids as one kind of id, each with its row and its field."""
    columns = rows.bins.shape[1]
    singles = np.hstack([rows.bins + BIN_SLOTS * np.arange(columns), rows.ids + BIN_SLOTS * columns])
    owners, fields = np.divmod(np.arange(singles.size), max(singles.shape[1], 1))
    cells = np.repeat(np.arange(rows.bag_sizes.size), rows.bag_sizes.ravel())
    bag_owners, bag_fields = np.divmod(cells, max(rows.bag_sizes.shape[1], 1))
    ids = np.append(singles, rows.bag_ids + BIN_SLOTS * columns)
    return ids, np.append(owners, bag_owners), np.append(fields, bag_fields + singles.shape[1])


class Numbering:
    """From the events' vocabulary, in which users and items are mixed, to numbers for each. Both only grow."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._vocabulary = vocabulary = encoder.vocabulary
        fields = np.asarray(vocabulary.entries["field"])
        self._entries = {kind: np.flatnonzero(fields == field) for field, kind in enumerate(ENTITY_TYPES)}
        self.numbers = np.zeros(len(vocabulary), np.int32)  # by index
        for entries in self._entries.values():
            self.numbers[entries + vocabulary.reserved] = np.arange(1, len(entries) + 1)

    def count(self, kind: EntityType) -> int:
        return len(self._entries[kind]) + 1

    def find(self, kind: EntityType, ids: Coded) -> Numbers:
        """For ids that another model or stage hands on."""
        field = ENTITY_TYPES.index(kind)
        return self.numbers[self._vocabulary.lookup([self._encoder.spellings.respell(ids, field, False)[0]], field)[0]]

    def read(self, kind: EntityType, cells: Cells, column: str | None = None) -> Numbers:
        field = ENTITY_TYPES.index(kind)
        return self.numbers[self._vocabulary.lookup([self._encoder.ids(cells, field, column)], field)[0]]

    @cached_property
    def _texts(self) -> pa.Array:
        return self._vocabulary.entries["text"].combine_chunks()

    def texts(self, kind: EntityType, numbers: NDArray[np.integer]) -> pa.Array:
        """Null for 0."""
        return self._texts.take(pa.array(self._entries[kind][numbers - 1], mask=numbers == 0))


@dataclass
class Catalogue:
    users: Entities
    items: Entities
    events: Events

    def write(self, folder: Path) -> None:
        self.events.write(folder)
        for kind in ENTITY_TYPES:
            getattr(self, kind).write(folder / kind)

    @classmethod
    def read(cls, folder: Path) -> "Catalogue":
        return cls(Entities.read(folder / "users"), Entities.read(folder / "items"), Events.read(folder))
