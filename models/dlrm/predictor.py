from pathlib import Path

from trainshed.models.dlrm.network import Dlrm
from trainshed.training.neural import NeuralPredictor


def _load_pyfunc(path: str) -> NeuralPredictor:
    return NeuralPredictor(Path(path), Dlrm)
