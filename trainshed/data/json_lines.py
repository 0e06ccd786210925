"""JSON Lines through Arrow's reader, and line by line where that gives up."""

import codecs
import json
import re
from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.json

from trainshed.data.delimited import BLOCK_BYTES, LineError, Opener, check_width, line_too_long, text_lines, utf8_stream
from trainshed.data.settings import ReadSettings, plain_name
from trainshed.data.tokens import NumberText, tokens_of
from trainshed.errors import InputError

MAX_DEPTH = 100

_TEXT = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?')
_KEY = re.compile(rb'"([^"]*+)"\s*+:')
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
                try:
                    # Arrow would make a column of each name in an object.
                    table = self._parse_line_by_line(block, first_line) if self._sparse else _parse_json(block)
                    table.validate(full=True)
                except pa.ArrowInvalid:
                    table = self._parse_line_by_line(block, first_line)
                first_line += block.count(b"\n")
                yield table

    def _parse_line_by_line(self, block: bytes, first_line: int) -> pa.Table:
        """Find the line at fault, or read a field that mixes numbers and text as text."""
        rows = []
        for number, line in enumerate(block.split(b"\n"), first_line):
            if (row := _json_object(line)) is not None:
                rows.append(json.dumps(self._with_tokens(row, number)))
            elif line.strip() and self._settings.bad_rows == "fail":
                cause = f"not one JSON object in {self._settings.encoding}"
                raise LineError(number, f"{cause}; correct it, or set data.encoding or data.bad_rows: skip")
            elif line.strip():
                self.skipped += 1
        return _parse_json("\n".join(rows).encode()) if rows else pa.table({})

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
    except (ValueError, RecursionError):
        return None
    if not isinstance(row, dict):
        return None
    return {key: str(value) if isinstance(value, bool) else value for key, value in row.items()}


def _parse_json(block: bytes) -> pa.Table:
    # Arrow gives every row a cell for each name that any has.
    if len(set(_KEY.findall(block[:_SAMPLED_BYTES] + block[-_SAMPLED_BYTES:]))) > _FEW_KEYS:
        check_width(len(set(_KEY.findall(block))), "; a column of objects with so many names goes under data.sparse")
    options = pyarrow.json.ReadOptions(block_size=2 * BLOCK_BYTES)
    table = pyarrow.json.read_json(pa.BufferReader(block), options)
    # Arrow takes any text that looks like a date for one, though it may be an id.
    if texts := [(field.name, pa.string()) for field in table.schema if pa.types.is_timestamp(field.type)]:
        as_text = pyarrow.json.ParseOptions(explicit_schema=pa.schema(texts))
        table = pyarrow.json.read_json(pa.BufferReader(block), options, as_text)
    return table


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
