"""JSON Lines through Arrow's reader, and line by line where that gives up."""

import codecs
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from trainshed.data.formats.delimited import (
    BLOCK_BYTES,
    LineError,
    Opener,
    check_width,
    line_too_long,
    text_lines,
    utf8_stream,
)
from trainshed.runtime.columns.tokens import NumberText, tokens_of
from trainshed.runtime.errors import InputError
from trainshed.runtime.reading import ReadSettings, plain_name

MAX_DEPTH = 100

_TEXT = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?')
_KEY = re.compile(rb'"([^"]*+)"\s*+:')
_LONG_INTEGER = re.compile(rb"[:,\[]\s*+-?\d{16,}+[\s,\]}]")
_NO_OBJECT = re.compile(rb"\s*+[^{]")
_OTHER_SHAPE = re.compile(r"Column\(/(.*)\) changed from .* in row (\d+)")
_LARGEST_EXACT = 2**53
_INTEGERS = pa.decimal128(38, 0)
_SAMPLED_BYTES = 1 << 18
_FEW_KEYS = 1_000


class JsonLinesFile:
    passed_over: Mapping[str, int] = {}

    def __init__(self, opener: Opener, settings: ReadSettings) -> None:
        self._opener = opener
        self._settings = settings
        self._sparse = set(map(plain_name, settings.sparse))
        self.skipped = 0

    def blocks(self) -> Iterator[pa.Table]:
        first_line = 0
        with utf8_stream(self._opener, self._settings.encoding) as stream:
            while block := stream.read(BLOCK_BYTES):
                block = block.removeprefix(codecs.BOM_UTF8) + (rest := stream.readline(BLOCK_BYTES))
                if len(rest) == BLOCK_BYTES:
                    raise line_too_long(first_line + block.count(b"\n", 0, -1))
                _check_depth(block, first_line)
                # Arrow would make a column of each name in a sparse object, and takes `null` for a row, or crashes.
                is_plain = not (self._sparse or _NO_OBJECT.match(block) or b"\nnull" in block)
                try:
                    table = _parse_json(block) if is_plain else self._parse_line_by_line(block, first_line)
                    table.validate(full=True)
                except pa.ArrowInvalid:
                    table = self._parse_line_by_line(block, first_line)
                first_line += block.count(b"\n")
                yield table

    def _parse_line_by_line(self, block: bytes, first_line: int) -> pa.Table:
        """Find the line at fault, or read a field that mixes numbers and text as text."""
        rows, not_numbers = {}, set[str]()
        for number, line in enumerate(block.split(b"\n"), first_line):
            if (row := _json_object(line)) is not None:
                rows[number] = json.dumps(row := self._with_tokens(row, number))
                not_numbers.update(key for key in row if key not in not_numbers and not _is_numbers(row[key]))
            elif line.strip() and self._settings.bad_rows == "fail":
                cause = f"not one JSON object in {self._settings.encoding}"
                raise LineError(number, f"{cause}; correct it, or set data.encoding or data.bad_rows: skip")
            elif line.strip():
                self.skipped += 1
        try:
            table = _parse_json("\n".join(rows.values()).encode()) if rows else pa.table({})
        except pa.ArrowInvalid as error:
            if not (found := _OTHER_SHAPE.search(str(error))):
                raise
            cause = f"{found[1]!r} holds another kind of value than before; make it a list, an object or neither in all"
            raise LineError(list(rows)[int(found[2])], f"{cause} rows") from None
        for place, name in enumerate(table.column_names):
            if name not in not_numbers:
                table = table.set_column(place, name, _as_numbers(table[place]))
        return table

    def _with_tokens(self, row: dict[str, object], line: int) -> dict[str, object]:
        try:
            return {key: tokens_of(value) if plain_name(key) in self._sparse else value for key, value in row.items()}
        except InputError as error:
            raise LineError(line, str(error)) from None

    def place(self, row: int) -> str:
        lines = enumerate(text_lines(self._opener, self._settings.encoding), 1)
        parsed = (number for number, line in lines if _json_object(line.encode()) is not None)
        return f"line {next(islice(parsed, row, None))}"


