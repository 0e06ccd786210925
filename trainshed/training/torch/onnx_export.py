"""A network as ONNX. The embedding table stays in the weights file beside it, so its size is no limit."""

import io
import warnings
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from trainshed.evaluation.onnx_runtime import ONNX_FILE, onnx_inputs
from trainshed.runtime.arrays import extents
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.encoding.target import Target
from trainshed.runtime.predictor import WEIGHTS_FILE


class _Scorer(nn.Module):
    def __init__(self, network: nn.Module, target: Target) -> None:
        super().__init__()
        self.network = network
        self.target = target

    def forward(self, table: Tensor, numbers: Tensor, bins: Tensor, ids: Tensor, lists: Tensor) -> Tensor:
        fields = [nn.functional.embedding(ids, table)]
        if lists.shape[1]:
            is_value = (lists >= 0).unsqueeze(3).float()
            fields.append((nn.functional.embedding(lists.clamp(min=0), table) * is_value).sum(2) / is_value.sum(2))
        logits: Tensor = self.network(numbers, bins, torch.cat(fields, dim=1))
        return self.target.objective.traced_scores(self.target, logits)


def export_onnx(network: nn.Module, table: Tensor, target: Target, example: Rows, folder: Path) -> None:
    """`folder` already has the weights file. `network` and `table` are on the CPU."""
    inputs = onnx_inputs(example)
    axes = {name: {0: "rows"} for name in (*inputs, "scores")} | {"lists": {0: "rows", 2: "values"}}
    traced = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        # The tracing exporter takes a fraction of a second; the newer one takes longer than a small run.
        torch.onnx.export(
            _Scorer(network, target).eval(),
            (table, *map(torch.from_numpy, inputs.values())),
            traced,  # type: ignore[arg-type]
            input_names=["table", *inputs],
            output_names=["scores"],
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )
    model = onnx.load_from_string(traced.getvalue())
    if model.graph.input[0].name == "table":
        del model.graph.input[0]
        model.graph.initializer.append(_table_in(folder / WEIGHTS_FILE))
    (folder / ONNX_FILE).write_bytes(model.SerializeToString())


def _table_in(weights: Path) -> onnx.TensorProto:
    table = extents(weights)["table"]
    place = {"location": weights.name, "offset": table.start, "length": table.end - table.start}
    return onnx.TensorProto(
        name="table",
        data_type=onnx.TensorProto.FLOAT,
        dims=table.shape,
        data_location=onnx.TensorProto.EXTERNAL,
        external_data=[onnx.StringStringEntryProto(key=key, value=str(value)) for key, value in place.items()],
    )
