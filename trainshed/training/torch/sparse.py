"""The embedding table's optimizer. It touches only the rows of a batch, never the whole table."""

from collections.abc import Callable

import numba
import torch
from torch import Tensor

from trainshed.training.torch.sparse_cpu import update_rows, update_rows_by_adam
from trainshed.training.torch.vectors import constant

_EPSILON = 1e-8


class SparseOptimizer:
    """SGD; Adam on the touched rows alone; or AdaGrad with one accumulator a row, as TorchRec's row-wise one has."""

    def __init__(self, table: Tensor, optimizer: str = "adagrad") -> None:
        self._is_adaptive, self._is_adam = optimizer != "sgd", optimizer == "adam"
        self.table = table
        # The two share one pool of threads, whose size numba sets as it starts. torch's choice stands.
        threads = torch.get_num_threads()
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        torch.set_num_threads(threads)
        self.squares = table.new_zeros(
            (len(table), 2, table.shape[1]) if self._is_adam else len(table)
        )  # or both moments
        self._owners = torch.full([len(table)], -1, dtype=torch.int32, device=table.device)

    def step(self, ids: Tensor, gradients: Tensor, rate: float, updates: int = 1) -> None:
        if not len(ids):
            return None
        if self.table.device.type != "cpu":
            return self.step_with_torch(ids, gradients, rate, updates)
        arrays = (tensor.numpy() for tensor in (self.table, self.squares, self._owners, ids, gradients.contiguous()))
        if self._is_adam:
            return update_rows_by_adam(*arrays, rate / (1 - 0.9**updates), 1 - 0.999**updates, _EPSILON)  # type: ignore[call-arg,arg-type]
        shares = 1 << min(torch.get_num_threads(), 8).bit_length() - 1
        return update_rows(*arrays, rate, _EPSILON * self._is_adaptive, shares, constant(self.table.shape[1]))  # type: ignore[call-arg,arg-type]

    def _step_adam(self, ids: Tensor, gradients: Tensor, rate: float, updates: int) -> None:
        rows, places = torch.unique(ids.long(), return_inverse=True)
        summed = gradients.new_zeros(len(rows), gradients.shape[1]).index_add_(0, places, gradients)
        moments = self.squares.index_select(0, rows)
        first, second = moments[:, 0].lerp_(summed, 0.1), moments[:, 1].lerp_(summed.square_(), 0.001)
        self.squares.index_copy_(0, rows, moments)
        roots = (second / (1 - 0.999**updates)).sqrt_().add_(_EPSILON)
        self.table.index_add_(0, rows, first / roots, alpha=-rate / (1 - 0.9**updates))

    def step_with_torch(
        self,
        ids: Tensor,
        gradients: Tensor,
        rate: float,
        updates: int = 1,
        row_means: Callable[[Tensor], Tensor] = lambda rows: rows.mean(dim=1),
    ) -> None:
        if self._is_adam:
            self._step_adam(ids, gradients, rate, updates)
            return
        if not self._is_adaptive:
            self.table.index_add_(0, ids, gradients, alpha=-rate)
            return
        # Repeats of an id add up at one of its places and leave zeros at the others. Unlike `unique`,
        # that keeps every shape known in advance, so a GPU is never waited for.
        ids = ids.long()
        places = torch.arange(len(ids), dtype=torch.int32, device=ids.device)
        owners = self._owners.index_copy_(0, ids, places).index_select(0, ids)
        summed = torch.zeros_like(gradients).index_add_(0, owners, gradients)
        self.squares.index_add_(0, ids, row_means(summed.square()))
        steps = -rate / (self.squares.index_select(0, ids).sqrt_() + _EPSILON)
        self.table.index_add_(0, ids, summed.mul_(steps[:, None]))
