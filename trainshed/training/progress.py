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

    def __init__(self, share_done: float) -> None:
        self._first_share = share_done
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
        self._task = self._bar.add_task("", total=1)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def advance(self, examples: int, epoch: float, share_done: float) -> None:
        self._examples += examples
        now = time.perf_counter()
        if now - self._drawn >= _SECONDS_PER_FRAME:
            self._drawn = now
            line = self._line(now - self._started, epoch, share_done)
            self._bar.update(self._task, completed=share_done, description=line, refresh=True)
            if now - self._logged >= _SECONDS_PER_LINE:
                self._logged = now
                log.info(line)

    def rate(self) -> float:
        """Examples a second since the last call."""
        now = time.perf_counter()
        rate = (self._examples - self._rate_examples) / (now - self._rate_started)
        self._rate_examples, self._rate_started = self._examples, now
        return rate

    def _line(self, elapsed: float, epoch: float, share: float) -> str:
        left = timedelta(seconds=round(min(elapsed / (share - self._first_share) * max(1 - share, 0), 1e13)))
        return f"Epoch {epoch:.2f} ({share:.0%}), {self._examples / elapsed:,.0f} examples/s, at most {left} left"
