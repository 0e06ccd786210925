"""The layout of a linear model's weights, and its margins."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainshed.data.encoder import BIN_SLOTS
from trainshed.data.notation import Floats
from trainshed.data.rows import Rows
from trainshed.training.predictor import TabularPredictor


def layout(numeric_columns: int) -> tuple[int, int]:
    """Where the bins and the ids start. The bias and the numbers come first, and the ids last, to grow."""
    first_bin = 1 + numeric_columns
    return first_bin, first_bin + numeric_columns * BIN_SLOTS


def linear_margins(weights: NDArray[np.float32], rows: Rows) -> Floats:
    """`weights` is [features, outputs]."""
    columns = rows.numbers.shape[1]
    first_bin, first_id = layout(columns)
    margins = weights[0] + rows.numbers.astype(np.float64) @ weights[1:first_bin]
    features = np.hstack([rows.bins + (first_bin + BIN_SLOTS * np.arange(columns)), rows.ids + first_id])
    at_once = max(4_000_000 // margins.size, 1)  # bounds memory when there are many classes
    for start in range(0, features.shape[1], at_once):
        margins += weights[features[:, start : start + at_once]].sum(axis=1, dtype=np.float64)
    if len(rows.bag_ids):
        starts = np.append(0, rows.bag_ends[:-1])
        margins += np.add.reduceat(weights[rows.bag_ids + first_id], starts, dtype=np.float64)
    return np.asarray(margins)


class LinearPredictor(TabularPredictor):
    def margins(self, rows: Rows) -> Floats:
        return linear_margins(self.weights["weights"], rows)


def _load_pyfunc(path: str) -> LinearPredictor:
    return LinearPredictor(Path(path))
