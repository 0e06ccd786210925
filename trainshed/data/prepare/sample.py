"""An even sample of training rows, small enough to look at whole."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainshed.data.prepare.conventions import pooled_notation
from trainshed.data.source import Part
from trainshed.runtime.columns.cells import NAMED_VALUES, Cells, decoded, with_columns
from trainshed.runtime.columns.coded import Coded
from trainshed.runtime.columns.notation import Floats

_MOST_ROWS = 100_000
_MOST_CELLS = 2_000_000

PartRows = tuple[Part, NDArray[np.int64]]


class Sample:
    """A cell that cannot be read counts as missing here; encoding reports it with its line."""

    def __init__(self, pieces: Sequence[PartRows], columns: list[str]) -> None:
        self.total = sum(len(rows) for _, rows in pieces)
        files = {part.source.path: part.manifest.notation for part, _ in pieces}
        self.notation = pooled_notation(files.values(), columns)
        stride = -(-self.total // min(_MOST_ROWS, max(_MOST_CELLS // len(columns), 5_000)))
        alike: dict[bytes, list[pa.Table]] = defaultdict(list)
        position = 0
        for part, rows in pieces:
            # Drawn, since every nth row could fall in step with a pattern in the file.
            draw = np.random.default_rng(position).random(len(rows)) * stride < 1
            position += len(rows)
            if draw.any():
                table = decoded(_without_named_values(with_columns(part.table(rows[draw]), columns)))
                alike[table.schema.serialize().to_pybytes()].append(table)
        self.blocks = [Cells(pa.concat_tables(tables).combine_chunks(), self.notation) for tables in alike.values()]

    def drop_bad_rows(self) -> bool:
        """Those in which a cell could not be read so far. Returns whether there were any."""
        if not 0 < (count := sum(int(cells.bad.sum()) for cells in self.blocks)) < len(self):
            return False
        self.total -= count
        self.blocks = [
            Cells(block.table.filter(~block.bad), self.notation) for block in self.blocks if not block.bad.all()
        ]
        return True

    def __len__(self) -> int:
        return sum(map(len, self.blocks))

    def gather[Scalar: np.generic](self, read: Callable[[Cells], NDArray[Scalar]]) -> NDArray[Scalar]:
        return np.concatenate([read(cells) for cells in self.blocks])

    def numbers(self, column: str) -> Floats:
        return self.gather(lambda cells: cells.numbers(column))

    def times(self, column: str) -> Floats:
        return self.gather(lambda cells: cells.times(column))

    def list_sizes(self, column: str, separator: str) -> NDArray[np.int64]:
        return self.gather(lambda cells: cells.list_sizes(column, separator))

    def spread(self, column: str, size: int, separator: str) -> None:
        for cells in self.blocks:
            cells.spread(column, size, separator)

    def coded(self, column: str) -> Coded:
        blocks = [cells.coded(column) for cells in self.blocks]
        return Coded.of(pa.concat_arrays([coded.texts.take(coded.codes) for coded in blocks]), is_clean=True)

    def is_marked(self, column: str, kind: dict[bytes, bytes]) -> bool:
        return any(cells.field(column).metadata == kind for cells in self.blocks)

    def types(self, column: str) -> list[pa.DataType]:
        return [cells.field(column).type for cells in self.blocks]


def _without_named_values(table: pa.Table) -> pa.Table:
    """They need no looking at."""
    for index, field in enumerate(table.schema):
        if field.metadata == NAMED_VALUES:
            nothing = pa.nulls(len(table), pa.list_(pa.string()))
            table = table.set_column(index, field.with_type(nothing.type), nothing)
    return table
