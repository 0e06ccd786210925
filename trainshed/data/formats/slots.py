"""PaddleRec's slot files: an example a line, as `slot:value` tokens in any order.

A sparse slot is a column of ids, joined by | where it repeats. A dense slot of n values is n columns of numbers.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainshed.data.formats.delimited import MAX_COLUMNS, LineError, Opener
from trainshed.data.formats.scanned import SKIP_ADVICE, Bytes, Scan, ScannedFile, decoded
from trainshed.data.settings import dense_columns
from trainshed.runtime.columns.cells import ID_LISTS, IDS
from trainshed.runtime.columns.notation import matches
from trainshed.runtime.reading import ReadSettings

Integers = NDArray[np.int64]


class SlotsFile(ScannedFile):
    def __init__(self, opener: Opener, settings: ReadSettings) -> None:
        super().__init__(opener, settings)
        self._sparse, self._dense = settings.slots, settings.dense_slots

    def _scan(self, text: Bytes) -> Scan:
        lines = pc.split_pattern(pa.array([decoded(text)]), "\n").flatten()[:-1]
        split = pc.ascii_split_whitespace(lines)
        tokens, owners = split.flatten().dictionary_encode(), np.asarray(pc.list_parent_indices(split))
        codes, distinct = np.asarray(tokens.indices), tokens.dictionary
        is_whole = matches(distinct, r"^[^:]+:[^|]+$")
        halves = pc.split_pattern(pc.if_else(is_whole, distinct, ":"), ":", max_splits=1)
        slots, values = pc.list_element(halves, 0).dictionary_encode(), pc.list_element(halves, 1)
        if len(slots.dictionary) > MAX_COLUMNS:
            raise LineError(0, f"more than the limit of {MAX_COLUMNS:,} slots from here on")

        is_bad, is_filled = np.zeros((2, len(lines)), bool)
        is_filled[owners[np.asarray(pc.not_equal(distinct, ""))[codes]]] = True
        broken = np.flatnonzero((~is_whole & np.asarray(pc.not_equal(distinct, "")))[codes])
        if len(broken) and not self._skips:
            token = distinct[codes[broken[0]]].as_py()[:40]
            raise LineError(int(owners[broken[0]]), f"{token!r} is not slot:value; {SKIP_ADVICE}")
        is_bad[owners[broken]] = True

        slot_of = np.asarray(slots.indices).astype(np.int16)[codes]
        by_slot = np.split(np.argsort(slot_of, kind="stable"), np.bincount(slot_of).cumsum())
        fields, columns = [], []
        for name, places in zip(slots.dictionary.to_pylist(), by_slot, strict=False):
            if not name or (self._sparse and name not in self._sparse and name not in self._dense):
                continue
            sizes, slot_values = np.bincount(owners[places], minlength=len(lines)), values.take(codes[places])
            if name in self._dense:
                is_bad |= self._wrong_sizes(name, sizes)
                starts, is_complete = np.cumsum(sizes) - sizes, sizes == self._dense[name]
                for place, column in enumerate(dense_columns(name, self._dense[name])):
                    columns.append(slot_values.take(pa.array(starts + place, mask=~is_complete)))
                    fields.append(pa.field(column, pa.string()))
            else:
                lists = pa.ListArray.from_arrays(np.append(0, np.cumsum(sizes)), slot_values, mask=pa.array(sizes == 0))
                columns.append(pc.binary_join(lists, "|").dictionary_encode())
                fields.append(pa.field(name, columns[-1].type, metadata=ID_LISTS if sizes.max() > 1 else IDS))
        kept = np.flatnonzero(is_filled & ~is_bad)
        if len(kept) and not columns:
            raise LineError(int(kept[0]), "none of the declared slots occurs from here on")
        tables = [(pa.table(columns, schema=pa.schema(fields)).take(kept), kept)] if len(kept) else []
        return Scan(tables, len(lines), int(is_bad.sum()))

    def _wrong_sizes(self, name: str, sizes: Integers) -> NDArray[np.bool_]:
        is_wrong = np.asarray((sizes != 0) & (sizes != self._dense[name]))
        if is_wrong.any() and not self._skips:
            line = int(is_wrong.argmax())
            raise LineError(line, f"slot {name!r} has {sizes[line]} values, not {self._dense[name]}; {SKIP_ADVICE}")
        return is_wrong
