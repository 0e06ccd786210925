"""Raw rows to arrays. Training and the exported model both use this one encoder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import pairwise
from math import inf
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import model_validator

from trainshed.data.bags import CROSS_MARK, cross, lay_out
from trainshed.data.cells import Bag, Cells, Coded, as_text, is_plain_text, places_of
from trainshed.data.frames import column_of
from trainshed.data.notation import Floats, Notation
from trainshed.data.outliers import usual_bounds, without_outliers
from trainshed.data.rows import Rows
from trainshed.data.settings import Goal, ReadSettings
from trainshed.data.spellings import Spellings, may_mean_another
from trainshed.data.target import Target
from trainshed.data.vocabulary import Vocabulary
from trainshed.storage import Document, Record

QUANTILES = 16
BIN_SLOTS = QUANTILES + 2  # missing, each quantile, and the maximum or above
_LIMIT = 20  # standard deviations: one absurd cell must not throw a model off
_DOUBTFUL = "which could be more than one known id, as 9 could be 09 or 009; read the column as text"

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

    def skew(own: Floats) -> float:
        with np.errstate(all="ignore"):
            return float(abs(np.mean(((own - own.mean()) / own.std()) ** 3)))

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
    format: int = 2
    target: Target
    numeric: list[Numeric] = []
    vectors: dict[str, int] = {}  # columns of lists of numbers, with their lengths; each place is under `numeric`
    categorical: list[str] = []
    calendar: list[Calendar] = []
    multi_valued: list[str] = []
    sparse: list[str] = []
    text: list[str] = []
    crosses: list[list[str]] = []
    has_events: bool = False  # then the two categorical columns are the user and the item
    translates: bool = False  # then a model takes the column `source`, and has vocabularies of its own
    exact: list[str] = []  # numeric columns whose values are ids as well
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
        order = Notation(day_first=fields["day_first"])
        others = [own["column"] for own in fields["numeric"]] + [*fields["categorical"], *fields["left_out"]]
        notation = dict.fromkeys(others, Notation()) | {own["column"]: order for own in fields["calendar"]}
        # Hashed ids were stored without all their spellings.
        is_exact = bool(fields["buckets"]) or fields["reading"]["format"] in ("criteo", "mlperf")
        return fields | {"notation": notation, "has_exact_ids": is_exact}

    @property
    def goal(self) -> Goal:
        """Which metrics apply."""
        if self.translates:
            return "translation"
        return ("ratings" if self.target.column else "events") if self.has_events else self.target.task

    @property
    def reading_of_requests(self) -> ReadSettings:
        """`notation` has the decimal mark of training, and lets a file's own values contradict it."""
        return self.reading if self.format == 1 else self.reading.model_copy(update={"decimal": None})

    @property
    def single_fields(self) -> list[str]:
        return [
            *self.categorical,
            *(feature.name for feature in self.calendar),
            *(f"{name}.exact" for name in self.exact),
        ]

    @property
    def bag_fields(self) -> list[str]:
        return [*self.multi_valued, *self.sparse, *self.text, *map(CROSS_MARK.join, self.crosses)]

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
        return {
            "numeric": list(dict.fromkeys(vector_of.get(feature.column, feature.column) for feature in self.numeric)),
            "categorical": self.categorical,
            "date": list(dict.fromkeys(feature.column for feature in self.calendar)),
            "multi_valued": self.multi_valued,
            "sparse": self.sparse,
            "text": self.text,
        }

    @property
    def columns(self) -> list[str]:
        return [column for columns in self.roles.values() for column in columns] + ["source"] * self.translates

    def columns_behind(self, name: str) -> list[str]:
        """The columns that a feature is made from."""
        sources = {feature.name: [feature.column] for feature in self.calendar}
        sources |= {f"{column}.exact": [column] for column in self.exact}
        sources |= {place: [column] for place, column in self.vector_of.items()}
        for members in self.crosses:
            sources[CROSS_MARK.join(members)] = [found for member in members for found in sources.get(member, [member])]
        return sources.get(name, [name])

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


