"""Embedding tables for several workers."""

import torch
from torch import Tensor, distributed

from trainshed.training.checkpoints import PART_MARK
from trainshed.training.distributed.torch_group import gathered, lengths_of_all, padded_to, unpadded
from trainshed.training.torch.table import ROWS_AT_ONCE, Table, TablePlan


class ReplicatedTable(Table):
    """Every worker applies the gradients of all."""

    def exchange(self, ids: Tensor, gradients: Tensor) -> tuple[Tensor, Tensor]:
        if not len(self.values):
            return ids, gradients
        lengths = lengths_of_all(ids)
        return unpadded(gathered(ids, lengths), lengths), unpadded(gathered(gradients, lengths), lengths)


class ShardedTable(Table):
    """Each worker has some columns of every row, so that no popular id burdens one of them.

    torch's distributed tensors turn all ids' vectors, cut by columns, into each worker's whole vectors, and back.
    """

    is_sharded = True

    def __init__(self, plan: TablePlan, device: torch.device, optimizer: str) -> None:
        workers, rank = distributed.get_world_size(), distributed.get_rank()
        each = -(-plan.width // workers)  # as torch cuts
        super().__init__(plan, device, optimizer, range(plan.width)[rank * each : (rank + 1) * each])
        self._mesh = distributed.device_mesh.init_device_mesh(device.type, (workers,))

    def _recut(self, local: Tensor, rows: int, before: int, after: int | None) -> Tensor:
        """From being cut along one axis to being cut along another, or along none."""
        from torch.distributed.tensor import DTensor, Replicate, Shard  # takes a second to load

        shape, stride = torch.Size([rows, self.width]), (self.width, 1)
        spread = DTensor.from_local(local.contiguous(), self._mesh, [Shard(before)], shape=shape, stride=stride)
        return spread.redistribute(placements=[Replicate() if after is None else Shard(after)]).to_local()

    def look_up(self, ids: Tensor) -> Tensor:
        everyones = gathered(ids, lengths_of_all(ids))
        return self._recut(super().look_up(everyones), len(everyones), 1, 0)[: len(ids)].clone()

    def whole(self) -> Tensor:
        """On the host."""
        whole = torch.empty(len(self.values), self.width)
        for target, rows in zip(whole.split(ROWS_AT_ONCE), self.values.split(ROWS_AT_ONCE), strict=True):
            target.copy_(self._recut(rows, len(rows), 1, None))
        return whole

    def exchange(self, ids: Tensor, gradients: Tensor) -> tuple[Tensor, Tensor]:
        everyones = gathered(ids, lengths := lengths_of_all(ids))
        columns = self._recut(padded_to(gradients, max(lengths)), len(everyones), 0, 1)
        return unpadded(everyones, lengths), unpadded(columns, lengths)

    def step(self, ids: Tensor, gradients: Tensor, rate: float, updates: int) -> None:
        self.optimizer.step_with_torch(ids, gradients, rate, updates, self._mean_over_all_columns)

    def _mean_over_all_columns(self, squares: Tensor) -> Tensor:
        distributed.all_reduce(sums := squares.sum(dim=1))
        return sums / self.width

    def tensors(self) -> dict[str, Tensor]:
        return {
            f"{name}{PART_MARK}{self._columns.start}" if value.dim() > 1 else name: value
            for name, value in super().tensors().items()
            if value.numel()
        }
