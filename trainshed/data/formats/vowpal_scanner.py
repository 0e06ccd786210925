"""A validating scanner for Vowpal Wabbit's text, compiled by numba: `label importance 'tag|namespace name:value`.

It only tells tokens apart. Each distinct one is then parsed once, like any other file's.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic
from numpy.typing import NDArray

from trainshed.compiled import inlined, kernel, lean_kernel

# The groups that tokens belong to. Namespace n is group FIRST_NAMESPACE + n, and its name is token n of NAMES.
LABEL, IMPORTANCE, TAG, NAMES, FIRST_NAMESPACE = range(5)
MOST_NAMESPACES = 1_000

CLEAN, NO_BAR, LONG_HEADER, COSTS, MANY_NAMESPACES, CROWDED = range(6)

ENTRY = np.dtype([("hash", "u8"), ("code", "i4"), ("group", "i4"), ("start", "i4"), ("end", "i4")], align=True)
RUN = np.dtype([("row", "i4"), ("group", "i4"), ("start", "i4"), ("end", "i4")], align=True)  # of one group's tokens

_NEWLINE, _SPACE, _BAR, _QUOTE, _COLON, _COMMA = b"\n |':,"
_ONES, _HIGH_BITS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)

Bytes = NDArray[np.uint8]
Int32s = NDArray[np.int32]


@intrinsic  # type: ignore[untyped-decorator]
def _word(_: Any, text: Any, at: Any) -> Any:
    """The eight bytes from `at` on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.gep(context.make_array(text)(context, builder, arguments[0]).data, arguments[1:])
        return builder.load(builder.bitcast(address, cgutils.intp_t.as_pointer()), align=1)

    return types.uint64(text, types.int64), emit


@inlined
def _token(text: Bytes, at: int) -> tuple[int, np.uint64]:
    """Where the token ends, at a space, a control character or a bar, and its hash."""
    digest, length = np.uint64(0), np.uint64(8)
    while length == 8:
        word = _word(text, at)
        barred = word ^ _ONES * np.uint64(_BAR)
        stops = ((word - _ONES * np.uint64(_SPACE + 1)) & ~word | (barred - _ONES) & ~barred) & _HIGH_BITS
        length = trailing_zeros(stops) >> np.uint64(3)
        before_stop = ((stops & ~stops + np.uint64(1)) >> np.uint64(7)) - np.uint64(1)  # all bits, if there is none
        mixed = (digest ^ word & before_stop) * _GOLDEN
        digest = (mixed ^ mixed >> np.uint64(32)) * _GOLDEN
        digest = digest ^ digest >> np.uint64(29)
        at += int(np.int64(length))
    return at, digest


@lean_kernel
def scan(
    text: Bytes,
    skips: bool,
    slots: Int32s,  # zeros, a power of two of them
    entries: NDArray[np.void],  # half as many: the distinct tokens, from the second on
    distinct: Int32s,  # zeros: how many of those each group has
    codes: Int32s,  # each token's number among its group's distinct ones
    runs: NDArray[np.void],
    lines: NDArray[np.int64],  # each row's
) -> tuple[int, int, int, int, int, int]:
    """Returns the fault if any, the lines passed and skipped, and how many rows, runs and entries are filled."""
    mask, shift = np.uint64(len(slots) - 1), np.uint64(64) - trailing_zeros(np.uint64(len(slots)))
    at = line = skipped = row = token = run = 0
    filled = 1
    while at < len(text):
        first_run, fault, group, has_bar = run, CLEAN, LABEL, False
        while text[np.uint64(at)] != _NEWLINE:
            byte, token_group = text[np.uint64(at)], group
            if byte <= _SPACE:
                at += 1
                continue
            if byte == _BAR:
                at, token_group, has_bar = at + 1, NAMES, True
            end, digest = _token(text, at)
            if not has_bar:
                if byte == _QUOTE or text[end] == _BAR:
                    at, token_group = at + (byte == _QUOTE), TAG
                    end, digest = _token(text, at)
                elif group == TAG:
                    fault = LONG_HEADER
                else:
                    group += 1
                    for place in range(at, end):
                        fault = COSTS if text[place] == _COLON or text[place] == _COMMA else fault

            digest += np.uint64(token_group) * np.uint64(0xD6E8FEB86659FD93)
            slot = digest >> shift
            entry = np.uint32(slots[slot])
            while entry and entries[entry].hash != digest:
                slot = (slot + np.uint64(1)) & mask
                entry = np.uint32(slots[slot])
            if not entry:
                if filled == len(entries) or (token_group == NAMES and distinct[token_group] == MOST_NAMESPACES):
                    return CROWDED if filled == len(entries) else MANY_NAMESPACES, line, 0, 0, 0, 0
                slots[slot] = entry = np.uint32(filled)
                new = entries[entry]
                new.hash, new.code, new.group, new.start, new.end = digest, distinct[token_group], token_group, at, end
                distinct[token_group] += 1
                filled += 1

            if token_group == NAMES or not has_bar:
                if has_bar:
                    token_group = group = FIRST_NAMESPACE + entries[entry].code
                runs[run].row, runs[run].group, runs[run].start, runs[run].end = row, token_group, token, token
                run += 1
            if byte != _BAR:
                codes[np.uint64(token)] = entries[entry].code
                token += 1
                runs[np.uint64(run - 1)].end = token
            at = end + (text[np.uint64(end)] == _SPACE)
        fault = NO_BAR if run > first_run and not has_bar else fault
        if fault != CLEAN and not skips:
            return fault, line, 0, 0, 0, 0
        if fault != CLEAN:
            run, skipped = first_run, skipped + 1
        elif has_bar:
            lines[row] = line
            row += 1
        at, line = at + 1, line + 1
    return CLEAN, line, skipped, row, run, filled


@kernel
def gather(items: NDArray[Any], spans: NDArray[np.void]) -> tuple[Int32s, NDArray[Any]]:
    """The items from each span's start to its end, and their offsets: Arrow's layout of lists and texts."""
    offsets = np.zeros(len(spans) + 1, np.int32)
    for index in range(len(spans)):
        offsets[index + 1] = offsets[index] + spans[index].end - spans[index].start
    gathered = np.empty(offsets[-1], items.dtype)
    for index in range(len(spans)):
        source, target = np.uint64(spans[index].start), np.uint64(offsets[index])
        for place in range(offsets[index + 1] - offsets[index]):
            gathered[target + np.uint64(place)] = items[source + np.uint64(place)]
    return offsets, gathered