@dataclass
class Encoder:
    features: Features
    vocabulary: Vocabulary
    spellings: Spellings = field(default_factory=Spellings)

    def encode(self, cells: Cells) -> Rows:
        """The rows' features; labels are left at 0 and weights at 1."""
        cells.trained = self.features.notation
        for column, size in self.features.vectors.items():
            cells.spread(column, size, self.features.value_separator)
        numbers = np.empty((len(self.features.numeric), len(cells)), np.float32)
        bins = np.empty(numbers.shape, np.uint8)
        for index, feature in enumerate(self.features.numeric):
            values, codes = cells.distinct_numbers(feature.column)
            distinct_numbers = np.where(np.isnan(values), 0, feature.scaled(values)).astype(np.float32)
            distinct_bins = feature.bins(values)
            numbers[index] = distinct_numbers if codes is None else distinct_numbers.take(codes)
            bins[index] = distinct_bins if codes is None else distinct_bins.take(codes)
        return self._rows(_transposed(numbers), _transposed(bins), [], cells)

    def encode_few(self, columns: Mapping[str, Sequence[Any]]) -> Rows | None:
        """As `encode`, but across all columns at once, which for a few rows is many times as fast.

        None unless every cell is plainly of its column's kind; `encode` then parses it, or says what is wrong.
        """
        features = self.features
        try:
            numeric = [columns[feature.column] for feature in features.numeric]
            texts = [_plain_text(cell) for column in features.categorical for cell in columns[column]]
            others = {name: column_of(columns[name]) for name in self._parsed_columns}
            if not {type(cell) for column in numeric for cell in column} <= {int, float, bool, type(None)}:
                return None
            count = len(columns[features.columns[0]])
            values = np.array(numeric, np.float64).reshape(len(numeric), count).T
            spelt = pa.array(texts, pa.large_string())
        except (KeyError, TypeError, OverflowError, UnicodeError, pa.ArrowException):
            return None
        is_missing = ~np.isfinite(values)
        *parameters, edges = self._numeric_parameters
        numbers = np.where(is_missing, 0, scaled(values, *parameters)).astype(np.float32, order="C")
        bins = np.where(is_missing, 0, 1 + (values[:, :, None] >= edges).sum(axis=2)).astype(np.uint8, order="C")
        fields = np.repeat(np.arange(len(features.categorical), dtype=np.int32), count)
        if not all(map(is_plain_text, texts)):
            texts = (spelt := as_text(spelt)).to_pylist()
        ids = self.vocabulary.indices(spelt, fields)
        # An id that is found as it is written has the model's spelling, unless ids are hashed.
        for at in np.flatnonzero(ids < (inf if features.buckets else self.vocabulary.reserved)).tolist():
            if not features.has_exact_ids and (at // count in self.spellings.fields or may_mean_another(texts[at])):
                return None
        cells = Cells(pa.table(others), features.notation) if others else None
        rows = self._rows(numbers, bins, list(ids.reshape(len(features.categorical), count)), cells)
        return None if cells and cells.bad.any() else rows

    @cached_property
    def _parsed_columns(self) -> list[str]:
        derived = self.features.fields[len(self.features.categorical) :]
        return list(dict.fromkeys(column for name in derived for column in self.features.columns_behind(name)))

    @cached_property
    def _numeric_parameters(self) -> list[Floats]:
        numeric = self.features.numeric
        edges = np.full((len(numeric), QUANTILES), inf)
        for index, feature in enumerate(numeric):
            edges[index, : len(feature.edges) - 1] = feature.bin_starts
        return [*np.array([feature.parameters for feature in numeric], np.float64).reshape(-1, 5).T, edges]

    def ids(self, cells: Cells, field: int, column: str | None = None) -> Coded:
        """A single-valued field's cells in the model's spelling. A table of users may have its own name for them."""
        name = column or self.features.categorical[field]
        ids, trained = cells.coded(name), self.features.notation.get(self.features.categorical[field])
        if self.features.has_exact_ids:
            return ids
        if trained and not trained.has_rounded_ids and (is_rounded := cells.is_rounded(name)) is not None:
            cells.reject(is_rounded, name, "a long id that has lost digits in a float; read the column as text")
        ids, is_doubtful = self.spellings.respell(ids, field, self.features.has_gaps)
        if is_doubtful is not None:
            cells.reject(is_doubtful, name, _DOUBTFUL)
        return ids

    def _lists(self, cells: Cells, field: int, column: str) -> Bag:
        bag = cells.lists(column, self.features.value_separator)
        if self.features.has_exact_ids:
            return bag
        ids, sizes = bag.ids, bag.sizes
        if column in self.gap_words:  # a missing id stands for each empty list, and becomes that word
            ids = Coded(ids.texts, np.insert(ids.codes, np.cumsum(sizes)[sizes == 0], len(ids.texts) - 1))
            sizes = sizes.clip(1)
        ids, is_doubtful = self.spellings.respell(ids, field, has_gaps=True)
        if is_doubtful is not None:
            owners = np.repeat(np.arange(len(cells)), sizes)[is_doubtful]
            cells.reject(np.isin(np.arange(len(cells)), owners), column, _DOUBTFUL)
        return Bag.of(ids, sizes)

    def _coded_fields(self, cells: Cells, first: int) -> tuple[list[Coded], list[Bag]]:
        """The single-valued fields from the `first` on, and the others."""
        features = self.features
        times = {column: cells.times(column) for column in {feature.column: 0 for feature in features.calendar}}
        singles = [self.ids(cells, field) for field in range(first, len(features.categorical))]
        singles += [feature.coded(times[feature.column]) for feature in features.calendar]
        singles += [
            Coded.of(pa.array(cells.numbers(column).clip(-3e38, 3e38).astype(np.float32) + 0, from_pandas=True))
            for column in features.exact
        ]
        bags = [self._lists(cells, *own) for own in enumerate(features.multi_valued, first + len(singles))]
        if features.reading.format == "vw":  # a namespace that no row has is simply not written
            cells.add_absent(features.sparse)
        bags += [cells.named_values(column) for column in features.sparse]
        bags += [cells.words(column) for column in features.text]

        def member(name: str) -> Bag:
            if name in features.bag_fields:
                return bags[features.bag_fields.index(name)]
            if name in features.single_fields:
                field = features.single_fields.index(name)
                return Bag.of(singles[field - first] if field >= first else self.ids(cells, field))
            feature = next(feature for feature in features.numeric if feature.column == name)
            return Bag.of(feature.coded(cells.numbers(name)))

        return singles, bags + [reduce(cross, map(member, members)) for members in features.crosses]

    @cached_property
    def gap_words(self) -> dict[str, str]:
        """By column, a word such as NA that training wrote for a gap, and that an empty cell is therefore read as."""
        fields = sorted(self.spellings.fields) if self.features.has_gaps else []
        words = (self.spellings.respell(Coded.of(pa.nulls(1)), own, True)[0].texts[0].as_py() for own in fields)
        return {self.features.fields[own]: word for own, word in zip(fields, words, strict=True) if word}

    def gap_ids(self) -> NDArray[np.int32]:
        """Each field's index for an empty cell."""
        words, names = self.gap_words, self.features.fields
        return self.vocabulary.indices(
            pa.array(map(words.get, names), pa.string()), np.arange(len(names), dtype=np.int32)
        )

    def _rows(
        self, numbers: NDArray[np.float32], bins: NDArray[np.uint8], ids: list[NDArray[np.int32]], cells: Cells | None
    ) -> Rows:
        """`ids` has the leading fields' indices, and `cells` the other fields' values."""
        count = len(numbers)
        singles, bags = self._coded_fields(cells, first=len(ids)) if cells is not None else ([], [])
        indices = ids + self.vocabulary.lookup(singles + [bag.ids for bag in bags], first_field=len(ids))
        single = len(indices) - len(bags)
        bag_sizes, bag_ids, bag_values = lay_out(bags, indices[single:], count, single, bool(self.features.sparse))
        return Rows(
            numbers=numbers,
            bins=bins,
            ids=_transposed(np.array(indices[:single], np.int32).reshape(single, count)),
            bag_sizes=bag_sizes,
            bag_ends=np.cumsum(bag_sizes.sum(axis=1)) if bags else np.zeros(count, np.int64),
            bag_ids=bag_ids,
            bag_values=bag_values,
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
        self.spellings.write(folder)

    @classmethod
    def read(cls, folder: Path) -> "Encoder":
        features = Features.read(folder)
        vocabulary = Vocabulary.read(folder, len(features.fields), features.buckets)
        if features.format == 1:
            return cls(
                features, vocabulary, Spellings.of_vocabulary(vocabulary, features.respelt_fields, features.has_gaps)
            )
        return cls(features, vocabulary, Spellings.read(folder))


def _plain_text(cell: Any) -> str | None:
    if cell is None or type(cell) is str:
        return cell
    if type(cell) is int:
        return str(cell)
    if type(cell) is float and cell != cell:
        return None
    raise TypeError


def _transposed(columns: NDArray[Any]) -> NDArray[Any]:
    """In tiles that stay in the cache, which is several times as fast as all at once."""
    rows = np.empty(columns.shape[::-1], columns.dtype)
    for start in range(0, len(rows), 2_000):
        rows[start : start + 2_000] = columns[:, start : start + 2_000].T
    return rows
