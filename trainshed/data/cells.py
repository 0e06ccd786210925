"""Raw columns read as ids, numbers, times or lists. Each distinct value is parsed only once."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainshed.data.hashing import Keys, hash_texts, is_given, mix
from trainshed.data.notation import (
    Floats,
    day_orders,
    has_any,
    matches,
    read_numbers,
    read_times,
    seconds,
    starts_like,
    times_from_numbers,
)
from trainshed.data.settings import plain_name
from trainshed.data.tokens import split_tokens, tokens_of
from trainshed.errors import CellError, InputError, listing, suggestion

# Only where a number or date is expected: as ids, these words are values like any other.
NO_VALUE = r"(?i)^(na|n/a|#n/a|<na>|nan|nat|null|none|nil|\\n|\?|-|[+-]?inf|[+-]?infinity)$"

# Marks a column whose reader vouches for its spelling.
CLEAN_IDS = {b"kind": b"clean ids"}
# What a reader knows of a column's role.
NAMED_VALUES, IDS, ID_LISTS = ({b"kind": kind} for kind in (b"named values", b"ids", b"id lists"))


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _is_number(kind: pa.DataType) -> bool:
    checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(check(kind) for check in checks)


def as_text(values: pa.Array) -> pa.Array:
    """One spelling whatever the source's type: 7, 7.0 and " 7" are "7"; an empty cell is null."""
    if pa.types.is_floating(values.type):
        floats = np.array(values.cast(pa.float64()), np.float64)
        whole = (np.abs(floats) < 2**63) & (floats == np.floor(floats))
        integers = pa.array(np.where(whole, floats, 0).astype(np.int64)).cast(pa.string())
        return pc.if_else(whole, integers, pc.if_else(np.isnan(floats), None, values.cast(pa.string())))
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp("s"), safe=False)
    if not is_text(values.type):
        return values.cast(pa.string())
    texts = pc.utf8_trim_whitespace(values.cast(pa.string()))
    if pc.all(pc.string_is_ascii(texts)).as_py() is False:
        texts = pa.array([text and normalize("NFC", text) for text in texts.to_pylist()], pa.string())
    if (
        has_any(texts, pc.ends_with, ".0", "e", "E")
        and (respell := matches(texts, r"(?i)^(-?\d+\.0|true|false)$")).any()
    ):
        respelt = pc.replace_substring(pc.utf8_lower(texts.filter(respell)), ".0", "")
        texts = pc.replace_with_mask(texts, respell, respelt)
    return pc.if_else(pc.equal(texts, ""), None, texts)


def is_plain_text(text: str | None) -> bool:
    """True only where `as_text` would change nothing."""
    return text is None or (text.isalnum() and text.isascii() and text.lower() not in ("true", "false"))


def _codes(coded: pa.DictionaryArray) -> NDArray[np.integer]:
    """A missing value gets the code after the dictionary's last."""
    indices = coded.indices if coded.indices.type.bit_width > 8 else coded.indices.cast(pa.int32())
    if not indices.null_count:
        return np.asarray(indices)
    # Arithmetic, since gaps at random defeat the branches in Arrow's `fill_null`.
    stored = np.frombuffer(indices.buffers()[1], indices.type.to_pandas_dtype())[indices.offset :][: len(indices)]
    missing = stored.dtype.type(len(coded.dictionary))
    return np.asarray((stored - missing) * is_given(indices) + missing)


@dataclass
class Coded:
    """A column as its distinct texts, the last of them null, and each cell's index into them."""

    texts: pa.Array
    codes: NDArray[np.integer]

    @classmethod
    def of(cls, values: pa.Array, is_clean: bool = False) -> "Coded":
        if pa.types.is_null(values.type):
            values = values.cast(pa.string())
        coded = values if pa.types.is_dictionary(values.type) else values.dictionary_encode()
        texts = coded.dictionary if is_clean else as_text(coded.dictionary)
        return cls(pa.concat_arrays([texts, pa.nulls(1, pa.string())]), _codes(coded))

    @property
    def is_null(self) -> NDArray[np.bool_]:
        return np.asarray(self.texts.is_null())

    def counts(self) -> NDArray[np.int64]:
        return np.bincount(self.codes, minlength=len(self.texts))


@dataclass
class Bag:
    """Any number of ids in each row: those of all rows in one run, with their values unless all are 1."""

    ids: Coded
    sizes: NDArray[np.int64]
    values: NDArray[np.float32] | None = None

    @classmethod
    def of(cls, ids: Coded, sizes: NDArray[np.int64] | None = None, values: NDArray[np.float32] | None = None) -> "Bag":
        """Without the missing ids. By default each row has one. `values` go by the distinct texts."""
        sizes = np.ones(len(ids.codes), np.int64) if sizes is None else sizes
        if ids.texts.null_count > 1 or int(ids.codes.max(initial=0)) == len(ids.texts) - 1:
            is_present = ~ids.is_null[ids.codes]
            sizes = np.diff(np.append(0, np.cumsum(is_present))[np.cumsum(sizes)], prepend=0)
            ids = Coded(ids.texts, ids.codes[is_present])
        return cls(ids, sizes, None if values is None or (values == 1).all() else values.take(ids.codes))


