"""Criteo's click logs, as published (text) and as MLPerf stores them (binary)."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainshed.data.formats.criteo_scanner import (
    BAD_WIDTH,
    CLEAN,
    COLUMNS,
    FIRST_ID,
    MISSING,
    MOST_ROWS,
    factorize,
    scan,
    spell,
)
from trainshed.data.formats.delimited import BLOCK_BYTES, LineError, Opener
from trainshed.data.formats.scanned import SKIP_ADVICE, Bytes, Scan, ScannedFile, padded
from trainshed.data.settings import CRITEO_COLUMNS
from trainshed.runtime.columns.cells import CLEAN_IDS
from trainshed.runtime.errors import InputError
from trainshed.runtime.reading import ReadSettings

_ROW_BYTES = 4 * COLUMNS
_BINARY_ROWS = 1 << 17


class CriteoFile(ScannedFile):
    def __init__(self, opener: Opener, settings: ReadSettings) -> None:
        super().__init__(opener, settings)
        with opener() as stream:
            head = b"".join(islice(iter(lambda: stream.readline(BLOCK_BYTES), b""), 10))
        self._is_unlabelled = {line.count(b"\t") for line in head.splitlines() if line} == {COLUMNS - 2}

    def _scan(self, text: Bytes) -> Scan:
        if self._is_unlabelled:  # as Kaggle's test file is: its rows get an empty label
            text = padded(re.sub(rb"(?m)^(?=[^\r\n])", b"\t", text.data))
        found, at = Scan(), 0
        while at < len(text):
            cells, lines, rows = np.empty((COLUMNS, MOST_ROWS), np.int64), np.empty(MOST_ROWS, np.int64), 0
            while at < len(text) and rows < MOST_ROWS:
                at, rows, found.lines, fault, detail = scan(text, at, cells, lines, rows, found.lines)
                if fault != CLEAN:
                    end = next(re.compile(b"\n").finditer(text.data, at)).start()
                    if not self._skips:
                        raise LineError(found.lines, _explain(fault, detail, text[at:end].tobytes()))
                    at, found.lines, found.skipped = end + 1, found.lines + 1, found.skipped + 1
            found.tables.append((_table(cells, rows), lines[:rows]))
        return found


def _explain(fault: int, detail: int, line: bytes) -> str:
    if fault == BAD_WIDTH:
        hint = "for a file with commas or a header, leave data.format out" if detail == 1 else SKIP_ADVICE
        return f"{detail} tab-separated fields where {COLUMNS} are expected; {hint}"
    expected = "0 or 1" if detail == 0 else "an integer" if detail < FIRST_ID else "up to 8 hexadecimal digits"
    cell = line.split(b"\t")[detail].decode(errors="replace")[:40]
    return f"column {CRITEO_COLUMNS[detail]!r} holds {cell!r}, which is not {expected}; {SKIP_ADVICE}"


def _table(cells: NDArray[np.int64], rows: int) -> pa.Table:
    codes, counts = factorize(cells, rows)
    columns, fields = [], []
    for index, name in enumerate(CRITEO_COLUMNS):
        distinct = cells[index, : counts[index]].copy()
        if is_id := index >= FIRST_ID:
            distinct = pa.StringArray.from_buffers(len(distinct), *map(pa.py_buffer, spell(distinct)))
        is_present = pa.py_buffer(np.packbits(codes[index] != MISSING, bitorder="little"))
        indices = pa.Array.from_buffers(pa.uint16(), rows, [is_present, pa.py_buffer(codes[index])])
        columns.append(pa.DictionaryArray.from_arrays(indices, distinct, safe=False))
        fields.append(pa.field(name, columns[-1].type, metadata=CLEAN_IDS if is_id else None))
    return pa.table(columns, schema=pa.schema(fields))


class MlperfFile:
    """Headerless rows of 40 int32: the label, 13 integers and 26 ids that are already numbered."""

    skipped = 0
    passed_over: Mapping[str, int] = {}

    def __init__(self, opener: Opener, settings: ReadSettings) -> None:
        self._opener = opener

    def blocks(self) -> Iterator[pa.Table]:
        with self._opener() as stream:
            while block := stream.read(_BINARY_ROWS * _ROW_BYTES):
                if len(block) % _ROW_BYTES:
                    raise InputError(
                        f"its size is no multiple of {_ROW_BYTES} bytes: cut short, or not MLPerf's layout"
                    )
                columns = np.frombuffer(block, "<i4").reshape(-1, COLUMNS).T
                if (columns[0] & ~1).any():
                    raise InputError("a label is neither 0 nor 1: this is not MLPerf's layout")
                yield pa.table([pa.array(column).dictionary_encode() for column in columns], names=CRITEO_COLUMNS)

    def place(self, row: int) -> str:
        return f"row {row + 1}"
