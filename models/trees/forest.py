"""Trees as LightGBM's text. A bag's are one model, whose sum is divided by the number of folds."""

from pathlib import Path

import lightgbm
import numpy as np

from trainshed.models.trees.flat import Flat
from trainshed.runtime.arrays import Arrays
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.parallel import cores

TEXT = ".txt"  # ends the name of an array that is exported as a file of its own
_ROWS_WORTH_THREADS = 32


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
        threads = cores() if len(matrix) >= _ROWS_WORTH_THREADS else 1
        sums = [
            booster.predict(matrix, raw_score=True, num_threads=threads, verbosity=-1) for booster in self._boosters
        ]
        return np.asarray(self._start + np.column_stack(sums) / self._folds)