def _sizes(lists: pa.Array) -> NDArray[np.int64]:
    return np.asarray(pc.list_value_length(lists).fill_null(0), np.int64)


class Cells:
    """A block of raw rows. A cell that cannot be read gives NaN and is noted, for `check` to raise."""

    def __init__(self, table: pa.Table, day_first: bool | None = None) -> None:
        self.table = table
        self.bad = np.zeros(table.num_rows, bool)
        self._day_first = day_first
        self._first_fault: CellError | None = None

    def __len__(self) -> int:
        return len(self.bad)

    @cached_property
    def _names(self) -> dict[str, str]:
        names = self.table.column_names
        return {plain_name(name): name for name in names} | {name: name for name in names}

    def has(self, name: str) -> bool:
        return name in self._names or plain_name(name) in self._names

    def add_absent(self, names: Collection[str]) -> None:
        """As empty columns."""
        self.table = with_columns(self.table, names)
        vars(self).pop("_names", None)

    def field(self, name: str) -> pa.Field:
        if not self.has(name):
            names = self.table.column_names
            raise InputError(f"no column {name!r}{suggestion(name, names)}; there are: {listing(names)}")
        return self.table.field(self._names.get(name) or self._names[plain_name(name)])

    def _column(self, name: str) -> pa.Array:
        column = self.table[self.field(name).name]
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()

    def coded(self, name: str) -> Coded:
        values = self._column(name)
        if pa.types.is_nested(values.type):
            raise InputError(
                f"column {name!r} holds lists or objects: list it under data.multi_valued, sparse or ignore"
            )
        return Coded.of(values, self.field(name).metadata == CLEAN_IDS)

    def lists(self, name: str, separator: str) -> Bag:
        values = self._column(name)
        if not is_list(values.type):
            coded = self.coded(name)
            values = pc.split_pattern(coded.texts, separator).take(coded.codes)
        return Bag.of(Coded.of(values.flatten()), _sizes(values))

    def words(self, name: str) -> Bag:
        """Runs of letters and digits, in lower case."""
        coded = self.coded(name)
        words = pc.split_pattern_regex(pc.utf8_lower(coded.texts), r"[^\pL\pM\pN]+").take(coded.codes)
        return Bag.of(Coded.of(words.flatten()), _sizes(words))

    def is_filled(self, name: str) -> NDArray[np.bool_]:
        if pa.types.is_nested(self.field(name).type):
            return np.asarray(self._column(name).is_valid())
        coded = self.coded(name)
        return np.asarray(~coded.is_null[coded.codes])

    def tokens(self, name: str) -> pa.Array:
        """Each cell's list of tokens."""
        cells = self._column(name)
        if is_list(cells.type):
            return cells
        if pa.types.is_nested(cells.type):
            return pa.array(map(tokens_of, cells.to_pylist()), pa.list_(pa.string()))
        return pc.utf8_split_whitespace(cells.cast(pa.string()))

    def named_values(self, name: str) -> Bag:
        """Names are kept exactly as they are spelt."""
        lists = self.tokens(name)
        flat, sizes = lists.flatten(), _sizes(lists)
        tokens = Coded.of(flat if pa.types.is_dictionary(flat.type) else flat.cast(pa.string()), is_clean=True)
        names, values = split_tokens(tokens.texts)
        if np.isnan(values).any() and len(faults := np.flatnonzero(np.isnan(values)[tokens.codes])):
            rows = np.isin(np.arange(len(self)), np.searchsorted(np.cumsum(sizes), faults, "right"))
            held = tokens.texts[tokens.codes[faults[0]]].as_py()
            self.reject(rows, name, "whose value is not a usable number; correct it, or set data.bad_rows: skip", held)
        return Bag.of(Coded(names, tokens.codes), sizes, np.nan_to_num(values, nan=1))

    def numbers(self, name: str) -> Floats:
        """NaN stands for a missing value."""
        values, codes = self.distinct_numbers(name)
        return values if codes is None else values.take(codes)

    def distinct_numbers(self, name: str) -> tuple[Floats, NDArray[np.integer] | None]:
        """The column's distinct values and each cell's index into them, or simply its values."""
        column = self._column(name)
        codes: NDArray[np.integer] | None = None
        if _is_number(column.type):
            numbers = np.array(column.cast(pa.float64(), safe=False), np.float64)
        elif pa.types.is_dictionary(column.type) and _is_number(column.type.value_type):
            numbers, codes = np.append(column.dictionary.cast(pa.float64(), safe=False), np.nan), _codes(column)
        else:
            advice = "correct it, or set data.decimal, or list the column under data.categorical"
            numbers, codes = self._parse(name, lambda texts: self._read_numbers(name, texts), f"a number; {advice}")
        numbers[np.isinf(numbers)] = np.nan
        return numbers, codes

    def _read_numbers(self, name: str, texts: pa.Array) -> Floats:
        if self.field(name).metadata == CLEAN_IDS:
            return np.full(len(texts), np.nan)
        return read_numbers(texts, self.notation(name, "decimal"))

    def times(self, name: str) -> Floats:
        """Seconds since 1970, or the column's own numbers where it counts days or steps."""
        kind = self.field(name).type
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            return seconds(self._column(name))
        if _is_number(kind):
            return times_from_numbers(self.numbers(name))

        def read(texts: pa.Array) -> Floats:
            if starts_like(texts.drop_null(), r"-?\d+([.,]\d+)?$"):
                return times_from_numbers(self._read_numbers(name, texts))
            orders = {told == "True"} if (told := self.notation(name, "day_first")) else day_orders(texts)
            return read_times(texts, orders.pop() if len(orders) == 1 else self._day_first)

        advice = "correct it, give a zone as an offset such as -05:00, or set data.day_first to true or false"
        times, codes = self._parse(name, read, f"a clear date; {advice}")
        return times.take(codes)

    def notation(self, name: str, key: str) -> str | None:
        """What ingest learnt from the whole file."""
        value = (self.field(name).metadata or {}).get(key.encode())
        return value.decode() if value else None

    def _parse(
        self, name: str, read: Callable[[pa.Array], Floats], expected: str
    ) -> tuple[Floats, NDArray[np.integer]]:
        coded = self.coded(name)
        values = read(coded.texts)
        if (unread := np.isnan(values) & ~coded.is_null).any():
            unread &= ~matches(coded.texts, NO_VALUE)
            self.reject(unread[coded.codes], name, f"which is not {expected}")
        return values, coded.codes

    def reject(self, rows: NDArray[np.bool_], name: str, cause: str, value: object = None) -> None:
        if rows.any():
            self.bad |= rows
            row = int(rows.argmax())
            if self._first_fault is None or row < self._first_fault.row:
                value = value or self._column(name)[row].as_py()
                held = "no value" if value in (None, "") else repr(value)[:80]
                self._first_fault = CellError(row, f"column {name!r} holds {held}, {cause}")

    def check(self) -> None:
        if self._first_fault:
            raise self._first_fault

    def keys(self) -> Keys:
        """A hash of each whole row, the same in any column order, file format or spelling of numbers."""
        total = np.zeros(len(self), np.uint64)
        names = self.table.column_names
        for name, salt in zip(names, hash_texts(pa.array(map(plain_name, names))), strict=True):
            if self.field(name).metadata == NAMED_VALUES:
                total += _bag_keys(self.named_values(name), salt)
            elif not pa.types.is_nested(self.field(name).type):
                coded = self.coded(name)
                numbers = self._read_numbers(name, coded.texts) + 0.0  # makes -0.0 positive
                keys = numbers.view(np.uint64).copy()
                keys[np.isnan(numbers)] = hash_texts(coded.texts.filter(np.isnan(numbers)))
                total += np.where(coded.is_null, np.uint64(0), mix(keys + salt)).take(coded.codes)
        return mix(total)


