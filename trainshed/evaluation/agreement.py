"""Holding an exported model's answers to the trainer's."""

import sys

import numpy as np
import pandas as pd

_TOLERANCE = 1e-5


class ExportMismatch(RuntimeError):
    pass


def check_answers(exported: pd.DataFrame, trainers: pd.DataFrame, scale: float, form: str = "exported") -> None:
    numbers = [name for name in trainers if trainers[name].dtype.kind == "f"]
    if not numbers:
        if not exported.equals(trainers):
            raise ExportMismatch(f"the {form} model's answers differ from the trainer's")
        return
    expected = trainers[numbers].to_numpy()
    # A large number's last float32 digit is no mismatch.
    gap = (np.abs(exported[numbers].to_numpy() - expected) / np.maximum(scale, np.abs(expected))).max()
    has_used_gpu = (torch := sys.modules.get("torch")) and torch.cuda.is_initialized()  # which sums in other orders
    if not gap <= _TOLERANCE * (10 if has_used_gpu else 1):
        raise ExportMismatch(f"the {form} model's answers differ from the trainer's by up to {gap:.2g}")
