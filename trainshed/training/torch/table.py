"""The embedding table: whole on each worker, or cut by columns over all of them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainshed.training.checkpoints import PART_MARK
from trainshed.training.learner import State
from trainshed.training.torch.sparse import SparseOptimizer

ROWS_AT_ONCE = 1 << 16


class TablePlan(NamedTuple):
    rows: int = 0
    width: int = 1
    draw: Callable[[Tensor], Tensor] = torch.zero_  # fills some rows with their starting values


def rows_in(state: State) -> int:
    return len(state["table"] if "table" in state else state[f"table{PART_MARK}0"])


class Table:
    is_sharded = False

    def __init__(self, plan: TablePlan, device: torch.device, optimizer: str, columns: range | None = None) -> None:
        self.width = plan.width
        self._columns = range(plan.width) if columns is None else columns
        self.values = torch.empty(plan.rows, len(self._columns), device=device)
        for rows in self.values.split(ROWS_AT_ONCE):  # drawn on the CPU: a seed gives the same start anywhere
            rows.copy_(plan.draw(torch.empty(len(rows), plan.width))[:, self._columns.start : self._columns.stop])
        self.optimizer = SparseOptimizer(self.values, optimizer)

    def look_up(self, ids: Tensor) -> Tensor:
        return self.values.index_select(0, ids)

    def whole(self) -> Tensor:
        return self.values

    def exchange(self, ids: Tensor, gradients: Tensor) -> tuple[Tensor, Tensor]:
        """From this worker's gradients to all that concern its values."""
        return ids, gradients

    def step(self, ids: Tensor, gradients: Tensor, rate: float, updates: int) -> None:
        self.optimizer.step(ids, gradients, rate, updates)

    def tensors(self) -> dict[str, Tensor]:
        return {"table": self.values, "table.squares": self.optimizer.squares}

    def restore(self, state: State, rows: slice | NDArray[np.int64]) -> None:
        """Into those rows, from a state of any number of workers. Only the columns that are ours are read."""
        local = {"table": self.values, "table.squares": self.optimizer.squares}
        for key, array in state.items():
            name, _, first = key.partition(PART_MARK)
            if name not in local:
                continue
            target = local[name]
            if array.ndim > 1:
                theirs, ours = int(first or 0), self._columns.start
                start = max(theirs, ours)
                stop = max(min(theirs + array.shape[-1], self._columns.stop), start)
                array, target = array[..., start - theirs : stop - theirs], target[..., start - ours : stop - ours]
            if isinstance(rows, slice):  # with no second copy on the device
                target[rows].copy_(torch.from_numpy(array))
            else:
                target[rows] = torch.from_numpy(array).to(target.device)
