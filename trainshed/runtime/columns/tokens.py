"""Named values as tokens: `name:1.5`, or a bare `name` for the value 1."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainshed.runtime.columns.notation import has_any, matches
from trainshed.runtime.errors import InputError

LARGEST_VALUE = 1e15  # its square still fits 32 bits

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_MEANT_AS_NUMBER = r"(?i)^[-+]?([\d.,]*|[\d.,]+e[-+]?\d*|nan|inf|infinity)$"
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
_IN_LIST = re.compile(rf"{_QUOTED}|[^\s,]++")
_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^()]*)\)")
_IN_OBJECT = re.compile(rf"({_QUOTED})\s*+:\s*+({_QUOTED}|[^\s,]++)")
_WORDS = {
    "None": None,
    "null": None,
    "nan": None,
    "NaN": None,
    "True": True,
    "true": True,
    "False": False,
    "false": False,
}


class NumberText(str):
    """A JSON number, kept as it was written."""


def _literal(text: str) -> Any:
    if text[0] not in "'\"":
        return _WORDS.get(text, NumberText(text))
    with suppress(ValueError):
        return json.loads(text)
    return re.sub(r"\\(.)", r"\1", text[1:-1])


def are_written_lists(texts: pa.Array) -> NDArray[np.bool_]:
    """In square brackets, or numbers as a tuple or as PostgreSQL's array."""
    if not has_any(texts, pc.starts_with, "[", "(", "{"):
        return np.zeros(len(texts), bool)
    return matches(texts, r"(?s)^(\[.*\]|\{[-\d.,e]+\}|\([-\d.e]+(, [-\d.e]+)+\))$")


def items_in(text: str) -> list[str | None]:
    """Of a list as JSON, Python or NumPy writes it into a cell, such as `['a', 'b']` or `[0.5 1.5]`."""
    return [
        None if item is None else str(item)
        for item in map(_literal, _IN_LIST.findall(_NUMPY_SCALAR.sub(r"\1", text[1:-1])))
    ]


def tokens_of(cell: Any) -> list[str] | None:
    """From an object, a list or text. In an object, `color: red` is the name `color=red`."""
    if isinstance(cell, str):
        if cell[:1] + cell[-1:] == "{}":
            return tokens_of({_literal(name): _literal(value) for name, value in _IN_OBJECT.findall(cell[1:-1])})
        return tokens_of(items_in(cell)) if cell[:1] + cell[-1:] == "[]" else cell.split()
    if isinstance(cell, list | tuple | np.ndarray):
        is_map = len(cell) and isinstance(cell[0], tuple)  # as Arrow gives one
        return tokens_of(dict(cell)) if is_map else [str(token) for token in cell if token is not None]
    if not isinstance(cell, Mapping):
        return None if not isinstance(cell, Real) or cell != cell else [str(cell)]
    tokens = []
    for name, value in cell.items():
        if isinstance(value, bool | np.bool_):
            tokens += [f"{name}:1"] * bool(value)
        elif isinstance(value, NumberText) or (isinstance(value, Real) and value == value):
            tokens.append(f"{name}:{value}")
        elif isinstance(value, str):
            tokens.append(f"{name}={value}:1")
        elif isinstance(value, Mapping | list):
            raise InputError(f"{name!r} holds a list or an object, where a number or a word is expected")
    return tokens


def split_tokens(tokens: pa.Array) -> tuple[pa.Array, NDArray[np.float32]]:
    """Names and values. A value that is no usable number is NaN, and an empty name is null."""
    values = np.ones(len(tokens), np.float32)
    has_value = np.array(pc.match_substring(tokens, ":").fill_null(False))
    if has_value.any():
        halves = pc.split_pattern(tokens.filter(has_value), ":", max_splits=1, reverse=True)
        names, endings = (pc.list_element(halves, half) for half in (0, 1))
        is_number = matches(endings, _NUMBER)
        numbers = np.array(pc.if_else(is_number, endings, None).cast(pa.float64()), np.float64)
        is_meant = is_number if is_number.all() else matches(endings, _MEANT_AS_NUMBER)
        has_value[has_value] = is_meant  # a colon in a word, as in an address, is part of the name
        values[has_value] = np.where(np.abs(numbers) <= LARGEST_VALUE, numbers, np.nan)[is_meant]
        tokens = pc.replace_with_mask(tokens, has_value, names.filter(is_meant))
    is_empty = pc.equal(pc.binary_length(tokens), 0)
    return pc.if_else(is_empty, None, tokens) if is_empty.true_count else tokens, values
