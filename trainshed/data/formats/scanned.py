"""What the text formats with a scanner of our own share: blocks of whole lines, scanned on all cores."""

import codecs
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainshed.data.formats.delimited import BLOCK_BYTES, LineError, Opener, line_too_long, utf8_stream
from trainshed.runtime.parallel import ordered_map
from trainshed.runtime.reading import ReadSettings

Bytes = NDArray[np.uint8]

SKIP_ADVICE = "correct it, or set data.bad_rows: skip"
PADDING = 8  # bytes that may be read past the end of a block


@dataclass
class Scan:
    """One block's tables, each with its rows' lines, counted from the block's first."""

    tables: list[tuple[pa.Table, NDArray[np.int64]]] = field(default_factory=list)
    lines: int = 0
    skipped: int = 0


def padded(text: bytes) -> Bytes:
    return np.frombuffer(bytearray(text + bytes(PADDING)), np.uint8)[:-PADDING]


def decoded(text: Bytes) -> str:
    try:
        return str(text.data, "utf-8")
    except UnicodeDecodeError as error:
        line = int(np.count_nonzero(text[: error.start] == ord("\n")))
        raise LineError(line, "not utf-8 text; set data.encoding (cp1252, utf-16)") from None


class ScannedFile(ABC):
    passed_over: Mapping[str, int] = {}

    def __init__(self, opener: Opener, settings: ReadSettings) -> None:
        self._opener = opener
        self._encoding = settings.encoding
        self._skips = settings.bad_rows == "skip"
        self.skipped = 0

    @abstractmethod
    def _scan(self, text: Bytes) -> Scan:
        """`text` ends in a line break."""

    def _texts(self) -> Iterator[Bytes | None]:
        """Whole lines, about as many as one part holds; None in place of a line that is too long."""
        with utf8_stream(self._opener, self._encoding) as stream:
            head = stream.read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8)
            while True:
                text = np.empty(2 * BLOCK_BYTES + PADDING, np.uint8)  # pages that stay untouched cost nothing
                text[: len(head)], size, head = np.frombuffer(head, np.uint8), len(head), b""
                size += stream.readinto(text[size : BLOCK_BYTES * 7 // 8].data)
                if not size:
                    return
                is_whole = text[size - 1] == ord("\n")
                rest = b"" if is_whole else stream.readline(BLOCK_BYTES).removesuffix(b"\n") + b"\n"
                if len(rest) > BLOCK_BYTES:
                    yield text[: text[:size].tobytes().rfind(b"\n") + 1]
                    yield None
                    return
                text[size : size + len(rest)] = np.frombuffer(rest, np.uint8)
                yield text[: size + len(rest)]

    def _scanned(self) -> Iterator[tuple[pa.Table, NDArray[np.int64]]]:
        def scan(text: Bytes | None) -> Scan:
            if text is None:
                raise line_too_long(0)
            if not (ord("\n") in text[:-1][:1_000] or ord("\n") in text[:-1]):  # CR ends a line in a file without LF
                text[:-2][text[:-2] == ord("\r")] = ord("\n")
            return self._scan(text)

        first_line = 0
        try:
            for found in ordered_map(scan, self._texts()):
                yield from ((table, lines + first_line) for table, lines in found.tables)
                first_line += found.lines
                self.skipped += found.skipped
        except LineError as fault:
            raise LineError(first_line + fault.row, fault.cause) from None

    def blocks(self) -> Iterator[pa.Table]:
        return (table for table, _ in self._scanned())

    def place(self, row: int) -> str:
        for _, lines in self._scanned():
            if row < len(lines):
                return f"line {lines[row] + 1}"
            row -= len(lines)
        raise StopIteration
