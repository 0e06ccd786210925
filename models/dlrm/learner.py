"""On the CPU, autograd and torch's gathers cost more than DLRM's matrix products, so its gradient is written out."""

import logging
from functools import lru_cache

import torch
from torch import Tensor, nn

from trainshed.data.prepare.prepared import Prepared
from trainshed.models.dlrm.kernels import interact, interact_backwards, through_relu
from trainshed.models.dlrm.network import Dlrm
from trainshed.models.dlrm.settings import MOST_DEFAULT_FIELDS, DlrmSettings
from trainshed.runtime.torch.tensors import TensorRows
from trainshed.training.losses import mean_loss_and_gradients, shape_of
from trainshed.training.settings import TrainSettings
from trainshed.training.torch.learner import GradientLearner
from trainshed.training.torch.trainer import Gradients
from trainshed.training.torch.vectors import constant

log = logging.getLogger(__name__)


class _Layer:
    """A linear layer's passes over buffers that are allocated once."""

    def __init__(self, layer: nn.Linear, rows: int, has_relu: bool) -> None:
        self.weight, self.bias, self.has_relu = layer.weight.detach(), layer.bias.detach(), has_relu
        self.output, self.output_gradients = torch.empty(2, rows, layer.out_features).unbind()
        self.gradients = [torch.empty_like(self.weight), torch.empty_like(self.bias)]
        self._transposed, self._gradients_transposed = self.weight.t(), self.output_gradients.t()
        self._arrays = self.output_gradients.numpy(), self.output.numpy(), self.gradients[1].numpy()

    def forward(self, inputs: Tensor) -> Tensor:
        self._inputs = inputs
        torch.addmm(self.bias, inputs, self._transposed, out=self.output)
        return self.output.relu_() if self.has_relu else self.output

    def backward(self, input_gradients: Tensor | None) -> None:
        if self.has_relu:
            through_relu(*self._arrays)
        else:
            torch.sum(self.output_gradients, 0, out=self.gradients[1])
        torch.mm(self._gradients_transposed, self._inputs, out=self.gradients[0])
        if input_gradients is not None:
            torch.mm(self.output_gradients, self.weight, out=input_gradients)


class _Workspace:
    def __init__(self, network: Dlrm, rows: int, fields: int, width: int) -> None:
        def layers(modules: list[nn.Module], has_relu: bool = True) -> list[_Layer]:
            return [_Layer(module, rows, has_relu) for module in modules if isinstance(module, nn.Linear)]

        self.bottom = layers(list(network.bottom))
        self.top = layers(list(network.top)) + layers([network.output], has_relu=False)
        self.interactions, self.interaction_gradients = torch.empty(2, rows, self.top[0].weight.shape[1])
        self.vectors = torch.empty(rows, fields + 1, width).numpy()
        self.field_gradients = torch.empty(rows, fields, width)
        self.gradients = [gradient for layer in self.bottom + self.top for gradient in layer.gradients]


def _forward(layers: list[_Layer], values: Tensor) -> Tensor:
    for layer in layers:
        values = layer.forward(values)
    return values


def _backward(layers: list[_Layer], input_gradients: Tensor | None) -> None:
    for index in reversed(range(len(layers))):
        layers[index].backward(layers[index - 1].output_gradients if index else input_gradients)


class DlrmLearner(GradientLearner):
    network: Dlrm

    def __init__(self, data: Prepared, settings: TrainSettings, model: DlrmSettings) -> None:
        super().__init__(data, settings, model, Dlrm, model.network_arguments())
        fields, has_lists = len(self.encoder.features.fields), self.encoder.features.bag_fields
        if fields > MOST_DEFAULT_FIELDS:
            log.info("dlrm has a weight for each pair of the %d fields; model.family: dcn is much quicker here", fields)
        kernel = self.target.objective.kernel
        is_fp32 = self.device.type == "cpu" and self.precision == torch.float32
        is_plain = model.cost == "mean" and not (model.cost_scaling or model.dropout or settings.compile)
        self.is_written_out = is_fp32 and is_plain and not has_lists and kernel is not None
        self._loss_kernel = kernel or 0, shape_of(self.target.objective)
        self._width = constant(model.embedding_dim)
        network = self.network
        self._workspace = lru_cache(2)(lambda rows: _Workspace(network, rows, fields, model.embedding_dim))

    def gradients(self, batch: TensorRows, seed: int, factor: float = 1, looked_up: Tensor | None = None) -> Gradients:
        if not self.is_written_out or looked_up is not None:
            return super().gradients(batch, seed, factor, looked_up)
        space = self._workspace(len(batch))
        dense = _forward(space.bottom, self.network.bottom_input(batch.numbers, batch.bins))
        interact(
            dense.numpy(), self.table.numpy(), batch.ids.numpy(), space.vectors, space.interactions.numpy(), self._width
        )
        logits = _forward(space.top, space.interactions)
        arrays = (tensor.numpy() for tensor in (logits, batch.labels, batch.weights, space.top[-1].output_gradients))
        loss = mean_loss_and_gradients(*self._loss_kernel, *arrays)
        _backward(space.top, space.interaction_gradients)
        output_gradients = space.bottom[-1].output_gradients.numpy(), space.field_gradients.numpy()
        interact_backwards(space.interaction_gradients.numpy(), space.vectors, *output_gradients, self._width)
        _backward(space.bottom, None)
        gradients = [space.field_gradients.flatten(0, 1), *space.gradients]
        if factor != 1:  # also a copy, which the next piece of the update leaves alone
            gradients = list(torch._foreach_mul(gradients, factor))
        return Gradients(loss, batch.all_ids(), gradients[0], gradients[1:])


make_learner = DlrmLearner
