"""The stacked network of Wang et al. (2021), as MLPerf's DLRM-DCNv2 has it."""

from typing import Any

import torch
from torch import Tensor, nn

from trainshed.runtime.encoding.features import Features
from trainshed.runtime.torch.layers import ClickNetwork


class Dcn(ClickNetwork):
    def __init__(
        self, features: Features, embedding_dim: int, cross_layers: int, cross_rank: int | str, **layers: Any
    ) -> None:
        width = embedding_dim * (len(features.fields) + 1)
        super().__init__(features, width, embedding_dim, **layers)

        def cross() -> nn.Module:
            if isinstance(cross_rank, int):
                return nn.Sequential(nn.Linear(width, cross_rank, bias=False), nn.Linear(cross_rank, width))
            return nn.Linear(width, width)

        self.crosses = nn.ModuleList(cross() for _ in range(cross_layers))

    def interact(self, dense: Tensor, fields: Tensor) -> Tensor:
        crossed = first = torch.cat([dense, fields.flatten(1)], dim=1)
        for cross in self.crosses:
            crossed = torch.addcmul(crossed, first, cross(crossed))
        return crossed
