"""The network of Naumov et al. (2019): the top sees the dot product of each pair of vectors."""

from typing import Any

import torch
from torch import Tensor

from trainshed.runtime.encoding.features import Features
from trainshed.runtime.torch.layers import ClickNetwork


class Dlrm(ClickNetwork):
    pairs: Tensor

    def __init__(self, features: Features, embedding_dim: int, **layers: Any) -> None:
        vectors = len(features.fields) + 1
        super().__init__(features, embedding_dim + vectors * (vectors - 1) // 2, embedding_dim, **layers)
        first, second = torch.tril_indices(vectors, vectors, -1)
        self.register_buffer("pairs", first * vectors + second, persistent=False)

    def interact(self, dense: Tensor, fields: Tensor) -> Tensor:
        vectors = torch.cat([dense[:, None], fields], dim=1)
        products = torch.bmm(vectors, vectors.transpose(1, 2)).flatten(1).index_select(1, self.pairs)
        return torch.cat([dense, products], dim=1)
