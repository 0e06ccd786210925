"""DataFrames and records as tables of raw cells."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from difflib import SequenceMatcher
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from trainshed.runtime.columns.cells import Cells
from trainshed.runtime.columns.names import ColumnNames
from trainshed.runtime.columns.notation import Notation
from trainshed.runtime.columns.tokens import tokens_of
from trainshed.runtime.errors import InputError, listing
from trainshed.runtime.reading import plain_name

_NEAR_MISS = 0.75  # of two names' letters in common
_MOST_COMPARED = 100_000


def column_of(values: "pd.Series[Any] | Sequence[Any]") -> pa.Array:
    """Cells of several types become text, since Arrow would take the first one's type for all."""
    if isinstance(values, pd.Series) and values.dtype != object:
        if isinstance(values.dtype, pd.PeriodDtype | pd.IntervalDtype):
            values = values.astype("string")
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(values, from_pandas=True)
    kinds = set(map(type, values)) - {type(None), type(pd.NA), type(pd.NaT)}
    if len(kinds) > 1 and not any(type(cell) is float and cell == cell for cell in values):
        kinds.discard(float)  # NaN, for a gap
    if len(kinds) <= 1 or kinds == {int, float}:
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(values, from_pandas=True)
    return pa.array(map(_spelt, values), pa.string())


def _spelt(cell: Any) -> str | None:
    if isinstance(cell, list | tuple | np.ndarray):
        return json.dumps(list(map(_spelt, cell)), ensure_ascii=False)
    if pd.isna(cell) is True:
        return None
    text = cell.decode() if isinstance(cell, bytes) else str(cell)
    could_be_thousands = isinstance(cell, float | np.floating) and text[-4:-3] == "."
    return text + "0" * could_be_thousands


@contextmanager
def as_unicode(name: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise InputError(f"column {name!r} holds text that is not valid Unicode ({error.args[-1]})") from None


def _table(columns: Mapping[str, "pd.Series[Any] | Sequence[Any]"], sparse: Collection[str]) -> pa.Table:
    names, arrays = ColumnNames(columns), {}
    named_values = {names.find(name, sparse) for name in sparse}
    for name, values in columns.items():
        with as_unicode(name):
            name.encode()
            is_sparse = name in named_values
            arrays[name] = pa.array(map(tokens_of, values), pa.list_(pa.string())) if is_sparse else column_of(values)
    return pa.table(arrays)


def from_frame(frame: pd.DataFrame, sparse: Collection[str] = ()) -> pa.Table:
    if not frame.columns.is_unique:
        raise InputError(f"column {frame.columns[frame.columns.duplicated()][0]!r} occurs twice")
    return _table({str(name): values for name, values in frame.items()}, sparse)


def from_records(
    records: Sequence[Mapping[str, Any]],
    wanted: list[str],
    trained: Mapping[str, Notation],
    sparse: Collection[str] = (),
) -> pa.Table:
    """Each record may spell the `wanted` columns in its own way, or leave some out."""
    shapes: dict[tuple[str, ...], list[int]] = {}
    for row, record in enumerate(records):
        shapes.setdefault(tuple(record), []).append(row)
    columns: dict[str, list[Any]] = {}
    is_given: dict[str, NDArray[np.bool_]] = {}
    for keys, rows in shapes.items():
        names = ColumnNames(map(str, keys))
        meant = {names.find(name, trained): name for name in wanted}
        for key in keys:
            if (name := meant.get(str(key), str(key))) not in columns:
                columns[name], is_given[name] = [None] * len(records), np.zeros(len(records), bool)
            is_given[name][rows], cells = True, columns[name]
            for row in rows:
                cells[row] = records[row][key]
    if not columns:
        columns = {name: [None] * len(records) for name in wanted}
    block = Cells(_table(columns, sparse), trained)
    if len(shapes) > 1:
        refuse_misnamed(block, wanted, is_given)
        block.check()
    return block.table


def _are_alike(name: str, other: str) -> bool:
    """As `price` is to `prize` and `unit_price`."""
    shorter, longer = sorted(map(plain_name, (name, other)), key=len)
    return f"_{shorter}_" in f"_{longer}_" or SequenceMatcher(None, shorter, longer).ratio() >= _NEAR_MISS


def refuse_split_columns(cells: Cells, wanted: list[str]) -> None:
    """A DataFrame made of records has a misnamed one's value in a column of its own, just where the other has a gap."""
    usual = {cells.find(name) for name in [*cells.trained, *wanted]}
    unknown = [name for name in cells.table.column_names if name not in usual]
    for name, other in product(wanted, unknown) if len(wanted) * len(unknown) <= _MOST_COMPARED else []:
        if _are_alike(name, other) and cells.has(name):
            has, has_other = cells.is_filled(name), cells.is_filled(other)
            if has.any() and not (has & has_other).any():
                cells.refuse(
                    has_other, f"column {name!r} is empty just where the unknown {other!r} is filled; merge them"
                )


def refuse_strange_file(cells: Cells, wanted: list[str]) -> None:
    """A column that no row has, beside one that training never had, may be the same under quite another name."""
    usual = {cells.find(name) for name in [*cells.trained, *wanted]}
    unknown = [name for name in cells.table.column_names if name not in usual]
    if unknown and (absent := [name for name in wanted if not cells.has(name)]):
        raise InputError(
            f"no column {absent[0]!r}, but the unknown {listing(map(repr, unknown))}; give it, if only as null"
        )


def refuse_misnamed(
    cells: Cells, wanted: list[str], is_given: Mapping[str, NDArray[np.bool_]] | None = None, needs_any: bool = True
) -> None:
    """Where rows name their own columns, one that is left out is a gap, unless an unknown name may be meant for it."""
    found = {name: cells.find(name) for name in wanted}
    usual = {cells.find(name) for name in cells.trained} | set(found.values())
    if not wanted or not (unknown := [name for name in cells.table.column_names if name not in usual]):
        return

    def given(name: str | None) -> NDArray[np.bool_]:
        if name is None:
            return np.zeros(len(cells), bool)
        return cells.is_filled(name) if is_given is None else is_given[name]

    has = {name: given(spelt) for name, spelt in found.items()}
    lacks_all = ~np.any(list(has.values()), axis=0) & needs_any
    omitted = [name for name in wanted if not has[name].all()]
    is_costly = len(unknown) * len(omitted) > _MOST_COMPARED
    for other in unknown:
        has_other = given(other)
        for name in omitted:
            is_near = is_costly or _are_alike(name, other)
            if is_near and has_other.any() and not (has_other & has[name]).any():  # in one row, they are two columns
                cells.refuse(has_other, f"no column {name!r}, but the unknown {other!r}; rename it, or give both")
                break
        cells.refuse(has_other & lacks_all, f"no column {wanted[0]!r} nor any other of the model's, but {other!r}")
