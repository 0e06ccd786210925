"""A weighted sum of the members' logits. It needs no torch."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from trainshed.models.auto.network import Networks
from trainshed.models.linear.predictor import linear_logits
from trainshed.models.trees.flat import Flat, Flattener
from trainshed.models.trees.forest import Forest, texts_in
from trainshed.runtime.arrays import Arrays, named_under
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.predictor import TabularPredictor


def _scorer(member: str, arrays: Arrays) -> Callable[[Rows, Flat], Floats]:
    if member.endswith("network"):
        return Networks(arrays)
    if member == "linear":
        return lambda rows, flat: linear_logits(arrays["weights"], rows)
    forest = Forest(arrays)
    return lambda rows, flat: forest(flat)


class Blend:
    def __init__(self, arrays: Arrays) -> None:
        self._flattener, self._bias = Flattener.of(arrays), arrays["bias"]
        self._weights = {member: float(weight) for member, weight in sorted(named_under("weight", arrays).items())}
        # One without a weight is there only for its record, and is loaded for that alone.
        self._scorer = cache(lambda member: _scorer(member, named_under(member, arrays)))
        self._members = [(weight, self._scorer(member)) for member, weight in self._weights.items() if weight]

    def __call__(self, rows: Rows) -> Floats:
        flat = self._flattener(rows)
        return np.asarray(self._bias + sum(weight * scorer(rows, flat) for weight, scorer in self._members))

    def member_logits(self, rows: Rows) -> dict[str, Floats]:
        flat = self._flattener(rows)
        return {member: self._scorer(member)(rows, flat) for member in self._weights}


class BlendPredictor(TabularPredictor):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._blend = Blend(self.weights | texts_in(folder))

    def logits(self, rows: Rows) -> Floats:
        return self._blend(rows)

    def member_logits(self, rows: Rows) -> dict[str, Floats]:
        return self._blend.member_logits(rows)


def _load_pyfunc(path: str) -> BlendPredictor:
    return BlendPredictor(Path(path))
