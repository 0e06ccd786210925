"""Parquet, through pyarrow."""

from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.parquet

from trainshed.data.formats.delimited import Opener, check_width
from trainshed.runtime.reading import ReadSettings

_BLOCK_CELLS = 4_000_000


class ParquetFile:
    skipped = 0
    passed_over: Mapping[str, int] = {}

    def __init__(self, opener: Opener, settings: ReadSettings) -> None:
        self._opener = opener

    def blocks(self) -> Iterator[pa.Table]:
        with self._opener() as stream, pyarrow.parquet.ParquetFile(stream) as file:
            # pandas stores an unnamed index as a column, which is no part of the data.
            names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
            check_width(len(names))
            for batch in file.iter_batches(_BLOCK_CELLS // max(len(names), 16), columns=names):
                yield pa.Table.from_batches([batch])

    def place(self, row: int) -> str:
        return f"row {row + 1}"
