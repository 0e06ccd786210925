"""A bag of small networks as one batched product. The same code runs on torch to train, and on NumPy to predict."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainshed.models.trees.flat import Flat, Float32s
from trainshed.runtime.arrays import Arrays
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.rows import Rows

_LIMIT = 8  # standard deviations


def forward(layers: Sequence[Any], values: Any, silu: Callable[[Any], Any]) -> Any:
    """`layers` has weights [folds, inputs, outputs] and biases in turn. `values` is [rows, inputs], or so for each."""
    for at in range(0, len(layers), 2):
        values = (silu(values) if at else values) @ layers[at]
        values += layers[at + 1]
    return values


def _silu(values: Float32s) -> Float32s:
    halves = values / 2
    return np.asarray(halves + halves * np.tanh(halves))


@dataclass
class Inputs:
    """From flat rows to what the first layer takes."""

    gappy: NDArray[np.int64]  # the numeric columns that had gaps in training
    means: Float32s  # of the summaries
    deviations: Float32s
    code_fields: NDArray[np.int64]  # for each input that stands for one code of one field
    codes: Float32s

    @classmethod
    def fit(cls, flat: Flat) -> "Inputs":
        sizes = flat.codes.max(axis=0).astype(np.int64) + 1
        return cls(
            np.flatnonzero(np.isnan(flat.numbers).any(axis=0)),
            flat.summaries.mean(axis=0),
            flat.summaries.std(axis=0).clip(1e-3),
            np.repeat(np.arange(len(sizes)), sizes),
            np.concatenate([[], *map(np.arange, sizes)], dtype=np.float32),
        )

    def arrays(self) -> Arrays:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def of(cls, arrays: Arrays) -> "Inputs":
        return cls(*(arrays[field.name] for field in fields(cls)))

    def __call__(self, numbers: Float32s, flat: Flat) -> Float32s:
        """`numbers` are the scaled and clipped ones."""
        scaled = np.concatenate([numbers, (flat.summaries - self.means) / self.deviations], axis=1)
        flags = np.isnan(flat.numbers[:, self.gappy]), flat.marks, flat.codes[:, self.code_fields] == self.codes
        return np.concatenate([scaled.clip(-_LIMIT, _LIMIT), *flags], axis=1)


class Networks:
    def __init__(self, arrays: Arrays) -> None:
        self._inputs, self._start = Inputs.of(arrays), arrays["start"]
        self._layers = [arrays[f"layer.{at}"] for at in range(sum(name.startswith("layer.") for name in arrays))]

    def __call__(self, rows: Rows, flat: Flat) -> Floats:
        logits = forward(self._layers, self._inputs(rows.numbers, flat), _silu)
        return np.asarray(self._start + logits.mean(axis=0, dtype=np.float64))
