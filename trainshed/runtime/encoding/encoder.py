"""Raw rows to arrays. Training and the exported model both use this one encoder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from math import inf
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainshed.runtime.columns.bags import cross, lay_out
from trainshed.runtime.columns.cells import Cells
from trainshed.runtime.columns.coded import Bag, Coded, as_text, is_plain_text
from trainshed.runtime.columns.frames import column_of
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.features import DAY, QUANTILES, Features, scaled
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.encoding.spellings import Spellings, may_mean_another
from trainshed.runtime.encoding.target import Target
from trainshed.runtime.encoding.vocabulary import Vocabulary

_DOUBTFUL = "which could be more than one known id, as 9 could be 09 or 009; read the column as text"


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
            is_trend = self.features.trend and feature is self.features.numeric[-1]
            values, codes = (self._trend(cells), None) if is_trend else cells.distinct_numbers(feature.column)
            distinct_numbers = np.where(np.isnan(values), 0, feature.scaled(values)).astype(np.float32)
            distinct_bins = feature.bins(values)
            numbers[index] = distinct_numbers if codes is None else distinct_numbers.take(codes)
            bins[index] = distinct_bins if codes is None else distinct_bins.take(codes)
        unclipped = list(map(cells.numbers, self.features.clipped))
        return self._rows(_transposed(numbers), _transposed(bins), unclipped, [], cells)

    def encode_few(self, columns: Mapping[str, Sequence[Any]]) -> Rows | None:
        """As `encode`, but across all columns at once, which for a few rows is many times as fast.

        None unless every cell is plainly of its column's kind; `encode` then parses it, or says what is wrong.
        """
        features = self.features
        try:
            numeric = [columns[feature.column] for feature in features.numeric_columns]
            texts = [_plain_text(cell) for column in features.categorical for cell in columns[column]]
            others = {name: column_of(columns[name]) for name in self._parsed_columns}
            if not {type(cell) for column in numeric for cell in column} <= {int, float, bool, type(None)}:
                return None
            count = len(columns[features.columns[0]])
            values = np.array(numeric, np.float64).reshape(len(numeric), count).T
            spelt = pa.array(texts, pa.large_string())
        except (KeyError, TypeError, OverflowError, UnicodeError, pa.ArrowException):
            return None
        cells = Cells(pa.table(others), features.notation) if others else None
        values = np.column_stack([values, self._trend(cells)]) if features.trend and cells is not None else values
        numbers, bins, unclipped = self.encode_numbers(values)
        fields = np.repeat(np.arange(len(features.categorical), dtype=np.int32), count)
        if not all(map(is_plain_text, texts)):
            texts = (spelt := as_text(spelt)).to_pylist()
        ids = self.vocabulary.indices(spelt, fields)
        # An id that is found as it is written has the model's spelling, unless ids are hashed.
        for at in np.flatnonzero(ids < (inf if features.buckets else self.vocabulary.reserved)).tolist():
            if not features.has_exact_ids and (at // count in self.spellings.fields or may_mean_another(texts[at])):
                return None
        rows = self._rows(numbers, bins, unclipped, list(ids.reshape(len(features.categorical), count)), cells)
        return None if cells and cells.bad.any() else rows

    def _trend(self, cells: Cells) -> Floats:
        """A row without a date is one of today."""
        return np.asarray(np.fmin(cells.times(str(self.features.trend)) / DAY, self.features.numeric[-1].ceiling))

    def encode_numbers(self, values: Floats) -> tuple[NDArray[np.float32], NDArray[np.uint8], list[Floats]]:
        """From a few rows' numeric columns to their `numbers`, their `bins`, and the columns that those clip."""
        is_missing, (*parameters, edges) = ~np.isfinite(values), self._numeric_parameters
        numbers = np.where(is_missing, 0, scaled(values, *parameters)).astype(np.float32, order="C")
        bins = np.where(is_missing, 0, 1 + (values[:, :, None] >= edges).sum(axis=2)).astype(np.uint8, order="C")
        return numbers, bins, [np.where(is_missing[:, at], np.nan, values[:, at]) for at in self.clipped_places]

    @cached_property
    def clipped_places(self) -> list[int]:
        """Among the numeric columns."""
        clipped = set(self.features.clipped)
        return [place for place, feature in enumerate(self.features.numeric) if feature.column in clipped]

    @cached_property
    def _has_values(self) -> bool:
        return self.features.has_values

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

    def _coded_fields(self, cells: Cells, first: int, times: dict[str, Floats]) -> tuple[list[Coded], list[Bag]]:
        """The single-valued fields from the `first` on, and the others."""
        features = self.features
        singles = [self.ids(cells, field) for field in range(first, len(features.categorical))]
        singles += [feature.coded(times[feature.column]) for feature in features.calendar]
        singles += [
            Coded.of(pa.array(_float32s(cells.numbers(column)) + 0, from_pandas=True)) for column in features.exact
        ]
        bags = [self._lists(cells, *numbered) for numbered in enumerate(features.multi_valued, first + len(singles))]
        if features.reading.format == "vw":  # a namespace that no row has is simply not written
            cells.add_absent(features.sparse)
        bags += [role.read(cells, column) for column, role in features.read_columns.items() if role.read]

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
        words = (self.spellings.respell(Coded.of(pa.nulls(1)), field, True)[0].texts[0].as_py() for field in fields)
        return {self.features.fields[index]: word for index, word in zip(fields, words, strict=True) if word}

    def gap_ids(self) -> NDArray[np.int32]:
        """Each field's index for an empty cell."""
        words, names = self.gap_words, self.features.fields
        return self.vocabulary.indices(
            pa.array(map(words.get, names), pa.string()), np.arange(len(names), dtype=np.int32)
        )

    def _rows(
        self,
        numbers: NDArray[np.float32],
        bins: NDArray[np.uint8],
        unclipped: list[Floats],
        ids: list[NDArray[np.int32]],
        cells: Cells | None,
    ) -> Rows:
        """`ids` has the leading fields' indices, and `cells` the other fields' values."""
        count = len(numbers)
        dates = {feature.column: 0 for feature in self.features.calendar}
        times = {column: cells.times(column) for column in dates} if cells is not None else {}
        unclipped = unclipped + [times[column] / DAY for column in self.features.moments]
        singles, bags = self._coded_fields(cells, len(ids), times) if cells is not None else ([], [])
        indices = ids + self.vocabulary.lookup(singles + [bag.ids for bag in bags], first_field=len(ids))
        single = len(indices) - len(bags)
        bag_sizes, bag_ids, bag_values = lay_out(bags, indices[single:], count, single, self._has_values)
        return Rows(
            numbers=numbers,
            bins=bins,
            ids=_transposed(np.array(indices[:single], np.int32).reshape(single, count)),
            bag_sizes=bag_sizes,
            bag_ends=np.cumsum(bag_sizes.sum(axis=1)) if bags else np.zeros(count, np.int64),
            bag_ids=bag_ids,
            bag_values=bag_values,
            unclipped=_float32s(np.column_stack(unclipped)) if unclipped else None,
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

    def with_target(self, target: Target) -> "Encoder":
        return Encoder(self.features.model_copy(update={"target": target}), self.vocabulary, self.spellings)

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


def _float32s(values: Floats) -> NDArray[np.float32]:
    return values.clip(-3e38, 3e38).astype(np.float32, order="C")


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
