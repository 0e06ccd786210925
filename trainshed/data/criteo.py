"""Criteo's click logs, as published (text) and as MLPerf stores them (binary)."""

import codecs
import re
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainshed.data.cells import CLEAN_IDS
from trainshed.data.criteo_scanner import (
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
from trainshed.data.delimited import BLOCK_BYTES, LineError, Opener
from trainshed.data.settings import CRITEO_COLUMNS, ReadSettings
from trainshed.errors import InputError
from trainshed.parallel import ordered_map

Bytes = NDArray[np.uint8]

_ROW_BYTES = 4 * COLUMNS
_BINARY_ROWS = 1 << 17


class CriteoFile:
    def __init__(self, opener: Opener, settings: ReadSettings) -> None:
        self._opener = opener
        self._skips = settings.bad_rows == "skip"
        self.skipped = 0

    def _texts(self) -> Iterator[Bytes]:
        """Whole lines, about as many as one part holds."""
        with self._opener() as stream:
            head = b"".join(islice(iter(lambda: stream.readline(BLOCK_BYTES), b""), 10)).removeprefix(codecs.BOM_UTF8)
            is_unlabelled = {line.count(b"\t") for line in head.splitlines() if line} == {COLUMNS - 2}
            while True:
                text = np.empty(len(head) + 2 * BLOCK_BYTES + 1, np.uint8)  # pages that stay untouched cost nothing
                text[: len(head)], size, head = np.frombuffer(head, np.uint8), len(head), b""
                size += stream.readinto(text[size : size + BLOCK_BYTES * 7 // 8].data)  # type: ignore[attr-defined]
                if not size:
                    return
                rest = stream.readline(BLOCK_BYTES).removesuffix(b"\n") + b"\n"
                text[size : size + len(rest)] = np.frombuffer(rest, np.uint8)
                text = text[: size + len(rest)]
                if is_unlabelled:  # as Kaggle's test file is: its rows get an empty label
                    text = np.frombuffer(bytearray(re.sub(rb"(?m)^(?=[^\r\n])", b"\t", text.data)), np.uint8)
                yield text

    def _scanned(self) -> Iterator[tuple[pa.Table, NDArray[np.int64]]]:
        """Each block with its rows' line numbers. Blocks are scanned on all cores."""
        first_line = 0
        try:
            for blocks, lines, skipped in ordered_map(self._scan, self._texts()):
                yield from ((table, numbers + first_line) for table, numbers in blocks)
                first_line += lines
                self.skipped += skipped
        except LineError as fault:
            raise LineError(first_line + fault.row, fault.cause) from None

    def _scan(self, text: Bytes) -> tuple[list[tuple[pa.Table, NDArray[np.int64]]], int, int]:
        blocks, at, line, skipped = [], 0, 0, 0
        while at < len(text):
            cells, lines, rows = np.empty((COLUMNS, MOST_ROWS), np.int64), np.empty(MOST_ROWS, np.int64), 0
            while at < len(text) and rows < MOST_ROWS:
                at, rows, line, fault, detail = scan(text, at, cells, lines, rows, line)
                if fault != CLEAN:
                    end = next(re.compile(b"\n").finditer(text.data, at)).start()
                    if not self._skips:
                        raise LineError(line, _explain(fault, detail, text[at:end].tobytes()))
                    at, line, skipped = end + 1, line + 1, skipped + 1
            blocks.append((_table(cells, rows), lines[:rows]))
        return blocks, line, skipped

    def blocks(self) -> Iterator[pa.Table]:
        return (table for table, _ in self._scanned())

    def place(self, row: int) -> str:
        for _, lines in self._scanned():
            if row < len(lines):
                return f"line {lines[row] + 1}"
            row -= len(lines)
        raise StopIteration


def _explain(fault: int, detail: int, line: bytes) -> str:
    advice = "correct it, or set data.bad_rows: skip"
    if fault == BAD_WIDTH:
        hint = "for a file with commas or a header, leave data.format out" if detail == 1 else advice
        return f"{detail} tab-separated fields where {COLUMNS} are expected; {hint}"
    expected = "0 or 1" if detail == 0 else "an integer" if detail < FIRST_ID else "up to 8 hexadecimal digits"
    cell = line.split(b"\t")[detail].decode(errors="replace")[:40]
    return f"column {CRITEO_COLUMNS[detail]!r} holds {cell!r}, which is not {expected}; {advice}"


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

    def __init__(self, opener: Opener) -> None:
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
