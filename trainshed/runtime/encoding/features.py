"""What a model takes from each column: its role, scaling and notation."""

from functools import cached_property
from itertools import pairwise
from math import inf
from typing import Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import ConfigDict, model_validator

from trainshed.runtime.columns.bags import CROSS_MARK
from trainshed.runtime.columns.cells import Cells, places_of
from trainshed.runtime.columns.coded import Coded
from trainshed.runtime.columns.notation import Floats, Notation
from trainshed.runtime.encoding.outliers import usual_bounds, without_outliers
from trainshed.runtime.encoding.target import Target
from trainshed.runtime.reading import ReadSettings
from trainshed.runtime.roles import ROLES, Role
from trainshed.runtime.storage import Document, Record

DAY = 86_400
QUANTILES = 16
BIN_SLOTS = QUANTILES + 2  # missing, each quantile, and the maximum or above
_LIMIT = 20  # standard deviations: one absurd cell must not throw a model off
CalendarPart = Literal["hour", "weekday", "day", "month"]
_CALENDAR_TEXTS = pa.array([*map(str, range(32)), None], pa.string())


def _signed_log(values: Floats) -> Floats:
    return np.asarray(np.copysign(np.log1p(np.abs(values)), values))


def scaled(values: Floats, mean: Any, scale: Any, is_logged: Any, floor: Any, ceiling: Any) -> Floats:
    """The parameters are one column's, or arrays with those of each. A gap stays NaN."""
    values = np.minimum(np.maximum(values, floor), ceiling)
    if np.any(is_logged):
        values = np.where(is_logged, _signed_log(values), values)
    return np.asarray(((values - mean) / scale).clip(-_LIMIT, _LIMIT))


def _is_skewed(values: Floats) -> bool:
    """As a whole, and not only through its last few values."""

    def skew(sample: Floats) -> float:
        with np.errstate(all="ignore"):
            return float(abs(np.mean(((sample - sample.mean()) / sample.std()) ** 3)))

    return not (skew(values) < 2 or skew(values.clip(*np.quantile(values, [0.005, 0.995]))) < 1)


class Numeric(Record):
    column: str
    is_logged: bool = False
    floor: float = -inf
    ceiling: float = inf
    mean: float = 0.0
    scale: float = 1.0
    edges: list[float] = [0.0]  # distinct quantiles, from the minimum to the maximum

    @classmethod
    def fit(cls, column: str, values: Floats, scaling: str = "auto") -> "Numeric":
        values = values[~np.isnan(values)]
        if not len(values):
            return cls(column=column)
        edges = np.unique(np.quantile(values, np.linspace(0, 1, QUANTILES + 1), method="nearest")).tolist()
        if scaling == "log":
            return cls(column=column, is_logged=True, floor=0, edges=edges)
        is_logged = len(edges) > 2 and _is_skewed(without_outliers(values))
        spread = _signed_log(values) if is_logged else values
        low, high = usual_bounds(spread)
        is_usual = (spread >= low) & (spread <= high)
        return cls(
            column=column,
            is_logged=is_logged,
            floor=values[is_usual].min() if low > -inf else low,
            ceiling=values[is_usual].max() if high < inf else high,
            mean=spread[is_usual].mean(),
            scale=spread[is_usual].std() or 1.0,
            edges=edges,
        )

    @property
    def parameters(self) -> tuple[float, float, bool, float, float]:
        return self.mean, self.scale, self.is_logged, self.floor, self.ceiling

    @cached_property
    def bin_starts(self) -> Floats:
        """A little below each edge, so that 0.1 is in one bin as a float32, with ten digits, or as 10%."""
        edges = np.array(self.edges)
        slack = np.minimum(2e-7 * np.abs(edges[1:]) + 1e-10, np.diff(edges) / 100)
        return np.asarray(edges[1:] - slack * (edges[1:] != np.round(edges[1:])))

    def scaled(self, values: Floats) -> Floats:
        return scaled(values, *self.parameters)

    @property
    def is_clipped(self) -> bool:
        """Whether scaling cuts off any of the values that it was fitted to."""
        ends = np.array(self.edges)[[0, -1]]
        return bool(ends[0] < self.floor or ends[1] > self.ceiling or np.abs(self.scaled(ends)).max() >= _LIMIT)

    def bins(self, values: Floats) -> NDArray[np.uint8]:
        return np.where(np.isnan(values), 0, 1 + np.searchsorted(self.bin_starts, values, "right")).astype(np.uint8)

    @property
    def bin_names(self) -> list[str]:
        """Of each bin but that of a missing value."""
        bounds = [f"{edge:.9g}" for edge in self.edges[1:]]
        inner = [f"{low} to {high}" for low, high in pairwise(bounds)]
        return [f"below {bounds[0]}", *inner, f"{bounds[-1]} or more"] if bounds else ["any"]

    def coded(self, values: Floats) -> Coded:
        return Coded(pa.array([None, *self.bin_names, None], pa.string()), self.bins(values))


