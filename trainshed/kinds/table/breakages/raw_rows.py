"""A few rows as they are written, to be read column by column and scored as they are or mended."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
import pyarrow as pa

from trainshed.data.prepare.sample import PartRows
from trainshed.runtime.columns.cells import Cells, decoded, with_blanks
from trainshed.runtime.columns.hashing import Keys, hash_texts, is_given
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.features import Features
from trainshed.runtime.errors import InputError

Repair = Callable[[Cells], pa.Table]

_MOST_CELLS = 2_000_000


def affordable(features: Features, rows: int) -> int:
    """Fewer of a wide table's."""
    return min(rows, max(_MOST_CELLS // (len(features.numeric) + len(features.fields) + 1), 2_000))


def drawn(places: np.ndarray, most: int) -> np.ndarray:
    return places if len(places) <= most else np.sort(np.random.default_rng(0).choice(places, most, replace=False))


@dataclass
class RawRows:
    """What cannot be read counts as missing."""

    tables: list[pa.Table]
    features: Features
    _numbers: dict[str, Floats] = field(default_factory=dict)
    _keys: dict[str, Keys] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._blocks = self.cells()

    @classmethod
    def of(cls, pieces: Iterable[PartRows], features: Features, blanked: Collection[str]) -> "RawRows":
        alike = groupby((part.table(rows) for part, rows in pieces), lambda table: table.schema.serialize())
        tables = [pa.concat_tables(map(decoded, tables)).combine_chunks() for _, tables in alike]
        return cls([with_blanks(table, blanked) if blanked else table for table in tables], features)

    def __len__(self) -> int:
        return sum(map(len, self.tables))

    def cells(self, repair: Repair = lambda cells: cells.table) -> list[Cells]:
        notation = self.features.notation
        return [Cells(repair(Cells(table, notation)), notation) for table in self.tables]

    def _gather[Scalar: np.generic](
        self, read: Callable[[Cells], np.typing.NDArray[Scalar]], gap: Scalar
    ) -> np.ndarray:
        def of_block(cells: Cells) -> np.ndarray:
            try:
                return read(cells)
            except InputError:  # it lacks the column, or has lists there
                return np.full(len(cells), gap)

        return np.concatenate(list(map(of_block, self._blocks)))

    def numbers(self, column: str) -> Floats:
        if column not in self._numbers:
            self._numbers[column] = self._gather(lambda cells: cells.numbers(column), np.float64("nan"))
        return self._numbers[column]

    def keys(self, column: str) -> Keys:
        """A hash of each cell's text, and 0 for an empty one."""

        def read(cells: Cells) -> Keys:
            coded = cells.coded(column)
            return np.asarray(np.where(is_given(coded.texts), hash_texts(coded.texts), np.uint64(0))[coded.codes])

        if column not in self._keys:
            self._keys[column] = self._gather(read, np.uint64(0))
        return self._keys[column]

    def labels(self) -> Floats:
        return self._gather(self.features.target.read, np.float64("nan"))


def swapping(one: str, other: str) -> Repair:
    def repair(cells: Cells) -> pa.Table:
        names = cells.field(one).name, cells.field(other).name
        new_names = dict(zip(names, reversed(names), strict=True))
        fields = [field.with_name(new_names.get(field.name, field.name)) for field in cells.table.schema]
        return pa.Table.from_arrays(cells.table.columns, schema=pa.schema(fields))

    return repair


def converting(conversions: dict[str, Callable[[Floats], Floats]]) -> Repair:
    def repair(cells: Cells) -> pa.Table:
        table = cells.table
        for column, convert in conversions.items():
            name, values = cells.field(column).name, pa.array(convert(cells.numbers(column)), from_pandas=True)
            table = table.set_column(table.schema.get_field_index(name), name, values)
        return table

    return repair
