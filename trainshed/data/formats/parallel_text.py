"""Text with a sentence a line: files side by side, tab-separated fields, or plain lines to translate.

Quotes are text unless they enclose every field. A row's number is its line's.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.data.formats.delimited import LineError, Opener
from trainshed.data.formats.scanned import Bytes, Scan, ScannedFile, decoded
from trainshed.runtime.errors import InputError
from trainshed.runtime.reading import ReadSettings

COLUMNS = ["source", "target", "alignment"]


class Lines(ScannedFile):
    def _scan(self, text: Bytes) -> Scan:
        lines = pc.utf8_rtrim(pc.split_pattern(pa.array([decoded(text)]), "\n").flatten()[:-1], "\r")
        return Scan([(self._table(lines), np.arange(len(lines)))], len(lines))

    def _table(self, lines: pa.Array) -> pa.Table:
        return pa.table({COLUMNS[0]: lines})

    def place(self, row: int) -> str:
        return f"line {row + 1}"


class TabbedLines(Lines):
    def _table(self, lines: pa.Array) -> pa.Table:
        fields = pc.split_pattern(lines, "\t", max_splits=len(COLUMNS) - 1)
        starts, sizes = np.asarray(fields.offsets)[:-1], np.asarray(pc.list_value_length(fields))
        columns = [fields.flatten().take(pa.array(starts + at, mask=sizes <= at)) for at in range(len(COLUMNS))]
        if all(pc.all(pc.match_substring_regex(column, '^".*"$'), min_count=2).as_py() for column in columns[:2]):
            columns = [pc.replace_substring(pc.utf8_slice_codeunits(column, 1, -1), '""', '"') for column in columns]
        return pa.table(columns, COLUMNS)


class SideBySide(Lines):
    def __init__(self, openers: dict[str, Opener], settings: ReadSettings) -> None:
        """By each file's name, in the order of the columns."""
        self._files = {name: Lines(opener, settings) for name, opener in openers.items()}
        self.skipped = 0

    def _lines(self, name: str) -> Iterator[pa.ChunkedArray]:
        try:
            yield from (block[0] for block in self._files[name].blocks() if block.num_rows)
        except LineError as fault:
            raise LineError(fault.row, f"in {name}, {fault.cause}") from None

    def blocks(self) -> Iterator[pa.Table]:
        streams = [self._lines(name) for name in self._files]
        nothing, done = pa.chunked_array([], pa.string()), 0
        waiting = [nothing] * len(streams)
        while True:
            waiting = [
                lines if len(lines) else next(stream, nothing) for lines, stream in zip(waiting, streams, strict=True)
            ]
            if not (count := min(map(len, waiting))):
                break
            yield pa.table([lines[:count] for lines in waiting], COLUMNS[: len(waiting)])
            waiting, done = [lines[count:] for lines in waiting], done + count
        rests = [[lines, *stream] if len(lines) else [] for lines, stream in zip(waiting, streams, strict=True)]
        # Empty lines at the very end are an editor's.
        if any(pc.any(pc.not_equal(pc.utf8_trim_whitespace(block), "")).as_py() for rest in rests for block in rest):
            counts = (
                f"{name} has {done + sum(map(len, rest)):,}" for name, rest in zip(self._files, rests, strict=True)
            )
            raise InputError(f"the files' lines do not match up: {', '.join(counts)}")
