"""An even sample of training rows, small enough to look at whole."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainshed.data.cells import NAMED_VALUES, Cells, Coded, with_columns
from trainshed.data.notation import Floats
from trainshed.data.source import Part

_MOST_ROWS = 100_000
_MOST_CELLS = 2_000_000

Piece = tuple[Part, NDArray[np.int64]]


class Sample:
    """A cell that cannot be read counts as missing here; encoding reports it with its line."""

    def __init__(self, pieces: Iterable[Piece], total: int, columns: list[str]) -> None:
        self.total = total
        stride = -(-total // min(_MOST_ROWS, max(_MOST_CELLS // len(columns), 5_000)))
        alike: dict[bytes, list[pa.Table]] = defaultdict(list)
        position = 0
        for part, rows in pieces:
            # Drawn, since every nth row could fall in step with a pattern in the file.
            draw = np.random.default_rng(position).random(len(rows)) * stride < 1
            position += len(rows)
            if draw.any():
                table = with_columns(part.table(rows[draw]), columns)
                plain = [_plain(column, field) for column, field in zip(table.columns, table.schema, strict=True)]
                schema = pa.schema([field.with_type(new.type) for field, new in zip(table.schema, plain, strict=True)])
                alike[schema.serialize().to_pybytes()].append(pa.table(plain, schema=schema))
        self.blocks = [Cells(pa.concat_tables(tables).combine_chunks()) for tables in alike.values()]

    def __len__(self) -> int:
        return sum(map(len, self.blocks))

    def gather(self, read: Callable[[Cells], Floats]) -> Floats:
        return np.concatenate([read(cells) for cells in self.blocks])

    def numbers(self, column: str) -> Floats:
        return self.gather(lambda cells: cells.numbers(column))

    def times(self, column: str) -> Floats:
        return self.gather(lambda cells: cells.times(column))

    def coded(self, column: str) -> Coded:
        blocks = [cells.coded(column) for cells in self.blocks]
        return Coded.of(pa.concat_arrays([coded.texts.take(coded.codes) for coded in blocks]), is_clean=True)

    def is_marked(self, column: str, kind: dict[bytes, bytes]) -> bool:
        return any(cells.field(column).metadata == kind for cells in self.blocks)

    def types(self, column: str) -> list[pa.DataType]:
        return [cells.field(column).type for cells in self.blocks]


def _plain(column: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
    """A few rows of a part would otherwise drag its whole dictionary along. Named values need no looking at."""
    if field.metadata == NAMED_VALUES:
        return pa.nulls(len(column), pa.list_(pa.string()))
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
