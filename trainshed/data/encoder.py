"""Raw rows to arrays. Training and the exported model both use this one encoder."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainshed.data.cells import Cells, Coded
from trainshed.data.notation import Floats
from trainshed.data.rows import Rows
from trainshed.data.settings import ReadSettings
from trainshed.data.target import Target
from trainshed.data.vocabulary import Vocabulary
from trainshed.storage import Document, Record

QUANTILES = 16
BIN_SLOTS = QUANTILES + 2  # missing, each quantile, and the maximum or above
_LIMIT = 20  # standard deviations: one absurd cell must not throw a model off

CalendarPart = Literal["hour", "weekday", "day", "month"]
_CALENDAR_TEXTS = pa.array([*map(str, range(32)), None], pa.string())


def _signed_log(values: Floats) -> Floats:
    return np.copysign(np.log1p(np.abs(values)), values)


class Numeric(Record):
    column: str
    is_logged: bool = False
    mean: float = 0.0
    scale: float = 1.0
    edges: list[float] = [0.0]  # distinct quantiles, from the minimum to the maximum

    @classmethod
    def fit(cls, column: str, values: Floats) -> "Numeric":
        values = values[~np.isnan(values)]
        if not len(values):
            return cls(column=column)
        edges = np.unique(np.quantile(values, np.linspace(0, 1, QUANTILES + 1), method="nearest"))
        with np.errstate(all="ignore"):
            is_logged = len(edges) > 2 and not abs(np.mean(((values - values.mean()) / values.std()) ** 3)) < 2
        values = _signed_log(values) if is_logged else values
        scale = float(values.std()) or 1.0
        return cls(column=column, is_logged=is_logged, mean=values.mean(), scale=scale, edges=edges.tolist())

    def scaled(self, values: Floats) -> Floats:
        values = _signed_log(values) if self.is_logged else values
        return ((values - self.mean) / self.scale).clip(-_LIMIT, _LIMIT)


class Calendar(Record):
    column: str
    part: CalendarPart

    @property
    def name(self) -> str:
        return f"{self.column}.{self.part}"

    def coded(self, times: Floats) -> Coded:
        whole = np.floor(np.nan_to_num(times)).astype(np.int64)
        days = whole // 86_400
        if self.part in ("hour", "weekday"):
            values = whole // 3_600 % 24 if self.part == "hour" else (days + 3) % 7 + 1
        else:
            months = days.astype("datetime64[D]").astype("datetime64[M]")
            first_days = months.astype("datetime64[D]").astype(np.int64)
            values = months.astype(np.int64) % 12 + 1 if self.part == "month" else days - first_days + 1
        return Coded(_CALENDAR_TEXTS, np.where(np.isnan(times), 32, values).astype(np.int32))


class Features(Document):
    """Each column's role and scaling. A warm start keeps its parent's."""

    FILE: ClassVar[str] = "features.json"
    target: Target
    numeric: list[Numeric] = []
    categorical: list[str] = []
    calendar: list[Calendar] = []
    multi_valued: list[str] = []
    left_out: dict[str, str] = {}  # column: reason
    weight: str | None = None
    value_separator: str = "|"
    day_first: bool | None = None
    reading: ReadSettings = ReadSettings()

    @property
    def fields(self) -> list[str]:
        """The names of the vocabulary's fields, in order."""
        return [*self.categorical, *(feature.name for feature in self.calendar), *self.multi_valued]

    @property
    def roles(self) -> dict[str, list[str]]:
        return {
            "numeric": [feature.column for feature in self.numeric],
            "categorical": self.categorical,
            "date": list(dict.fromkeys(feature.column for feature in self.calendar)),
            "multi_valued": self.multi_valued,
        }

    @property
    def columns(self) -> list[str]:
        return [column for columns in self.roles.values() for column in columns]

    def coded_fields(self, cells: Cells) -> tuple[list[Coded], list[NDArray[np.int64]]]:
        """Every field's values, and for the multi-valued ones the row of each value."""
        times = {column: cells.times(column) for column in self.roles["date"]}
        bags = [cells.lists(column, self.value_separator) for column in self.multi_valued]
        columns = [cells.coded(column) for column in self.categorical]
        columns += [feature.coded(times[feature.column]) for feature in self.calendar]
        return columns + [values for values, _ in bags], [rows for _, rows in bags]

    def labels_and_weights(self, cells: Cells) -> tuple[Floats, Floats]:
        labels = self.target.read(cells)
        if self.weight is None:
            return labels, np.ones(len(cells))
        weights = cells.numbers(self.weight)
        cells.reject(~(weights >= 0), self.weight, "and a weight must be zero or more")
        return labels, weights


@dataclass
class Encoder:
    features: Features
    vocabulary: Vocabulary

    def encode(self, cells: Cells) -> Rows:
        """The rows' features; labels are left at 0 and weights at 1."""
        count = len(cells)
        numbers = np.empty((len(self.features.numeric), count), np.float32)
        bins = np.empty(numbers.shape, np.uint8)
        for index, feature in enumerate(self.features.numeric):
            values = cells.numbers(feature.column)
            is_missing = np.isnan(values)
            numbers[index] = np.where(is_missing, 0, feature.scaled(values))
            bins[index] = np.where(is_missing, 0, 1 + np.searchsorted(feature.edges[1:], values, "right"))
        columns, bag_rows = self.features.coded_fields(cells)
        indices = self.vocabulary.lookup(columns)
        single = len(columns) - len(bag_rows)
        bag_sizes, bag_ids = _bags(indices[single:], bag_rows, count, first_field=single)
        return Rows(
            numbers=np.ascontiguousarray(numbers.T),
            bins=np.ascontiguousarray(bins.T),
            ids=np.ascontiguousarray(np.array(indices[:single], np.int32).reshape(single, count).T),
            bag_sizes=bag_sizes,
            bag_ends=np.cumsum(bag_sizes.sum(axis=1)),
            bag_ids=bag_ids,
            labels=np.zeros(count),
            weights=np.ones(count, np.float32),
        )

    def encode_labelled(self, cells: Cells) -> tuple[Rows, NDArray[np.int64]]:
        """The rows that have a label, a weight above zero and no bad cell, and their positions."""
        rows = self.encode(cells)
        rows.labels, weights = self.features.labels_and_weights(cells)
        rows.weights = weights.astype(np.float32)
        usable = np.flatnonzero(~cells.bad & ~np.isnan(rows.labels) & (weights > 0))
        return (rows if len(usable) == len(rows) else rows[usable]), usable

    def write(self, folder: Path) -> None:
        self.features.write(folder)
        self.vocabulary.write(folder)

    @classmethod
    def read(cls, folder: Path) -> "Encoder":
        features = Features.read(folder)
        return cls(features, Vocabulary.read(folder, len(features.fields)))


def _bags(
    indices: list[NDArray[np.int32]], rows: list[NDArray[np.int64]], count: int, first_field: int
) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Lay the fields' values out row by row. An empty cell holds its field's missing value."""
    sizes = np.zeros((count, len(rows)), np.int32)
    for field, owners in enumerate(rows):
        sizes[:, field] = np.bincount(owners, minlength=count)
    slots = np.maximum(sizes, 1)
    starts = (np.cumsum(slots) - slots.ravel()).reshape(slots.shape)
    ids = np.empty(slots.sum(), np.int32)
    for field, (values, owners) in enumerate(zip(indices, rows, strict=True)):
        ids[starts[:, field]] = 2 * (first_field + field)
        shift = starts[:, field] - (np.cumsum(sizes[:, field]) - sizes[:, field])
        ids[shift[owners] + np.arange(len(owners))] = values
    return slots, ids