def _bag_keys(bag: Bag, salt: np.uint64) -> Keys:
    """A sum over each row's ids, each times an odd number that stands for its value."""
    keys = mix(hash_texts(bag.ids.texts) + salt).take(bag.ids.codes)
    values = np.ones(1, np.float32) if bag.values is None else bag.values
    keys *= values.view(np.uint32).astype(np.uint64) * np.uint64(2) + np.uint64(1)
    return np.diff(np.append(np.uint64(0), np.cumsum(keys))[np.cumsum(bag.sizes)], prepend=np.uint64(0))


def texts_of(cells: Cells, column: str) -> list[str]:
    """As they are written. A missing one is empty."""
    values = cells.table[cells.field(column).name]
    if pa.types.is_nested(values.type):
        raise InputError(f"column {column!r} holds lists or objects, where text is expected")
    return list(values.cast(pa.string()).fill_null("").to_pylist())


def from_frame(frame: pd.DataFrame, sparse: Collection[str] = ()) -> pa.Table:
    def column(values: "pd.Series[Any]") -> pa.Array:
        if plain_name(str(values.name)) in map(plain_name, sparse):
            return pa.array(map(tokens_of, values), pa.list_(pa.string()))
        try:
            return pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # mixed types, such as the ids 7 and "x7"
            return pa.array(values.astype("string"), from_pandas=True)

    if not frame.columns.is_unique:
        raise InputError(f"column {frame.columns[frame.columns.duplicated()][0]!r} occurs twice")
    return pa.table({str(name): column(values) for name, values in frame.items()})


def with_columns(table: pa.Table, names: Collection[str]) -> pa.Table:
    """Add, empty, those of the columns that a table lacks."""
    cells = Cells(table)
    for name in names:
        if not cells.has(name):
            table = table.append_column(name, pa.nulls(table.num_rows, pa.string()))
    return table


def with_blanks(table: pa.Table, names: Collection[str]) -> pa.Table:
    """Make these columns empty, whether the table has them or not."""
    blanked = set(map(plain_name, names))
    return with_columns(table.select([name for name in table.column_names if plain_name(name) not in blanked]), names)
