"""Scoring raw rows with exported weights. This module, and all that it imports, ships with each model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from safetensors.numpy import load_file

from trainshed.data.cells import Cells, from_frame
from trainshed.data.encoder import Encoder
from trainshed.data.notation import Floats
from trainshed.data.rows import Rows
from trainshed.data.target import Target

WEIGHTS_FILE = "weights.safetensors"
_CHUNK_ROWS = 4_096


def score_in_chunks(margins: Callable[[Rows], Floats], rows: Rows, target: Target) -> Floats:
    chunks = [margins(rows[start : start + _CHUNK_ROWS]) for start in range(0, len(rows), _CHUNK_ROWS)]
    return target.scores(np.concatenate([np.zeros((0, target.outputs)), *chunks]))


class TabularPredictor(ABC):
    """Later releases call `columns`, `classes`, `scores` and `predict` on old models: keep them as they are."""

    def __init__(self, folder: Path) -> None:
        self.encoder = Encoder.read(folder)
        self.weights = load_file(folder / WEIGHTS_FILE)
        self.columns = self.encoder.features.columns
        self.classes = self.encoder.features.target.classes

    @abstractmethod
    def margins(self, rows: Rows) -> Floats: ...

    def scores(self, table: pa.Table) -> Floats:
        """The positive class's probability, every class's, or the predicted number."""
        cells = Cells(table, self.encoder.features.day_first)
        rows = self.encoder.encode(cells)
        cells.check()
        return score_in_chunks(self.margins, rows, self.encoder.features.target)

    def predict(self, rows: pd.DataFrame | pa.Table) -> pd.DataFrame:
        if not isinstance(rows, pd.DataFrame):
            return self.encoder.features.target.predictions(self.scores(rows))
        return self.predict(from_frame(rows)).set_axis(rows.index)
