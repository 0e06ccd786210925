from pathlib import Path

from trainshed.models.trees.flat import Flattener
from trainshed.models.trees.forest import Forest, texts_in
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.predictor import TabularPredictor


class TreesPredictor(TabularPredictor):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._flattener, self._forest = Flattener.of(self.weights), Forest(self.weights | texts_in(folder))

    def logits(self, rows: Rows) -> Floats:
        return self._forest(self._flattener(rows))


def _load_pyfunc(path: str) -> TreesPredictor:
    return TreesPredictor(Path(path))
