"""A validating scanner for Criteo's text, compiled by numba: a label, 13 integers and 26 hexadecimal ids."""

import numpy as np
from numpy.typing import NDArray

from trainshed.compiled import kernel

COLUMNS = 40
FIRST_ID = 14
MOST_ROWS = 65_535  # so that a code fits 16 bits, with one to spare for a missing value
MISSING = 65_535

CLEAN, BAD_CELL, BAD_WIDTH = 0, 1, 2
EMPTY = np.iinfo(np.int64).min

_TAB, _NEWLINE, _RETURN, _MINUS = b"\t\n\r-"
_SLOTS = 1 << 17
_HEX = np.full(256, 255, np.uint8)
_HEX[list(b"0123456789abcdef")] = _HEX[list(b"0123456789ABCDEF")] = np.arange(16)


@kernel
def scan(
    text: NDArray[np.uint8], start: int, cells: NDArray[np.int64], lines: NDArray[np.int64], first_row: int, line: int
) -> tuple[int, int, int, int, int]:
    """Fill `cells` [40, rows] from `text`, which ends in a line break, until either ends or a line is bad.

    An id is its value, plus its number of digits times 2^32. Returns the next line's start, the rows filled,
    that line's number, its fault if any, and the column of the fault or else the count of its fields.
    """
    at, row, end = np.uint64(start), first_row, np.uint64(len(text))
    one = np.uint64(1)
    while at < end and row < len(lines):
        line_start = at
        if text[at] == _NEWLINE or (text[at] == _RETURN and text[at + one] == _NEWLINE):
            at += one if text[at] == _NEWLINE else np.uint64(2)
            line += 1
            continue
        for column in range(COLUMNS):
            cell_start, value = at, 0
            if column < FIRST_ID:
                is_negative = text[at] == _MINUS
                at += np.uint64(is_negative)
                while 48 <= text[at] <= 57:
                    value = value * 10 + text[at] - 48
                    at += one
                length = int(np.int64(at - cell_start))
                is_bad = length > 18 or (is_negative and length == 1)
                is_bad |= column == 0 and (length > 1 or value > 1)
                value = -value if is_negative else value
            else:
                if at + np.uint64(8) < end:  # nearly every id has 8 digits, which are read without a branch
                    seen = 0
                    for place in range(8):
                        digit = _HEX[text[at + np.uint64(place)]]
                        value, seen = value << 4 | digit, seen | digit
                    value, at = (value, at + np.uint64(8)) if seen < 16 else (0, at)
                while _HEX[text[at]] != 255:
                    value = value << 4 | _HEX[text[at]]
                    at += one
                length = int(np.int64(at - cell_start))
                is_bad = length > 8
                value |= length << 32
            cells[np.uint64(column), np.uint64(row)] = value if length else EMPTY
            if text[at] == _RETURN and text[at + one] == _NEWLINE:
                at += one
            if is_bad or text[at] != (_NEWLINE if column == COLUMNS - 1 else _TAB):
                fields, at = 1, line_start
                while text[at] != _NEWLINE:
                    fields += text[at] == _TAB
                    at += one
                if fields != COLUMNS:
                    return int(np.int64(line_start)), row, line, BAD_WIDTH, fields
                return int(np.int64(line_start)), row, line, BAD_CELL, column
            at += one
        lines[row] = line
        row += 1
        line += 1
    return int(np.int64(at)), row, line, CLEAN, 0


@kernel
def factorize(cells: NDArray[np.int64], rows: int) -> tuple[NDArray[np.uint16], NDArray[np.int64]]:
    """Each column's codes and its number of distinct values, which move to its front in order of appearance."""
    codes = np.empty((COLUMNS, rows), np.uint16)
    counts = np.zeros(COLUMNS, np.int64)
    slots = np.empty(_SLOTS, np.uint16)
    for column in range(COLUMNS):
        slots[:] = MISSING
        distinct, count = cells[column], 0
        for row in range(rows):
            value = distinct[row]
            if value == EMPTY:
                codes[column, row] = MISSING
            else:
                slot = (np.uint64(value) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(47)
                while slots[slot] != MISSING and distinct[slots[slot]] != value:
                    slot = (slot + np.uint64(1)) & np.uint64(_SLOTS - 1)
                if slots[slot] == MISSING:
                    slots[slot] = count
                    distinct[count] = value  # never ahead of the row that is being read
                    count += 1
                codes[column, row] = slots[slot]
        counts[column] = count
    return codes, counts


@kernel
def spell(ids: NDArray[np.int64]) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """Ids as lower-case text again, in Arrow's layout."""
    offsets = np.zeros(len(ids) + 1, np.int32)
    text = np.empty(8 * len(ids), np.uint8)
    for index, value in enumerate(ids):
        length = value >> 32
        offsets[index + 1] = offsets[index] + length
        for place in range(length):
            digit = value >> 4 * (length - 1 - place) & 15
            text[offsets[index] + place] = digit + (48 if digit < 10 else 87)
    return offsets, text[: offsets[-1]]
