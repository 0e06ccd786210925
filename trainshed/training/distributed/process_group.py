"""The workers that train one model together. Each calls the same methods in the same order."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray


def share_of(count: int, index: int, shares: int) -> slice:
    """The first ones take the remainder."""
    return slice(-(-count * index // shares), -(-count * (index + 1) // shares))


class ProcessGroup:
    """A worker that is alone, and needs no torch."""

    rank = local_rank = 0
    size = local_size = 1

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def share(self, count: int) -> slice:
        return share_of(count, self.rank, self.size)

    def array_of(self, rank: int, array: NDArray[Any]) -> NDArray[Any]:
        """That worker's array. The others give one of its shape, which is overwritten."""
        return array

    def joined(self, array: NDArray[Any]) -> NDArray[Any]:
        """Every worker's rows, in the workers' order."""
        return array

    def values[Value](self, value: Value) -> list[Value]:
        """Every worker's, as JSON gives them back. Nothing from the network is unpickled."""
        if self.size == 1:
            return [value]
        text = self.joined(np.frombuffer(bytearray(json.dumps(value) + "\n", "ascii"), np.uint8))
        return list(map(json.loads, text.tobytes().splitlines()))

    def agreed[Value](self, value: Value) -> Value:
        """The leader's, once all have got here."""
        return self.values(value)[0]

    def total(self, number: float) -> float:
        return sum(self.values(number))


_current = ProcessGroup()


def current_process_group() -> ProcessGroup:
    return _current


@contextmanager
def working_in(process_group: ProcessGroup) -> Iterator[None]:
    global _current
    before, _current = _current, process_group
    try:
        yield
    finally:
        _current = before
