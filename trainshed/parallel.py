"""Work spread over the cores, for functions that release the GIL."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")

_limit = 16  # threads


def cores() -> int:
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(available or 1, _limit)


@contextmanager
def limited_to(threads: int | None) -> Iterator[None]:
    """For our own pools, and for torch's where it is loaded."""
    global _limit
    before, torch = _limit, sys.modules.get("torch")
    torchs = torch.get_num_threads() if torch else 1
    _limit = min(threads or before, before)
    try:
        if torch and threads:
            torch.set_num_threads(min(threads, torchs))
        yield
    finally:
        _limit = before
        if torch and threads:
            torch.set_num_threads(torchs)


def ordered_map(function: Callable[[Item], Value], items: Iterable[Item]) -> Iterator[Value]:
    """Like `Executor.map`, but only a few items ahead of the consumer, so that memory stays bounded."""
    reuse_freed_memory()
    pending: deque[Future[Value]] = deque()
    pool = ThreadPoolExecutor(cores())
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > cores():
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@cache
def reuse_freed_memory() -> None:
    """Once it has freed a block this large, glibc keeps smaller ones, and stops faulting their pages in anew."""
    bytes(31 << 20)
