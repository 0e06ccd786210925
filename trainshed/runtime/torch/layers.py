"""What the click networks share: numbers to one vector at the bottom, and an MLP on top."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from trainshed.runtime.encoding.features import QUANTILES, Features


class Mlp(nn.ModuleList):
    def __init__(self, widths: list[int], dropout: float = 0.0) -> None:
        super().__init__(nn.Linear(inputs, outputs) for inputs, outputs in pairwise(widths))
        self.dropout = dropout

    def forward(self, values: Tensor) -> Tensor:
        for layer in self:
            values = functional.linear(values, layer.weight, layer.bias).relu_()  # type: ignore[arg-type]
            if self.dropout and self.training:
                values = functional.dropout(values, self.dropout)
        return values


class PiecewiseNumbers(nn.Module):
    """Each number as itself, as how far it has got through each quantile, and as whether it is missing.

    After Gorishniy et al. (2022), "On embeddings for numerical features in tabular deep learning".
    """

    starts: Tensor
    slopes: Tensor

    def __init__(self, features: Features) -> None:
        super().__init__()
        starts, slopes = np.zeros((2, len(features.numeric), QUANTILES), np.float32)
        for index, feature in enumerate(features.numeric):
            edges = np.unique(feature.scaled(np.array(feature.edges)).astype(np.float32))
            starts[index, : len(edges) - 1] = edges[:-1]
            slopes[index, : len(edges) - 1] = 1 / np.diff(edges).clip(1e-12)
        self.register_buffer("starts", torch.from_numpy(starts), persistent=False)
        self.register_buffer("slopes", torch.from_numpy(slopes), persistent=False)
        self.width = len(features.numeric) * (QUANTILES + 2)

    def forward(self, numbers: Tensor, bins: Tensor) -> Tensor:
        pieces = (numbers[:, :, None] - self.starts).mul_(self.slopes).clamp_(0, 1).sub_(0.5)
        return torch.cat([numbers, pieces.flatten(1), (bins == 0).float()], dim=1)


class ClickNetwork(nn.Module):
    """A subclass says how the numbers' vector and the fields' vectors interact."""

    def __init__(
        self,
        features: Features,
        interactions: int,
        embedding_dim: int,
        bottom: list[int],
        top: list[int],
        number_encoding: str,
        dropout: float,
    ) -> None:
        super().__init__()
        self.columns = len(features.numeric)
        self.pieces = PiecewiseNumbers(features) if number_encoding == "piecewise" and self.columns else None
        self.bottom = Mlp([self.pieces.width if self.pieces else max(self.columns, 1), *bottom, embedding_dim])
        self.top = Mlp([interactions, *top], dropout)
        self.output = nn.Linear([interactions, *top][-1], features.target.outputs)
        with torch.no_grad():
            self.output.bias.copy_(torch.from_numpy(features.target.objective.constant_logits(features.target)))
            if self.pieces:  # a column that was never missing in training then reads a gap as its mean, and no more
                next(self.bottom.parameters())[:, -self.columns :] = 0

    def interact(self, dense: Tensor, fields: Tensor) -> Tensor:
        raise NotImplementedError

    def bottom_input(self, numbers: Tensor, bins: Tensor) -> Tensor:
        if self.pieces:
            return self.pieces.forward(numbers, bins)
        return numbers if self.columns else numbers.new_ones(numbers.shape[0], 1)

    def forward(self, numbers: Tensor, bins: Tensor, fields: Tensor) -> Tensor:
        """[rows, columns] twice and [rows, fields, width] to [rows, outputs]."""
        dense = self.bottom(self.bottom_input(numbers, bins))
        logits: Tensor = self.output(self.top(self.interact(dense, fields)))
        return logits
