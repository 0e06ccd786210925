"""A column as its distinct texts and an index for each cell, so that each value is worked on only once."""

from dataclasses import dataclass
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainshed.runtime.columns.hashing import is_given
from trainshed.runtime.columns.notation import (
    has_any,
    matches,
)

# Only where a number or date is expected: as ids, these words are values like any other.
NO_VALUE = r"(?i)^(na|n/a|#n/a|<na>|nan|nat|null|none|nil|\\n|\?|-|[+-]?inf|[+-]?infinity)$"


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def as_text(values: pa.Array) -> pa.Array:
    """One spelling whatever the source's type: 7, 7.0 and " 7" are "7"; an empty cell is null."""
    if pa.types.is_floating(values.type):
        floats = np.array(values.cast(pa.float64()), np.float64)
        whole = (np.abs(floats) < 2**63) & (floats == np.floor(floats))
        integers = pa.array(np.where(whole, floats, 0).astype(np.int64)).cast(pa.string())
        return pc.if_else(whole, integers, pc.if_else(np.isnan(floats), None, values.cast(pa.string())))
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp("s"), safe=False)
    elif pa.types.is_time(values.type):
        values = values.cast(pa.time32("s"), safe=False)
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


def codes_of(coded: pa.DictionaryArray) -> NDArray[np.integer]:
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
        return cls(pa.concat_arrays([texts, pa.nulls(1, pa.string())]), codes_of(coded))

    @property
    def is_null(self) -> NDArray[np.bool_]:
        return np.asarray(self.texts.is_null())

    @property
    def is_given(self) -> NDArray[np.bool_]:
        """Neither empty nor a word such as NA."""
        return np.asarray(~(self.is_null | matches(self.texts, NO_VALUE)))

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
