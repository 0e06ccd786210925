"""The network of Naumov et al. (2019), with numbers encoded piecewise-linearly."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from trainshed.data.encoder import QUANTILES, Features
from trainshed.training.tensors import TensorRows


def mlp(widths: list[int], dropout: float = 0.0) -> nn.Sequential:
    layers = [
        nn.Sequential(nn.Linear(inputs, outputs), nn.ReLU(inplace=True), nn.Dropout(dropout))
        for inputs, outputs in pairwise(widths)
    ]
    return nn.Sequential(*layers)


class NumberEncoding(nn.Module):
    """Each number as itself, as how far it has got through each quantile, and as whether it is missing."""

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

    def forward(self, rows: TensorRows) -> Tensor:
        pieces = (rows.numbers[:, :, None] - self.starts).mul_(self.slopes).clamp_(0, 1).sub_(0.5)
        return torch.cat([rows.numbers, pieces.flatten(1), (rows.bins == 0).float()], dim=1)


class Dlrm(nn.Module):
    pairs: Tensor

    def __init__(
        self, features: Features, embedding_dim: int, bottom: list[int], top: list[int], dropout: float
    ) -> None:
        super().__init__()
        self.numbers = NumberEncoding(features)
        self.bottom = mlp([max(self.numbers.width, 1), *bottom, embedding_dim])
        vectors = len(features.fields) + 1
        first, second = torch.tril_indices(vectors, vectors, -1)
        self.register_buffer("pairs", first * vectors + second, persistent=False)
        widths = [embedding_dim + len(self.pairs), *top]
        self.top = mlp(widths, dropout)
        self.output = nn.Linear(widths[-1], features.target.outputs)
        with torch.no_grad():
            self.output.bias.copy_(torch.from_numpy(features.target.constant_margins()))
            # A column that was never missing in training then reads a gap as its mean, and nothing more.
            next(self.bottom.parameters())[:, self.numbers.width - len(features.numeric) : self.numbers.width] = 0

    def forward(self, rows: TensorRows, fields: Tensor) -> Tensor:
        dense = self.bottom(self.numbers(rows) if self.numbers.width else fields.new_ones(len(rows), 1))
        vectors = torch.cat([dense[:, None], fields], dim=1)
        products = torch.bmm(vectors, vectors.transpose(1, 2)).flatten(1).index_select(1, self.pairs)
        margins: Tensor = self.output(self.top(torch.cat([dense, products], dim=1)))
        return margins
