"""Dense weights on several workers: gradients are added up, and each worker may update only its share."""

from typing import cast

import torch
from torch import Tensor, distributed

from trainshed.training.distributed.process_group import ProcessGroup
from trainshed.training.settings import GradientSettings
from trainshed.training.torch.dense import DenseOptimizer, Moments


class ReplicatedOptimizer(DenseOptimizer):
    """The parameters become views of one flat tensor, which is exchanged in one piece."""

    def __init__(
        self,
        parameters: list[Tensor],
        settings: GradientSettings,
        process_group: ProcessGroup,
        sharding: str,
        has_sharded_rows: bool,
    ) -> None:
        self._sharers = {"none": 1, "local": process_group.local_size, "global": process_group.size}[sharding]
        self._row_copies, self._copies = (
            1 if has_sharded_rows else process_group.size,
            process_group.size // self._sharers,
        )
        self._among_sharers: distributed.ProcessGroup | None = None  # all workers
        self._among_copies: distributed.ProcessGroup | None = None
        if self._sharers > 1 and self._copies > 1:
            ranks = torch.arange(process_group.size).view(self._copies, self._sharers)
            self._among_sharers, self._among_copies = (
                cast(distributed.ProcessGroup, distributed.new_subgroups_by_enumeration(groups.tolist())[0])
                for groups in (ranks, ranks.T)
            )
        self._shapes = [value.shape for value in parameters]
        each = -(-sum(value.numel() for value in parameters) // self._sharers)
        self._own = slice(process_group.rank % self._sharers * each, (process_group.rank % self._sharers + 1) * each)
        self._flat, self._gradient = (parameters[0].new_zeros(each * self._sharers) for _ in range(2))
        for value, view in zip(parameters, self._views(self._flat), strict=True):
            value.data = view.copy_(value.detach())
        self._received = torch.empty_like(self._gradient) if self._sharers > 1 else self._gradient
        self._gradient_views = self._views(self._gradient)
        super().__init__([self._flat[self._own]], settings)

    def _views(self, flat: Tensor) -> list[Tensor]:
        sizes = [shape.numel() for shape in self._shapes]
        return [chunk.view(shape) for chunk, shape in zip(flat[: sum(sizes)].split(sizes), self._shapes, strict=True)]

    def exchange(self, gradients: list[Tensor]) -> list[Tensor]:
        torch._foreach_copy_(self._gradient_views, gradients)
        summed = self._gradient
        if self._sharers > 1:  # a reduce-scatter, which Gloo would do at twice the traffic
            distributed.all_to_all_single(self._received, summed, group=self._among_sharers)
            summed, *others = self._received.view(self._sharers, -1)
            for other in others:
                summed += other
        if self._copies > 1:
            distributed.all_reduce(summed, group=self._among_copies)
        return [summed]

    def norm(self, gradients: list[Tensor]) -> Tensor:
        *rows, dense = (gradient.flatten() @ gradient.flatten() for gradient in gradients)
        distributed.all_reduce(squares := dense / self._copies + sum(rows) / self._row_copies)
        return squares.sqrt()

    def _gather(self, whole: Tensor) -> Tensor:
        """Fill in the others' shares. Gloo's all-gather would go through a copy of it all."""
        for sharer, share in enumerate(whole.view(self._sharers, -1)):
            distributed.broadcast(share, group=self._among_sharers, group_src=sharer)
        return whole

    def step(self, gradients: list[Tensor], rate: float, updates: int = 1) -> None:
        super().step(gradients, rate, updates)
        if self._sharers > 1:
            self._gather(self._flat)

    def replicated(self) -> list[Tensor]:
        return [self._flat, *(values[0] for values in self.state.values() if self._sharers == 1)]

    def moments(self) -> Moments:
        """As one worker would have them, on the host."""

        def by_parameter(local: Tensor) -> list[Tensor]:
            if not local.dim():
                return [local.cpu()] * len(self._shapes)
            return self._views((local if self._sharers == 1 else self._gather(local.repeat(self._sharers))).cpu())

        return {name: by_parameter(local) for name, (local,) in self.state.items()}

    def restore(self, moments: Moments) -> None:
        for name, (local,) in self.state.items():
            saved = (
                torch.cat([value.flatten() for value in moments[name]])[self._own] if local.dim() else moments[name][0]
            )
            local.view(-1)[: saved.numel()] = saved.to(local.device)


def reconcile(tensors: list[Tensor], process_group: ProcessGroup) -> int:
    """Give every worker the leader's copy of each tensor on which any disagree. Returns how many those were."""
    checksums = process_group.values(
        [int(tensor.reshape(-1).view(torch.int32).sum(dtype=torch.int32)) for tensor in tensors]
    )
    differing = [tensor for tensor, *sums in zip(tensors, *checksums, strict=True) if len(set(sums)) > 1]
    follow_leader(differing)
    return len(differing)


def follow_leader(tensors: list[Tensor]) -> None:
    for tensor in tensors:
        distributed.broadcast(in_order := tensor.detach().contiguous(), 0)
        if not tensor.is_contiguous():
            tensor.detach().copy_(in_order)
