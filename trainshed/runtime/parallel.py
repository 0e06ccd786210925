"""Work spread over the cores, for functions that release the GIL."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

_limit = 16  # threads


def cores(most: int | None = None) -> int:
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(available or 1, most or _limit)


@contextmanager
def limited_to(threads: int | None) -> Iterator[None]:
    """For our own pools, and for torch's and numba's where they are loaded."""
    global _limit
    libraries = [sys.modules[name] for name in ("torch", "numba") if threads and name in sys.modules]
    before, counts = _limit, [library.get_num_threads() for library in libraries]
    _limit = min(threads or before, before)
    try:
        for library, count in zip(libraries, counts, strict=True):
            library.set_num_threads(min(_limit, count))
        yield
    finally:
        _limit = before
        for library, count in reversed(list(zip(libraries, counts, strict=True))):
            library.set_num_threads(count)


def ordered_map[Item, Value](function: Callable[[Item], Value], items: Iterable[Item]) -> Iterator[Value]:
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


def when_parent_ends(stop: Callable[[], None]) -> None:
    """For a process whose standard input is a pipe from its parent, which the system closes however that dies."""

    def watch() -> None:
        os.read(0, 1)
        stop()

    threading.Thread(target=watch, daemon=True).start()
