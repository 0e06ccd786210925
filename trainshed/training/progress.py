"""Progress: a bar in a terminal, and plain log lines everywhere."""

import logging
import sys
import time
from datetime import timedelta
from typing import Self

import rich.console
import rich.progress

log = logging.getLogger(__name__)

_SECONDS_PER_LINE = 15
_SECONDS_PER_FRAME = 0.2


class Progress:
    """The time left is to the last epoch; early stopping may come sooner."""

    def __init__(self, updates: int, last_update: int, steps_per_epoch: int) -> None:
        self._first_update = self._updates = updates
        self._last_update = last_update
        self._steps_per_epoch = steps_per_epoch
        self._examples = self._rate_examples = 0
        self._started = self._drawn = self._logged = self._rate_started = time.perf_counter()
        self._bar = rich.progress.Progress(
            rich.progress.BarColumn(bar_width=24),
            "{task.description}",
            console=rich.console.Console(stderr=True),
            auto_refresh=False,
            transient=True,
            disable=not sys.stderr.isatty(),
        )
        self._task = self._bar.add_task("", total=last_update, completed=updates)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def advance(self, examples: int) -> None:
        self._updates += 1
        self._examples += examples
        now = time.perf_counter()
        if now - self._drawn >= _SECONDS_PER_FRAME:
            self._drawn = now
            line = self._line(now - self._started)
            self._bar.update(self._task, completed=self._updates, description=line, refresh=True)
            if now - self._logged >= _SECONDS_PER_LINE:
                self._logged = now
                log.info(line)

    def rate(self) -> float:
        """Examples a second since the last call."""
        now = time.perf_counter()
        rate = (self._examples - self._rate_examples) / (now - self._rate_started)
        self._rate_examples, self._rate_started = self._examples, now
        return rate

    def _line(self, elapsed: float) -> str:
        left = elapsed / (self._updates - self._first_update) * (self._last_update - self._updates)
        return (
            f"Epoch {self._updates / self._steps_per_epoch:.2f} of {self._last_update // self._steps_per_epoch}, "
            f"{self._examples / elapsed:,.0f} examples/s, at most {timedelta(seconds=round(left))} left"
        )
