"""Shuffled batches in which each user's events come in short runs, so that a tower runs once for several."""

import math

import numpy as np
from numpy.typing import NDArray

from trainshed.runtime.columns.bags import places_of_runs
from trainshed.runtime.encoding.events import Events, Numbers


class Runs:
    def __init__(self, events: Events, batch_size: int, length: int) -> None:
        self.events = events
        self._batch_size, self._length = batch_size, length
        self.steps_per_epoch = math.ceil(len(events.items) / batch_size)
        self._dealt_for: tuple[int, int] | None = None

    def _deal(self, seed: int, epoch: int) -> None:
        random, starts = np.random.default_rng([seed, epoch]), self.events.starts
        within = np.argsort(self.events.users + random.random(len(self.events.items)))
        sizes = np.diff(starts)
        counts = -(-sizes // self._length)
        owners = np.repeat(np.arange(len(sizes), dtype=np.int32), counts)
        ranks = places_of_runs(np.zeros_like(counts), counts)
        bounds = [starts[owners] + sizes[owners] * (ranks + step) // counts[owners] for step in (0, 1)]
        order = random.permutation(len(owners))
        lengths = (bounds[1] - bounds[0])[order]
        self._places = within[places_of_runs(bounds[0][order], lengths)].astype(np.int32)
        self._ends, self._owners, self._dealt_for = np.cumsum(lengths), owners[order], (seed, epoch)

    def batch(self, seed: int, epoch: int, position: int) -> tuple[Numbers, NDArray[np.int64], Numbers]:
        """Each run's user; and for each event, its run and its place among the events."""
        if self._dealt_for != (seed, epoch):
            self._deal(seed, epoch)
        places = self._places[position * self._batch_size :][: self._batch_size]
        runs = np.searchsorted(self._ends, position * self._batch_size + np.arange(len(places)), "right")
        return self._owners[runs[0] : runs[-1] + 1], runs - runs[0], places
