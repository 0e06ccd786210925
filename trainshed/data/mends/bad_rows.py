"""Finding every row of a file that a model could not learn from, where reading stops at the first."""

from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from trainshed.data.settings import DataSettings
from trainshed.data.source import Source, checked_times
from trainshed.runtime.columns.cells import Cells
from trainshed.runtime.columns.names import ColumnNames
from trainshed.runtime.encoding.features import Features
from trainshed.runtime.encoding.target import NUMBER
from trainshed.runtime.errors import CellError, InputError
from trainshed.runtime.parallel import ordered_map

_FEW_ROWS = 3
_FEW_SHARE = 0.01


def are_few(bad_rows: int, new_rows: int) -> bool:
    """More are a broken export, whose other rows are not to be trusted either."""
    return bad_rows <= max(_FEW_ROWS, _FEW_SHARE * new_rows)


class RowScan:
    """Reads cells as a model does, but for those that the recipe has since given another role."""

    def __init__(self, features: Features, settings: DataSettings) -> None:
        self._features, self._settings = features, settings
        names, roles = ColumnNames(features.columns), settings.declared_roles | {"ignored": settings.ignore}
        declared = {names.find(name): role for role, columns in roles.items() for name in columns}
        self._numbers, self._dates = (
            [name for name in features.roles[role] if declared.get(name, role) == role] for role in ("numeric", "date")
        )

    def bad_rows(self, source: Source, among: NDArray[np.bool_]) -> NDArray[np.int64]:
        def of_part(index: int) -> NDArray[np.int64]:
            part = parts[index]
            if not len(rows := np.flatnonzero(among[part.span])):
                return rows
            return np.asarray(rows[self._read(Cells(part.table(rows))).bad] + part.span.start)

        parts = source.parts()
        return np.concatenate([np.zeros(0, np.int64), *ordered_map(of_part, range(len(parts)))])

    def cause(self, source: Source, row: int) -> str:
        part, place = source.locate(row)
        try:
            self._read(Cells(part.table(np.array([place])))).check()
        except CellError as fault:
            return fault.cause
        return "a cell does not fit the others of its column"

    def _read(self, cells: Cells) -> Cells:
        features, target = self._features, self._features.target
        cells.trained = features.notation
        with suppress(InputError):  # a fault of a whole column, which the checks report
            for name in self._numbers:
                if size := features.vectors.get(name):
                    cells.spread(name, size, features.value_separator)
                else:
                    cells.distinct_numbers(name)
            for name in self._dates:
                cells.times(name)
            if self._settings.time:
                checked_times(cells, self._settings.time)
            if target.task != "multiclass":
                features.model_copy(update={"weight": self._settings.weight}).labels_and_weights(cells)
            elif all(map(NUMBER.fullmatch, target.classes)):  # any other value may be a new class
                cells.blank_out(target.column, ["", *target.no_label])
                cells.numbers(target.column)
        return cells
