from pathlib import Path

from trainshed.models.dcn.network import Dcn
from trainshed.runtime.torch.predictor import NeuralPredictor


def _load_pyfunc(path: str) -> NeuralPredictor:
    return NeuralPredictor(Path(path), Dcn)
