"""Scoring raw rows with exported weights."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa

from trainshed.runtime.arrays import map_arrays
from trainshed.runtime.columns.cells import Cells
from trainshed.runtime.columns.frames import from_frame, from_records, refuse_split_columns
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.empty_rows import as_records, emptied, empty_rows
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.encoding.target import Target

Asked = pd.DataFrame | pa.Table | list[dict[str, Any]]

WEIGHTS_FILE = "weights.safetensors"
_CHUNK_ROWS = 2_048
_PAIRS_AT_ONCE = 7_000_000  # a larger block would be mapped, and its pages faulted in, anew each time
FEW_ROWS = 64


def rows_at_once(rows: Rows) -> int:
    """Fewer where there are many fields: DLRM holds a product for each pair of them."""
    fields = 1 + rows.ids.shape[1] + rows.bag_sizes.shape[1]
    return min(_CHUNK_ROWS, max(_PAIRS_AT_ONCE // fields**2, 16))


def logits_in_chunks(logits: Callable[[Rows], Floats], rows: Rows, target: Target) -> Floats:
    return np.concatenate([np.zeros((0, target.outputs)), *map(logits, rows.runs(rows_at_once(rows)))])


def score_in_chunks(logits: Callable[[Rows], Floats], rows: Rows, target: Target) -> Floats:
    return target.scores(logits_in_chunks(logits, rows, target))


class Predictor(Protocol):
    """What a family's `_load_pyfunc` returns. Later releases call these methods on old models: keep them as they are.

    Where the family takes `top`, the last two also get MLflow's `params`.
    """

    def scores(self, table: pa.Table) -> Floats: ...

    def predict(self, rows: Any, *params: Any) -> pd.DataFrame: ...

    def predict_records(self, rows: list[dict[str, Any]], *params: Any) -> list[dict[str, Any]]: ...


class Ranker(Protocol):
    def ranked(self, users: pa.Array, history: pa.Table, top: int) -> pa.Array: ...


class TabularPredictor(ABC):
    def __init__(self, folder: Path) -> None:
        self.encoder = Encoder.read(folder)
        self.weights = map_arrays(folder / WEIGHTS_FILE)
        self.columns = self.encoder.features.columns

    @abstractmethod
    def logits(self, rows: Rows) -> Floats: ...

    def scores(self, table: pa.Table) -> Floats:
        """The positive class's probability, every class's, or the predicted number."""
        return score_in_chunks(self.logits, self.encoded(table), self.encoder.features.target)

    def encoded(self, table: pa.Table) -> Rows:
        cells = Cells(table)
        rows = self.encoder.encode(cells)
        cells.check()
        return rows

    def predict(self, rows: pd.DataFrame | pa.Table) -> pd.DataFrame:
        if isinstance(rows, pa.Table):
            return self._answers(rows)
        is_plain = len(rows) == 1 or self.encoder.features.notation.keys() >= set(rows.columns)
        if 0 < len(rows) <= FEW_ROWS and rows.columns.is_unique and is_plain:
            scores = self._score_few(dict(zip(rows.columns.tolist(), rows.to_numpy(object).T.tolist(), strict=True)))
            if scores is not None:
                return self.encoder.features.target.predictions(scores, rows.index)
        return self._answers(self.table_of(rows)).set_axis(rows.index)

    def predict_records(self, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """For single requests, where building a DataFrame would take longer than the model."""
        scores = None
        if 0 < len(rows) <= FEW_ROWS:
            with suppress(KeyError):  # a key is left out, or spelt otherwise
                scores = self._score_few({name: [row[name] for row in rows] for name in self.columns})
        if scores is None:
            return as_records(self._answers(self.table_of(rows)))
        answers = self.encoder.features.target.answers(scores)
        return [
            dict(zip(answers, row, strict=True))
            for row in zip(*(column.tolist() for column in answers.values()), strict=True)
        ]

    def table_of(self, rows: pd.DataFrame | list[dict[str, Any]]) -> pa.Table:
        features = self.encoder.features
        if isinstance(rows, pd.DataFrame):
            table = from_frame(rows, features.sparse)
        else:
            table = from_records(rows, self.columns, features.notation, features.sparse)
        if not any(map((cells := Cells(table, features.notation)).has, self.columns)):
            cells.field(self.columns[0])  # raises: some namespaces may be left out, but not all
        if isinstance(rows, pd.DataFrame):
            refuse_split_columns(cells, self.columns)
            cells.check()
        return table

    def _answers(self, table: pa.Table) -> pd.DataFrame:
        features = self.encoder.features
        return emptied(features.target.predictions(self.scores(table)), empty_rows(table, features))

    def _score_few(self, columns: dict[str, list[Any]]) -> Floats | None:
        rows = self.encoder.encode_few(columns)
        if rows is None or not all(any(map(_is_plainly_given, row)) for row in zip(*columns.values(), strict=True)):
            return None
        return self.encoder.features.target.scores(self.logits(rows))


def _is_plainly_given(cell: Any) -> bool:
    return bool(cell.strip()) if type(cell) is str else isinstance(cell, int | float | list | dict) and cell == cell
