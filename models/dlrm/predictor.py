from pathlib import Path

from trainshed.models.dlrm.network import Dlrm
from trainshed.runtime.torch.predictor import NeuralPredictor


def _load_pyfunc(path: str) -> NeuralPredictor:
    return NeuralPredictor(Path(path), Dlrm)
