"""Raw columns read as ids, numbers, times or lists. Each distinct value is parsed only once."""

from collections.abc import Callable, Collection, Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainshed.runtime.columns.coded import NO_VALUE, Bag, Coded, as_text, codes_of, is_list, is_text
from trainshed.runtime.columns.epochs import YEAR, times_from_numbers
from trainshed.runtime.columns.names import ColumnNames
from trainshed.runtime.columns.notation import (
    Floats,
    Notation,
    day_orders,
    has_any,
    matches,
    read_numbers,
    read_times,
    seconds,
)
from trainshed.runtime.columns.tokens import are_written_lists, items_in, split_tokens, tokens_of
from trainshed.runtime.errors import CellError, InputError

_TRUTHS = pa.array(["false", "true"])
_PLAIN_NUMBER = r"^-?[\d.,]+([eE]\+?\d+)?$"
# Too long for a float, or for the digits that a spreadsheet shows.
_ROUNDED = r"^\s*-?(\d(\.\d+)?[eE]\+(1[1-9]|[2-9]\d)|(900[7-9]|90[1-9]\d|9[1-9]\d\d|\d{5,})\d{12}\.0)\s*$"

# Marks a column whose reader vouches for its spelling.
CLEAN_IDS = {b"kind": b"clean ids"}
# What a reader knows of a column's role.
NAMED_VALUES, IDS, ID_LISTS = ({b"kind": kind} for kind in (b"named values", b"ids", b"id lists"))


def _is_number(kind: pa.DataType) -> bool:
    checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(check(kind) for check in checks)


def _sizes(lists: pa.Array) -> NDArray[np.int64]:
    return np.asarray(pc.list_value_length(lists).fill_null(0), np.int64)


