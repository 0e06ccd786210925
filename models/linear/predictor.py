"""A linear model's margins."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainshed.models.linear.layout import layout
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.features import BIN_SLOTS
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.predictor import TabularPredictor


def fixed_features(rows: Rows) -> NDArray[np.int32]:
    """[rows, bins and single-valued ids]: the features that every row has one of."""
    columns = rows.numbers.shape[1]
    first_bin, first_id = layout(columns)
    return np.hstack([rows.bins + (first_bin + BIN_SLOTS * np.arange(columns, dtype=np.int32)), rows.ids + first_id])


def linear_logits(weights: NDArray[np.float32], rows: Rows) -> Floats:
    """`weights` is [features, outputs]."""
    first_bin, first_id = layout(rows.numbers.shape[1])
    logits = weights[0] + rows.numbers.astype(np.float64) @ weights[1:first_bin]
    features = fixed_features(rows)
    at_once = max(4_000_000 // logits.size, 1)  # bounds memory when there are many classes
    for start in range(0, features.shape[1], at_once):
        logits += np.einsum("rfo->ro", weights.take(features[:, start : start + at_once], axis=0), dtype=np.float64)
    if len(rows.bag_ids):
        terms = weights[first_id:].take(rows.bag_ids, axis=0)
        if rows.bag_values is not None:
            terms *= rows.bag_values[:, None]
        logits += np.add.reduceat(terms, np.append(0, rows.bag_ends[:-1]), dtype=np.float64)
    return np.asarray(logits)


class LinearPredictor(TabularPredictor):
    def logits(self, rows: Rows) -> Floats:
        return linear_logits(self.weights["weights"], rows)


def _load_pyfunc(path: str) -> LinearPredictor:
    return LinearPredictor(Path(path))
