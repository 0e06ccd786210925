"""The embedding table's optimizer. It touches only the rows of a batch, never the whole table."""

import torch
from torch import Tensor

_EPSILON = 1e-8


class RowWiseAdaGrad:
    """AdaGrad with one accumulator a row, as in TorchRec's EXACT_ROWWISE_ADAGRAD."""

    def __init__(self, table: Tensor) -> None:
        self.table = table
        self.squares = table.new_zeros(len(table))
        self._owners = torch.zeros(len(table), dtype=torch.int64, device=table.device)

    def step(self, ids: Tensor, gradients: Tensor, rate: float) -> None:
        # Repeats of an id add up at one of its places and leave zeros at the others. Unlike `unique`,
        # that keeps every shape known in advance, so a GPU is never waited for.
        ids = ids.long()
        places = torch.arange(len(ids), device=ids.device)
        owners = self._owners.index_copy_(0, ids, places).index_select(0, ids)
        summed = torch.zeros_like(gradients).index_add_(0, owners, gradients)
        self.squares.index_add_(0, ids, summed.square().mean(dim=1))
        steps = -rate / (self.squares.index_select(0, ids).sqrt_() + _EPSILON)
        self.table.index_add_(0, ids, summed.mul_(steps[:, None]))