class Calendar(Record):
    column: str
    part: CalendarPart

    @property
    def name(self) -> str:
        return f"{self.column}.{self.part}"

    def coded(self, times: Floats) -> Coded:
        whole = np.floor(np.nan_to_num(times)).astype(np.int64)
        days = whole // DAY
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
    model_config = ConfigDict(extra="allow")  # a role that is all in its entry has its columns under its name
    format: int = 4
    target: Target
    numeric: list[Numeric] = []
    vectors: dict[str, int] = {}  # columns of lists of numbers, with their lengths; each place is under `numeric`
    categorical: list[str] = []
    calendar: list[Calendar] = []
    multi_valued: list[str] = []
    sparse: list[str] = []
    crosses: list[list[str]] = []
    has_events: bool = False  # then the two categorical columns are the user and the item
    translates: bool = False  # then a model takes the column `source`, and has vocabularies of its own
    exact: list[str] = []  # numeric columns whose values are ids as well
    clipped: list[str] = []  # numeric columns whose scaling cuts values off, and that trees get whole
    moments: dict[str, list[float]] = {}  # date columns that trees also get as days since 1970, with some of those
    trend: str | None = None  # the date column whose days since 1970 are the last of the numeric features
    left_out: dict[str, str] = {}  # column: reason
    weight: str | None = None
    value_separator: str = "|"
    buckets: int | None = None
    notation: dict[str, Notation] = {}  # of every column of the training files, used or not
    has_exact_ids: bool = False  # then no id is taken for another spelling of a known one
    reading: ReadSettings = ReadSettings()

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, fields: Any) -> Any:
        if not (isinstance(fields, dict) and fields.get("format") == 1 and "notation" not in fields):
            return fields
        fields = dict(fields)
        order = Notation(day_first=fields.pop("day_first"))
        others = [field["column"] for field in fields["numeric"]] + [*fields["categorical"], *fields["left_out"]]
        notation = dict.fromkeys(others, Notation()) | {field["column"]: order for field in fields["calendar"]}
        # Hashed ids were stored without all their spellings.
        is_exact = bool(fields["buckets"]) or fields["reading"]["format"] in ("criteo", "mlperf")
        return fields | {"notation": notation, "has_exact_ids": is_exact}

    @property
    def kind(self) -> str:
        return "text" if self.translates else "events" if self.has_events else "table"

    @property
    def reading_of_requests(self) -> ReadSettings:
        """`notation` has the decimal mark of training, and lets a file's own values contradict it."""
        return self.reading if self.format == 1 else self.reading.model_copy(update={"decimal": None})

    @property
    def trend_name(self) -> str:
        return f"{self.trend}.trend"

    @property
    def numeric_columns(self) -> list[Numeric]:
        """Without the trend."""
        return self.numeric[:-1] if self.trend else self.numeric

    @property
    def single_fields(self) -> list[str]:
        return [
            *self.categorical,
            *(feature.name for feature in self.calendar),
            *(f"{name}.exact" for name in self.exact),
        ]

    @property
    def read_columns(self) -> dict[str, Role]:
        """Those whose role reads them by itself."""
        return {column: role for name, role in ROLES.items() if role.read for column in getattr(self, name, [])}

    @property
    def has_values(self) -> bool:
        """Whether the ids in its lists come with numbers."""
        return bool(self.sparse or self.roles["free_text"])

    @property
    def bag_fields(self) -> list[str]:
        return [*self.multi_valued, *self.read_columns, *map(CROSS_MARK.join, self.crosses)]

    @property
    def fields(self) -> list[str]:
        """The names of the vocabulary's fields, in order."""
        return self.single_fields + self.bag_fields

    @property
    def respelt_fields(self) -> list[int]:
        """Those whose ids are cells of a column, in whatever way a program wrote them."""
        first_list = len(self.single_fields)
        fields = [*range(len(self.categorical)), *range(first_list, first_list + len(self.multi_valued))]
        return [] if self.has_exact_ids else fields

    @property
    def has_gaps(self) -> bool:
        """Whether a word such as NA may stand for a gap among its ids. No user is a gap."""
        return not self.has_events

    @property
    def vector_of(self) -> dict[str, str]:
        return {place: column for column, size in self.vectors.items() for place in places_of(column, size)}

    @property
    def roles(self) -> dict[str, list[str]]:
        vector_of = self.vector_of
        derived = {
            "numeric": [vector_of.get(feature.column, feature.column) for feature in self.numeric_columns],
            "date": [feature.column for feature in self.calendar],
        }
        return {
            role: list(dict.fromkeys(derived[role])) if role in derived else getattr(self, role, []) for role in ROLES
        }

    @property
    def columns(self) -> list[str]:
        return [column for columns in self.roles.values() for column in columns] + ["source"] * self.translates

    @property
    def example(self) -> dict[str, Any]:
        """A row of a table that holds nothing from its data."""
        row = {name: ROLES[role].example for role, names in self.roles.items() for name in names}
        return row | {name: [0.0] * size for name, size in self.vectors.items()}

    def columns_behind(self, name: str) -> list[str]:
        """The columns that a feature is made from."""
        return self.columns_behind_each([name])[0]

    def columns_behind_each(self, names: list[str]) -> list[list[str]]:
        sources = {feature.name: [feature.column] for feature in self.calendar}
        sources |= {f"{column}.exact": [column] for column in self.exact}
        sources |= {self.trend_name: [self.trend]} if self.trend else {}
        sources |= {place: [column] for place, column in self.vector_of.items()}
        for members in self.crosses:
            sources[CROSS_MARK.join(members)] = [found for member in members for found in sources.get(member, [member])]
        return [sources.get(name, [name]) for name in names]

    def labels_and_weights(self, cells: Cells) -> tuple[Floats, Floats]:
        cells.trained = self.notation
        labels = self.target.read(cells)
        for column in self.categorical if self.has_events else []:
            cells.reject(
                ~cells.is_filled(column), column, "and an event needs one; correct it, or set data.bad_rows: skip"
            )
        if self.weight is None:
            return labels, np.ones(len(cells))
        weights = cells.numbers(self.weight)
        cells.reject(~(weights >= 0), self.weight, "and a weight must be zero or more")
        return labels, weights
