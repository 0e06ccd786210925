"""Trees as LightGBM's text. A bag's are one model, whose sum is divided by the number of folds."""

from functools import partial
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np

from trainshed.models.trees.flat import Flat, Float32s
from trainshed.runtime.arrays import Arrays
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.parallel import cores

TEXT = ".txt"  # ends the name of an array that is exported as a file of its own
_MANY_ROWS = 64
_TREES_AT_ONCE = 200


def text_name(head: int) -> str:
    """A regression has a further model, or head, for each quantile."""
    return f"trees{f'-{head}' * bool(head)}{TEXT}"


def texts_in(folder: Path) -> Arrays:
    return {file.name: np.fromfile(file, np.uint8) for file in folder.glob(f"*{TEXT}")}


class Forest:
    def __init__(self, arrays: Arrays) -> None:
        self._start, self._folds = arrays["start"], float(arrays["folds"])
        texts = (arrays[text_name(head)] for head in range(sum(name.endswith(TEXT) for name in arrays)))
        self._boosters = [lightgbm.Booster(model_str=text.tobytes().decode()) for text in texts]

    def __call__(self, flat: Flat) -> Floats:
        matrix = flat.matrix()
        if not (len(matrix) and self._boosters):
            return np.tile(self._start, (len(matrix), 1))
        sums = [_summed(booster, matrix) for booster in self._boosters]
        return np.asarray(self._start + np.column_stack(sums) / self._folds)


def _summed(booster: lightgbm.Booster, matrix: Float32s) -> Any:
    """LightGBM takes each row through all trees. Many rows go faster through a few that stay in the cache."""
    predict = partial(booster.predict, matrix, raw_score=True, verbosity=-1)
    if len(matrix) < _MANY_ROWS:
        return predict(num_threads=1)
    step = max(_TREES_AT_ONCE // booster.num_model_per_iteration(), 1)
    starts = range(0, booster.current_iteration(), step)
    return sum(np.asarray(predict(start_iteration=at, num_iteration=step, num_threads=cores())) for at in starts)
