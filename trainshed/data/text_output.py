"""Rows as JSON Lines, in which every value is exact, and as CSV or TSV, in which no text is a formula."""

import json
import math
from decimal import Decimal
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

_FORMULA = r"^[=+\-@\t\r]"
_SIGNED_NUMBER = r"^[+-](\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?%?$"


def _plain(column: pa.ChunkedArray) -> pa.Array:
    values = column.combine_chunks()
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _json(value: Any) -> str:
    """`json.dumps` has no exact form for a decimal, and writes NaN, which is not JSON."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(name)}:{_json(inner)}" for name, inner in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_json, value)) + "]"
    if isinstance(value, float) and not math.isfinite(value):
        return "null"
    return str(value) if isinstance(value, Decimal) else json.dumps(value, default=str)


def _as_json(values: pa.Array) -> pa.Array:
    """Null stays null."""
    if pa.types.is_floating(values.type):
        texts = pc.if_else(pc.is_finite(values), values.cast(pa.string()), None)
        is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-"))
        return pc.binary_join_element_wise(texts, pc.if_else(is_whole, ".0", ""), "")
    if _is_number(values.type) or pa.types.is_boolean(values.type):
        return values.cast(pa.string())
    if pa.types.is_nested(values.type):
        return pa.array([None if value is None else _json(value) for value in values.to_pylist()], pa.string())
    coded = values.cast(pa.string()).dictionary_encode()
    return pa.array(map(json.dumps, coded.dictionary.to_pylist()), pa.string()).take(coded.indices)


def write_json_lines(table: pa.Table, stream: IO[bytes]) -> None:
    for block in table.to_batches(max(1, (1 << 20) // table.num_columns)):  # Arrow's text is limited to 2 GiB
        pieces: list[str | pa.Array] = []
        for name, column in zip(block.column_names, pa.table(block).columns, strict=True):
            pieces += [f"{',' if pieces else '{'}{json.dumps(name)}:", _as_json(_plain(column)).fill_null("null")]
        stream.write("".join(pc.binary_join_element_wise(*pieces, "}\n", "").to_pylist()).encode())


def _without_formulas(values: pa.Array) -> pa.Array:
    """A spreadsheet takes a cell that begins with an apostrophe for text."""
    if _is_number(values.type) or pa.types.is_temporal(values.type) or pa.types.is_boolean(values.type):
        return values
    texts = _as_json(values) if pa.types.is_nested(values.type) else values.cast(pa.string())
    if not (is_formula := pc.match_substring_regex(texts, _FORMULA)).true_count:
        return texts
    is_formula = pc.and_not(is_formula, pc.match_substring_regex(texts, _SIGNED_NUMBER))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", texts, ""), texts)


def write_header(names: list[str], stream: IO[bytes], delimiter: str) -> None:
    header = pd.DataFrame(columns=_without_formulas(pa.array(names, pa.string())).to_pylist())
    # Python quotes a cell only for the characters of the line ending that it is given.
    line = header.to_csv(sep=delimiter, index=False, lineterminator="\r\n").removesuffix("\r\n")
    stream.write(f"{line}\n".encode())


def write_delimited(table: pa.Table, stream: IO[bytes], delimiter: str) -> None:
    table = pa.table([_without_formulas(_plain(column)) for column in table.columns], table.column_names)
    if table.num_columns == 1 and table[0].null_count:  # an empty line would be no row to most readers
        texts = table[0].cast(pa.string())
        if _is_number(table[0].type):  # Arrow would quote them all
            stream.write("".join(f"{text}\n" for text in texts.fill_null('""').to_pylist()).encode())
            return
        table = pa.table([texts.fill_null("")], table.column_names)
    pyarrow.csv.write_csv(table, stream, pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter))
