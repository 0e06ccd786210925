"""Vowpal Wabbit's text as a table: `label`, `importance`, `tag`, and a column of tokens for each namespace."""

import re

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainshed.data.formats.delimited import LineError
from trainshed.data.formats.scanned import SKIP_ADVICE, Bytes, Scan, ScannedFile, decoded, padded
from trainshed.data.formats.vowpal_scanner import (
    COSTS,
    CROWDED,
    ENTRY,
    FIRST_NAMESPACE,
    IMPORTANCE,
    LONG_HEADER,
    MANY_NAMESPACES,
    MOST_NAMESPACES,
    NAMES,
    NO_BAR,
    RUN,
    gather,
    scan,
)
from trainshed.data.settings import VOWPAL_COLUMNS
from trainshed.runtime.columns.cells import NAMED_VALUES
from trainshed.runtime.reading import plain_name

_UNNAMED = "default"
_GROUPS = FIRST_NAMESPACE + MOST_NAMESPACES
_CAUSES = {
    NO_BAR: f"no | before the features; {SKIP_ADVICE}",
    LONG_HEADER: f"more than a label, an importance and a tag before the |; {SKIP_ADVICE}",
    COSTS: f"a label with : or , in it, but costs and lists of labels are not supported; {SKIP_ADVICE}",
    MANY_NAMESPACES: f"more than the limit of {MOST_NAMESPACES:,} namespaces; is a space missing after the |?",
}
_SCALED = re.compile(rb"\|([^\s|:]*):([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(?=[\s|])([^|\n]*)")


class VowpalFile(ScannedFile):
    _slots = 1 << 19  # grows to what the file's blocks need

    def _scan(self, text: Bytes) -> Scan:
        most = len(text) + 1  # pages that stay untouched cost nothing
        codes, runs, lines = np.empty(most, np.int32), np.empty(most, RUN), np.empty(most // 2, np.int64)
        while True:
            slots = np.zeros(min(self._slots, 4 << len(text).bit_length()), np.int32)
            entries, distinct = np.empty(len(slots) // 2, ENTRY), np.zeros(_GROUPS, np.int32)
            fault, line, skipped, rows, run_count, filled = scan(
                text, self._skips, slots, entries, distinct, codes, runs, lines
            )
            if fault != CROWDED:
                break
            self._slots = 4 * len(slots)
        if fault:
            raise LineError(line, _CAUSES[fault])

        spellings = _by_group(entries[1:filled])
        names = [name or _UNNAMED for name in _texts_of(text, spellings[NAMES]).to_pylist()]
        if any(":" in name for name in names) and _SCALED.search(text.data):
            return self._scan(padded(_SCALED.sub(_with_scaled_values, text.data)))
        by_group = _by_group(runs[:run_count])
        fields, columns = [], []
        for group, name in (*enumerate(VOWPAL_COLUMNS), *enumerate(names, FIRST_NAMESPACE)):
            members = by_group[group]
            if group >= FIRST_NAMESPACE and not len(members):
                continue
            if group >= FIRST_NAMESPACE and (cause := _fault_in_name(name, names)):
                raise LineError(int(lines[members["row"][0]]), cause)
            texts, (offsets, found) = _texts_of(text, spellings[group]), gather(codes, members)
            if group < FIRST_NAMESPACE:
                columns.append(_header_column(texts, found, members["row"], rows, group))
            else:
                tokens = pa.DictionaryArray.from_arrays(found, texts, safe=False)
                columns.append(
                    pa.ListArray.from_arrays(offsets[np.searchsorted(members["row"], np.arange(rows + 1))], tokens)
                )
            fields.append(pa.field(name, columns[-1].type, metadata=NAMED_VALUES if group >= FIRST_NAMESPACE else None))
        return Scan([(pa.table(columns, schema=pa.schema(fields)), lines[:rows].copy())], line, skipped)


def _texts_of(text: Bytes, entries: NDArray[np.void]) -> pa.Array:
    texts = pa.StringArray.from_buffers(len(entries), *map(pa.py_buffer, gather(text, entries)))
    try:
        texts.validate(full=True)
    except pa.ArrowInvalid:
        decoded(text)  # raises, with the line
    return texts


def _by_group(records: NDArray[np.void]) -> list[NDArray[np.void]]:
    groups = records["group"].astype(np.int16)
    ends = np.bincount(groups, minlength=_GROUPS).cumsum()
    return np.split(records.take(np.argsort(groups, kind="stable")), ends)


def _fault_in_name(name: str, names: list[str]) -> str | None:
    if ":" in name:
        return f"the namespace {name!r} has a scale that is no number"
    if plain_name(name) in VOWPAL_COLUMNS or names.count(name) > 1:
        return f"the name {name!r} is kept for a column of its own; rename the namespace"
    return None


def _header_column(
    texts: pa.Array, codes: NDArray[np.int32], rows: NDArray[np.int32], count: int, group: int
) -> pa.Array:
    indices = np.full(count, len(texts), np.int32)
    indices[rows] = codes
    if group == IMPORTANCE:
        return pa.DictionaryArray.from_arrays(indices, pa.concat_arrays([texts, pa.array(["1"])]))
    return pa.DictionaryArray.from_arrays(indices, texts, mask=indices == len(texts))


def _with_scaled_values(match: re.Match[bytes]) -> bytes:
    """`|a:2 x y:3` as `|a x:2 y:6`. It is rare, and slow."""
    scale, tokens = float(match[2]), []
    for token in match[3].split():
        name, colon, value = token.rpartition(b":")
        try:
            tokens.append(b"%s:%r" % (name, float(value) * scale) if colon else b"%s:%r" % (token, scale))
        except ValueError:
            tokens.append(b"%s:%r" % (token, scale))
    return b"|%s %s " % (match[1], b" ".join(tokens))