class Cells:
    """A block of raw rows. A cell that cannot be read gives NaN and is noted, for `check` to raise."""

    def __init__(self, table: pa.Table, trained: Mapping[str, Notation] | None = None) -> None:
        """`trained` has every column that training had, whether a model uses it or not."""
        self.table = table
        self.trained = trained or {}
        self.bad = np.zeros(table.num_rows, bool)
        self._first_fault: CellError | None = None
        self._spread: dict[str, Floats] = {}

    def __len__(self) -> int:
        return len(self.bad)

    @cached_property
    def _names(self) -> ColumnNames:
        return ColumnNames(self.table.column_names)

    def find(self, name: str) -> str | None:
        return self._names.find(name, self.trained)

    def has(self, name: str) -> bool:
        return self.find(name) is not None

    def add_absent(self, names: Collection[str]) -> None:
        """As empty columns."""
        for name in [name for name in names if not self.has(name)]:
            self.table = self.table.append_column(name, pa.nulls(len(self), pa.string()))
        vars(self).pop("_names", None)

    def field(self, name: str) -> pa.Field:
        return self.table.field(self._names.require(name, self.trained))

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

    def distinct(self, name: str) -> pa.Array:
        """As they are written, and for some files with repeats."""
        values = self._column(name)
        return values.dictionary if pa.types.is_dictionary(values.type) else values

    def is_rounded(self, name: str) -> NDArray[np.bool_] | None:
        """Which cells hold a long whole number that has lost digits in a float, if any do."""
        values = self.distinct(name)
        if pa.types.is_floating(values.type):
            exact_below = 2.0 ** (np.finfo(values.type.to_pandas_dtype()).nmant + 1)
            found = np.abs(np.asarray(values.cast(pa.float64()))) >= exact_below
        elif is_text(values.type) and has_any(values, pc.match_substring, "+", ".0"):
            found = matches(values, _ROUNDED)
        else:
            return None
        if not found.any():
            return None
        column = self._column(name)
        return np.asarray(np.append(found, False)[codes_of(column)] if pa.types.is_dictionary(column.type) else found)

    def holds_lists(self, name: str, separator: str = "|") -> bool:
        """Or may."""
        values = self.distinct(name)
        return is_list(values.type) or (
            is_text(values.type) and has_any(values, pc.match_substring, separator, "[", "{", "(")
        )

    def _as_lists(self, name: str, separator: str) -> pa.Array:
        if is_list((values := self._column(name)).type):
            return values
        coded = self.coded(name)
        lists = pc.split_pattern(coded.texts, separator)
        if (is_written_out := are_written_lists(coded.texts)).any():
            parsed = pa.array(map(items_in, coded.texts.filter(is_written_out).to_pylist()), lists.type)
            places = np.where(is_written_out, len(lists) + np.cumsum(is_written_out) - 1, np.arange(len(lists)))
            lists = pa.concat_arrays([lists, parsed]).take(places)
        return lists.take(coded.codes)

    def lists(self, name: str, separator: str) -> Bag:
        lists = self._as_lists(name, separator)
        if pa.types.is_nested(lists.type.value_type):
            raise InputError(f"column {name!r} holds lists of lists or of objects, where a list of values is expected")
        return Bag.of(Coded.of(lists.flatten()), _sizes(lists))

    def list_sizes(self, name: str, separator: str) -> NDArray[np.int64]:
        """Gaps within a list count."""
        return _sizes(self._as_lists(name, separator))

    def spread(self, name: str, size: int, separator: str) -> None:
        """Make each place in a column's lists of numbers a numeric column, named as `places_of` does."""
        lists = self._as_lists(name, separator)
        items, sizes = Cells(pa.table({name: lists.flatten()}), self.trained), _sizes(lists)
        numbers, owners = items.numbers(name), np.repeat(np.arange(len(self)), sizes)
        is_wrong = (sizes != size) & (sizes > 0)
        is_wrong[owners[items.bad]] = True
        if is_wrong.any() and not is_list(self.field(name).type):
            coded = self.coded(name)
            is_wrong &= ~matches(coded.texts, NO_VALUE)[coded.codes]
        self.reject(is_wrong, name, f"which is not a list of {size} numbers; correct it, or set data.bad_rows: skip")
        places = np.full((size, len(self)), np.nan)
        places[:, sizes == size] = numbers[(sizes == size)[owners]].reshape(-1, size).T
        self._spread |= dict(zip(places_of(name, size), places, strict=True))

    def words(self, name: str) -> Bag:
        """Runs of letters and digits, in lower case."""
        coded = self.coded(name)
        words = pc.split_pattern_regex(pc.utf8_lower(coded.texts), r"[^\pL\pM\pN]+").take(coded.codes)
        return Bag.of(Coded.of(words.flatten()), _sizes(words))

    def is_nested(self, name: str) -> bool:
        return bool(pa.types.is_nested(self.field(name).type))

    def is_filled(self, name: str) -> NDArray[np.bool_]:
        if self.is_nested(name) or pa.types.is_binary(self.field(name).type):
            return np.asarray(self._column(name).is_valid())
        coded = self.coded(name)
        return np.asarray(~coded.is_null[coded.codes])

    def is_constant(self, name: str) -> bool:
        values = self._column(name)
        return all(stretch[1:].equals(stretch[:-1]) for stretch in (values[:100], values))

    def is_blank(self) -> NDArray[np.bool_]:
        """Which rows have nothing in any column."""
        is_blank = np.ones(len(self), bool)
        for name in self.table.column_names:
            if is_blank.any():
                is_blank &= ~self.is_filled(name)
        return is_blank

    def blank_out(self, name: str, words: Collection[str]) -> None:
        """Make the cells that hold one of these words empty."""
        coded, field = self.coded(name), self.field(name)
        texts = pc.if_else(pc.is_in(coded.texts, as_text(pa.array(words))), None, coded.texts).take(coded.codes)
        self.table = self.table.set_column(
            self.table.schema.get_field_index(field.name), field.with_type(texts.type), texts
        )

    def tokens(self, name: str) -> pa.Array:
        """Each cell's list of tokens."""
        cells = self._column(name)
        if is_list(cells.type):
            return cells
        if pa.types.is_nested(cells.type) or has_any(cells := cells.cast(pa.string()), pc.starts_with, "{", "["):
            return pa.array(map(tokens_of, cells.to_pylist()), pa.list_(pa.string()))
        return pc.utf8_split_whitespace(cells)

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
        if name in self._spread:
            return self._spread[name], None
        column = self._column(name)
        codes: NDArray[np.integer] | None = None
        if _is_number(column.type):
            numbers = np.array(column.cast(pa.float64(), safe=False), np.float64)
        elif pa.types.is_dictionary(column.type) and _is_number(column.type.value_type):
            numbers, codes = np.append(column.dictionary.cast(pa.float64(), safe=False), np.nan), codes_of(column)
        else:
            advice = "correct it, or set data.decimal, or list the column under data.categorical"
            numbers, codes = self._parse(
                name, lambda texts: self._numbers_or_truths(name, texts), f"a number; {advice}"
            )
        numbers[np.isinf(numbers)] = np.nan
        return numbers, codes

    def read_numbers(self, name: str, texts: pa.Array) -> Floats:
        if self.field(name).metadata == CLEAN_IDS:
            return np.full(len(texts), np.nan)
        return read_numbers(texts, self.notation(name, "decimal"), self.trained.get(name))

    def _numbers_or_truths(self, name: str, texts: pa.Array) -> Floats:
        numbers = self.read_numbers(name, texts)
        if not np.isnan(numbers[:-1]).any():
            return numbers
        return np.asarray(np.fmax(numbers, np.asarray(pc.index_in(texts, _TRUTHS).cast(pa.float64()))))

    def time_numbers(self, name: str) -> Floats:
        """Those of a column's times that are written as plain numbers."""
        if _is_number(self.distinct(name).type):
            return self.numbers(name)
        if not is_text(self.distinct(name).type):
            return np.zeros(0)
        texts = self.coded(name).texts
        return self.read_numbers(name, texts.filter(matches(texts, _PLAIN_NUMBER)))

    def times(self, name: str) -> Floats:
        """Seconds since 1970. A column that counts steps has its own numbers."""
        kind, trained = self.field(name).type, self.trained.get(name) or Notation()
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            return seconds(self._column(name))
        advice = "write it as 2024-01-31 13:00 with any zone as an offset, or set data.day_first to true or false"
        if _is_number(kind):
            times = times_from_numbers(numbers := self.numbers(name), trained)
            self.reject(np.isnan(times) & ~np.isnan(numbers), name, f"which is not a clear date; {advice}")
            return times

        def read(texts: pa.Array) -> Floats:
            told = self.notation(name, "day_first")
            orders = {told == "True"} if told else (day_orders(texts) | {trained.day_first}) - {None}
            last_year = 1970 + int(trained.span[1] // YEAR) + 20 if trained.span else 2069
            times = read_times(texts, orders.pop() if len(orders) == 1 else None, last_year)
            if np.isnan(times[:-1]).any() and (is_number := np.isnan(times) & matches(texts, _PLAIN_NUMBER)).any():
                times[is_number] = times_from_numbers(self.read_numbers(name, texts.filter(is_number)), trained)
            return times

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
            value = value or self._column(name)[int(rows.argmax())].as_py()
            self.refuse(
                rows, f"column {name!r} holds {'no value' if value in (None, '') else repr(value)[:80]}, {cause}"
            )

    def refuse(self, rows: NDArray[np.bool_], cause: str) -> None:
        if rows.any():
            self.bad |= rows
            if self._first_fault is None or rows.argmax() < self._first_fault.row:
                self._first_fault = CellError(int(rows.argmax()), cause)

    def check(self) -> None:
        if self._first_fault:
            raise self._first_fault


def places_of(column: str, size: int) -> list[str]:
    return [f"{column}[{place}]" for place in range(size)]


def decoded(table: pa.Table) -> pa.Table:
    """A few rows of a part would otherwise drag its whole dictionaries along."""
    fields = [
        field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field
        for field in table.schema
    ]
    return table.cast(pa.schema(fields))


def texts_of(cells: Cells, column: str) -> list[str]:
    """As they are written. A missing one is empty."""
    values = cells.table[cells.field(column).name]
    if pa.types.is_nested(values.type):
        raise InputError(f"column {column!r} holds lists or objects, where text is expected")
    return list(values.cast(pa.string()).fill_null("").to_pylist())


def with_columns(table: pa.Table, names: Collection[str]) -> pa.Table:
    """Add, empty, those of the columns that a table lacks."""
    cells = Cells(table, dict.fromkeys(names, Notation()))
    cells.add_absent(names)
    return cells.table


def with_blanks(table: pa.Table, names: Collection[str]) -> pa.Table:
    """Make these columns empty, whether the table has them or not."""
    present = ColumnNames(table.column_names)
    return with_columns(table.drop_columns(list({present.find(name, names) for name in names} - {None})), names)
