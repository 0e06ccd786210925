"""The times of all training rows, for cutting them by age."""

from collections.abc import Mapping
from math import inf

import numpy as np
from numpy.typing import NDArray

from trainshed.data.prepare.conventions import pooled_notation
from trainshed.data.settings import DataSettings
from trainshed.data.source import Source
from trainshed.data.splits.lineage import Lineage, Splitter
from trainshed.runtime.columns.notation import EARLIEST_DATE, Floats
from trainshed.runtime.errors import FileError, InputError

_CHUNK_ROWS = 4_000_000


def order_of_days(sources: list[Source], column: str, champion: Lineage | None) -> bool | None:
    """Whether the day comes first, for a file whose own times do not tell."""
    pooled = pooled_notation((source.manifest.notation for source in sources), [column])[column]
    return champion.splitter.day_first if champion and pooled.day_first is None else pooled.day_first


class Timeline:
    """Counts over all training files' times, and the newest of them, in bounded memory."""

    def __init__(
        self,
        sources: list[Source],
        settings: DataSettings,
        champion: Lineage | None,
        now: float,
        day_first: bool | None,
        repeated: Mapping[str, NDArray[np.bool_]],
    ) -> None:
        assert settings.time is not None
        ready_until = now - settings.label_delay.total_seconds() if settings.label_delay else inf
        champions_newest = champion.splitter.newest if champion else -inf
        self.rows = self.new_rows = self.fresh_rows = 0
        self.oldest = self.oldest_waiting = inf
        self._keep = 2 * settings.split.max_rows + 1
        self._times, self._counts = np.zeros(0), np.zeros(0)
        counted, waiting, waiting_rows = None, [np.zeros(0)], 0
        for source in reversed(sources):  # usually newest first, so that `_note` can pass over the rest
            all_times = source.times(settings.time, day_first)
            all_times = np.where(repeated[source.path], np.nan, all_times) if source.path in repeated else all_times
            counted = source if 0 < np.nanmax(all_times[:100], initial=0) < 1e6 else counted
            known = champion.known_rows(source) if champion else np.broadcast_to(False, len(all_times))
            for start in range(0, len(all_times), _CHUNK_ROWS):
                times = all_times[start : start + _CHUNK_ROWS]
                is_ready = times <= ready_until
                is_fresh = is_ready & (times > champions_newest)
                self.rows += int(np.count_nonzero(is_ready))
                self.fresh_rows += int(np.count_nonzero(is_fresh))
                self.new_rows += int(np.count_nonzero(is_fresh | (is_ready & ~known[start : start + _CHUNK_ROWS])))
                self.oldest = times.min(initial=self.oldest, where=is_ready)
                self.oldest_waiting = times.min(initial=self.oldest_waiting, where=times > ready_until)
                waiting.append(times[is_ready])
                if (waiting_rows := waiting_rows + len(waiting[-1])) >= self._keep:  # each merge sorts all that is kept
                    self._note(np.concatenate(waiting))
                    waiting, waiting_rows = [np.zeros(0)], 0
        self._note(np.concatenate(waiting))
        if not self.rows:
            cause = "every row is younger than data.label_delay" if settings.label_delay else "no row has a time"
            raise InputError(f"data.time: {cause}")
        self.newest = float(self._times[-1])
        if counted and self.newest > EARLIEST_DATE:  # a spreadsheet's day numbers, say
            raise FileError(counted.path, f"column {settings.time!r} holds plain numbers, where other files have dates")
        if self.newest < EARLIEST_DATE and (settings.label_delay or settings.window):
            raise InputError(f"data.time: label_delay and window need dates, and {settings.time!r} holds numbers")

    def _note(self, times: Floats) -> None:
        if len(self._times) == self._keep:
            times = times[times >= self._times[0]]
        values, counts = np.unique(times, return_counts=True)
        merged, index = np.unique(np.concatenate([self._times, values[-self._keep :]]), return_inverse=True)
        totals = np.bincount(index, np.concatenate([self._counts, counts[-self._keep :]]))
        self._times, self._counts = merged[-self._keep :], totals[-self._keep :].astype(np.float64)

    def covers(self, splitter: Splitter) -> bool:
        """Whether earlier cut-offs still leave rows in each split."""
        is_tested = splitter.test_from == inf or self.newest >= splitter.test_from
        return self.oldest < splitter.valid_from and self.newest >= splitter.newest and is_tested

    def start_of_last(self, rows: int, before: float) -> float:
        """The time from which at least so many rows precede `before`. Rows of one time stay together."""
        earlier = self._times < before
        if not rows or not earlier.any():
            return before
        from_newest = np.cumsum(self._counts[earlier][::-1])
        return float(self._times[earlier][::-1][min(int(np.searchsorted(from_newest, rows)), len(from_newest) - 1)])
