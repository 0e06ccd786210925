"""Scoring encoded rows with a model's ONNX form."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.rows import Rows

ONNX_FILE = "model.onnx"


def onnx_inputs(rows: Rows) -> dict[str, NDArray[Any]]:
    """`lists` is [rows, multi-valued fields, longest list], padded with -1."""
    sizes = rows.bag_sizes
    is_value = np.arange(sizes.max(initial=1)) < sizes[:, :, None]
    lists = np.full(is_value.shape, -1, np.int32)
    lists[is_value] = rows.bag_ids
    return {"numbers": rows.numbers, "bins": rows.bins, "ids": rows.ids, "lists": lists}


class OnnxScorer:
    def __init__(self, folder: Path, threads: int = 0) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(folder / ONNX_FILE, options, ["CPUExecutionProvider"])
        self._names = [found.name for found in self._session.get_inputs()]  # those that the network uses

    def __call__(self, rows: Rows) -> Floats:
        inputs = onnx_inputs(rows)
        return np.asarray(self._session.run(None, {name: inputs[name] for name in self._names})[0], np.float64)
