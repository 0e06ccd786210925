"""Scoring raw rows with exported weights. This module, and all that it imports, ships with each model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from trainshed.data.arrays import map_arrays
from trainshed.data.cells import Cells, from_frame
from trainshed.data.encoder import Encoder
from trainshed.data.notation import Floats
from trainshed.data.rows import Rows
from trainshed.data.target import Target

WEIGHTS_FILE = "weights.safetensors"
_CHUNK_ROWS = 2_048
_PAIRS_AT_ONCE = 7_000_000  # a larger block would be mapped, and its pages faulted in, anew each time
_FEW_ROWS = 64


def rows_at_once(rows: Rows) -> int:
    """Fewer where there are many fields: DLRM holds a product for each pair of them."""
    fields = 1 + rows.ids.shape[1] + rows.bag_sizes.shape[1]
    return min(_CHUNK_ROWS, max(_PAIRS_AT_ONCE // fields**2, 16))


def score_in_chunks(margins: Callable[[Rows], Floats], rows: Rows, target: Target) -> Floats:
    chunks = map(margins, rows.runs(rows_at_once(rows)))
    return target.scores(np.concatenate([np.zeros((0, target.outputs)), *chunks]))


class TabularPredictor(ABC):
    """Later releases call these public methods on old models: keep them as they are."""

    def __init__(self, folder: Path) -> None:
        self.encoder = Encoder.read(folder)
        self.weights = map_arrays(folder / WEIGHTS_FILE)
        self.columns = self.encoder.features.columns

    @abstractmethod
    def margins(self, rows: Rows) -> Floats: ...

    def scores(self, table: pa.Table) -> Floats:
        """The positive class's probability, every class's, or the predicted number."""
        return score_in_chunks(self.margins, self.encoded(table), self.encoder.features.target)

    def encoded(self, table: pa.Table) -> Rows:
        cells = Cells(table, self.encoder.features.day_first)
        rows = self.encoder.encode(cells)
        cells.check()
        return rows

    def predict(self, rows: pd.DataFrame | pa.Table) -> pd.DataFrame:
        target = self.encoder.features.target
        if isinstance(rows, pa.Table):
            return target.predictions(self.scores(rows))
        scores = None
        if 0 < len(rows) <= _FEW_ROWS and rows.columns.is_unique:
            scores = self._score_few(dict(zip(rows.columns.tolist(), rows.to_numpy(object).T.tolist(), strict=True)))
        return target.predictions(self.scores(self.table_of(rows)) if scores is None else scores, rows.index)

    def predict_records(self, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """For single requests, where building a DataFrame would take longer than the model."""
        scores = None
        if 0 < len(rows) <= _FEW_ROWS:
            scores = self._score_few({name: [row.get(name) for row in rows] for name in rows[0]})
        if scores is None:
            scores = self.scores(self.table_of(pd.DataFrame(rows or {name: [] for name in self.columns}, dtype=object)))
        answers = self.encoder.features.target.answers(scores)
        return [
            dict(zip(answers, row, strict=True))
            for row in zip(*(column.tolist() for column in answers.values()), strict=True)
        ]

    def table_of(self, rows: pd.DataFrame) -> pa.Table:
        table = from_frame(rows, self.encoder.features.sparse)
        if not any(map((cells := Cells(table)).has, self.columns)):
            cells.field(self.columns[0])  # raises: some namespaces may be left out, but not all
        return table

    def _score_few(self, columns: dict[str, list[Any]]) -> Floats | None:
        rows = self.encoder.encode_few(columns)
        return None if rows is None else self.encoder.features.target.scores(self.margins(rows))