def _json_object(line: bytes) -> dict[str, object] | None:
    try:
        row = json.loads(line.decode(), parse_int=NumberText, parse_float=NumberText, parse_constant=NumberText)
        if b"\\ud" in line or b"\\uD" in line:
            json.dumps(row, ensure_ascii=False).encode()  # half of a surrogate pair is no text
    except (ValueError, RecursionError):
        return None
    if not isinstance(row, dict):
        return None
    return {key: str(value) if isinstance(value, bool) else value for key, value in row.items()}


def _is_numbers(value: object) -> bool:
    items = value if isinstance(value, list) else [value]
    return all(item is None or isinstance(item, NumberText) for item in items)


def _as_numbers(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Unless that would round an integer."""
    for kind in (pa.int64(), pa.float64()) if texts.null_count < len(texts) else ():
        with suppress(pa.ArrowInvalid):
            numbers = texts.cast(pa.list_(kind) if pa.types.is_list(texts.type) else kind)
            if _exact_type(numbers.combine_chunks(), pa.string()) == numbers.type:
                return numbers
    return texts


def _exact_type(values: pa.Array, for_integers: pa.DataType) -> pa.DataType:
    """The type without Arrow's guesses: it rounds large integers to floats, and takes ids like dates for dates."""
    if pa.types.is_list(kind := values.type):
        return pa.list_(_exact_type(values.flatten(), for_integers))
    if pa.types.is_struct(kind):
        return pa.struct((field.name, _exact_type(values.field(at), for_integers)) for at, field in enumerate(kind))
    if pa.types.is_floating(kind) and pc.any(pc.greater_equal(pc.abs(values), float(_LARGEST_EXACT))).as_py():
        return for_integers
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _parse_json(block: bytes) -> pa.Table:
    """Integers that Arrow's own types cannot hold become text. Mixed with fractions, they raise ArrowInvalid."""
    # Arrow gives every row a cell for each name that any has.
    if len(set(_KEY.findall(block[:_SAMPLED_BYTES] + block[-_SAMPLED_BYTES:]))) > _FEW_KEYS:
        check_width(len(set(_KEY.findall(block))), "; a column of objects with so many names goes under data.sparse")
    options = pyarrow.json.ReadOptions(block_size=2 * BLOCK_BYTES)
    table = pyarrow.json.read_json(pa.BufferReader(block), options)
    columns = {name: table[name].combine_chunks() for name in table.column_names}
    wanted = {name: _exact_type(values, pa.string()) for name, values in columns.items()}
    if not (guessed := [name for name, values in columns.items() if wanted[name] != values.type]):
        return table
    has_integers = _LONG_INTEGER.search(block)
    schema = pa.schema(
        (name, _exact_type(columns[name], _INTEGERS if has_integers else pa.float64())) for name in guessed
    )
    parsing = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
    again = pyarrow.json.read_json(pa.BufferReader(block), options, parsing)
    return pa.table(
        columns | {name: again[name].cast(wanted[name]) if has_integers else again[name] for name in guessed}
    )


def _check_depth(block: bytes, first_line: int) -> None:
    """Arrow recurses, and would crash."""
    text = np.frombuffer(block, np.uint8)
    starts = np.append(0, np.flatnonzero(text == ord("\n")) + 1)
    openings = np.bincount(np.searchsorted(starts, np.flatnonzero(text | 32 == ord("{")), "right") - 1)  # and [
    for line in np.flatnonzero(openings > MAX_DEPTH):
        end = starts[line + 1] if line + 1 < len(starts) else len(block)
        bare = np.frombuffer(_TEXT.sub(b"", block[starts[line] : end]), np.uint8) | 32
        if np.cumsum((bare == ord("{")).astype(np.int32) - (bare == ord("}"))).max(initial=0) > MAX_DEPTH:
            raise LineError(first_line + int(line), f"nested past the limit of {MAX_DEPTH} levels")
