"""Shuffled batches from rows that need not fit in memory."""

import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from trainshed.runtime.encoding.rows import Rows

Positions = NDArray[np.int64]

_WINDOW_BYTES = 128 << 20
_RUN_ROWS = 256


class Shuffler[Window]:
    """Each epoch deals short runs of rows into windows, and shuffles one window at a time.

    A window draws on the whole table, yet is read from disk in runs. `stage` readies it, from its rows' positions.
    """

    def __init__(
        self, rows: Rows, batch_size: int, stage: Callable[[Positions], Window], ends: list[int], is_ahead: bool = False
    ) -> None:
        """Rows move only within the stretches that `ends` marks off. With none, they keep their order.

        With `is_ahead`, a thread readies the next window meanwhile, for a device that leaves the cores idle.
        """
        self._pool = ThreadPoolExecutor(1) if is_ahead else None
        self._coming: dict[tuple[int, int, int], Future[Window]] = {}
        self._stretches = list(pairwise([0, *ends]))
        self._rows = rows
        self._batch_size = batch_size
        self._stage = stage
        self.steps_per_epoch = math.ceil(len(rows) / batch_size)
        row_bytes = sum(array.nbytes for array in rows.arrays().values()) / len(rows)
        self._steps_per_window = max(int(_WINDOW_BYTES / row_bytes / batch_size), 1)
        self._current: tuple[tuple[int, int, int], Window] | None = None

    def locate(self, seed: int, epoch: int, position: int) -> tuple[Window, slice]:
        """The window that holds a batch, and the batch's rows in it."""
        window, step = divmod(position, self._steps_per_window)
        if self._current is None or self._current[0] != (seed, epoch, window):
            self._current = None  # frees the last window first
            coming, self._coming = self._coming.get(key := (seed, epoch, window)), {}
            self._current = key, coming.result() if coming else self._staged(*key)
            if self._pool:
                is_last = (window + 1) * self._steps_per_window >= self.steps_per_epoch
                following = (seed, epoch + 1, 0) if is_last else (seed, epoch, window + 1)
                self._coming[following] = self._pool.submit(self._staged, *following)
        start = step * self._batch_size
        return self._current[1], slice(
            start, start + min(self._batch_size, len(self._rows) - position * self._batch_size)
        )

    def _staged(self, seed: int, epoch: int, window: int) -> Window:
        return self._stage(self._draw(seed, epoch, window))

    def _draw(self, seed: int, epoch: int, window: int) -> Positions:
        size = self._steps_per_window * self._batch_size
        first, last = window * size, min((window + 1) * size, len(self._rows))
        chosen = []
        for start, end in self._stretches:
            if start < last and first < end:
                low, high = max(first, start) - start, min(last, end) - start
                # The short last run keeps its place, so that every place maps to one row.
                whole_runs = (end - start) // _RUN_ROWS
                runs = np.append(np.random.default_rng([seed, epoch, start]).permutation(whole_runs), whole_runs)
                starts = start + runs[low // _RUN_ROWS : high // _RUN_ROWS + 1] * _RUN_ROWS
                rows = (starts[:, None] + np.arange(_RUN_ROWS)).ravel()[low % _RUN_ROWS :][: high - low]
                np.random.default_rng([seed, epoch, start, window + 1]).shuffle(rows)
                chosen.append(rows)
        return np.concatenate(chosen) if chosen else np.arange(first, last)
