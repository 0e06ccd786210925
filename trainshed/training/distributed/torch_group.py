"""A crew on torch.distributed: NCCL between GPUs, and Gloo for all that is on the host."""

import os
import sys
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, distributed

from trainshed.training.distributed.launch import end_with_the_launch
from trainshed.training.distributed.process_group import ProcessGroup, working_in
from trainshed.training.torch.devices import choose_device


def lengths_of_all(rows: Tensor) -> list[int]:
    lengths = torch.zeros(distributed.get_world_size(), dtype=torch.int64)
    lengths[distributed.get_rank()] = len(rows)
    distributed.all_reduce(lengths)
    return lengths.tolist()


def padded_to(rows: Tensor, length: int) -> Tensor:
    return torch.cat([rows, rows.new_zeros(length - len(rows), *rows.shape[1:])])


def unpadded(rows: Tensor, lengths: list[int]) -> Tensor:
    blocks = rows.unflatten(0, (len(lengths), max(lengths)))
    return torch.cat([block[:length] for block, length in zip(blocks, lengths, strict=True)])


def gathered(rows: Tensor, lengths: list[int]) -> Tensor:
    """Every worker's rows, each filled up to the longest."""
    blocks = rows.new_empty(len(lengths), max(lengths), *rows.shape[1:])
    distributed.all_gather(list(blocks), padded_to(rows, max(lengths)))
    return blocks.flatten(0, 1)


class TorchProcessGroup(ProcessGroup):
    def __init__(self) -> None:
        self.rank, self.size, self.local_rank, self.local_size = (
            int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
        )

    def array_of(self, rank: int, array: NDArray[Any]) -> NDArray[Any]:
        distributed.broadcast(torch.from_numpy(in_order := np.ascontiguousarray(array)), rank)
        return in_order

    def joined(self, array: NDArray[Any]) -> NDArray[Any]:
        lengths = lengths_of_all(rows := torch.from_numpy(np.ascontiguousarray(array)))
        return unpadded(gathered(rows, lengths), lengths).numpy()


def work_in_process_group(work: Callable[[], object], folder: Path, device_name: str, timeout: timedelta) -> NoReturn:
    """The life of a process that the launcher started. Workers meet through a file: torch's server has no login."""
    end_with_the_launch()
    with working_in(process_group := TorchProcessGroup()):
        if is_cuda := (device := choose_device(device_name)).type == "cuda":
            torch.cuda.set_device(device)
        distributed.init_process_group(
            "cpu:gloo,cuda:nccl" if is_cuda else "gloo",
            timeout=timeout,
            store=distributed.FileStore(str(folder / "store"), process_group.size),  # type: ignore[attr-defined]
            rank=process_group.rank,
            world_size=process_group.size,
        )
        work()
        process_group.agreed("done")  # none hangs up while another still listens
    sys.stdout.flush()
    os._exit(0)  # Gloo's threads can abort an orderly exit
