"""Rows under suspicion, with all that a check may ask about them. What is dear is worked out only on demand."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trainshed.data.prepare.profile import Change, Profile
from trainshed.kinds.table.breakages.fit import Fit
from trainshed.kinds.table.breakages.history import History
from trainshed.kinds.table.breakages.raw_rows import RawRows, Repair
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.errors import InputError

_LEAST_DRIFT = 0.1
_CODES = 20


@dataclass
class Case:
    fit: Fit
    changes: dict[str, Change]
    usual_skill: float  # on rows that the champion had not learnt
    encoder: Encoder
    profile: Profile
    unchecked: set[str]  # columns that may differ without being broken
    fit_of: Callable[[Rows], Fit]
    read_rows: Callable[[], RawRows]
    read_history: Callable[[], History]

    @cached_property
    def rows(self) -> RawRows:
        return self.read_rows()

    @cached_property
    def history(self) -> History:
        return self.read_history()

    @cached_property
    def numeric(self) -> dict[str, None]:
        """The columns that hold one number, in order."""
        features = self.encoder.features
        return dict.fromkeys(
            name for name in features.roles["numeric"] if name not in {*features.vectors, *self.unchecked}
        )

    @cached_property
    def drifted(self) -> list[str]:
        """The columns that have moved further than chance would take them, the furthest first."""
        least = _LEAST_DRIFT + 3 * _CODES / len(self.fit)
        moved = [name for name, change in self.changes.items() if change.drift > least and name not in self.unchecked]
        return sorted(moved, key=lambda name: -self.changes[name].drift)

    def scored(self, rows: RawRows, repair: Repair = lambda cells: cells.table) -> Fit:
        """A row that cannot be read has NaN for its label."""
        blocks = []
        for cells in rows.cells(repair):
            blocks.append(encoded := self.encoder.encode(cells))
            encoded.labels = np.where(cells.bad, np.nan, self.encoder.features.target.read(cells))
        return self.fit_of(Rows.joined(blocks))

    @cached_property
    def as_written(self) -> Fit:
        return self.scored(self.rows)

    def tried(self, repair: Repair) -> tuple[Fit, Fit] | None:
        """The same rows before and after it, unless it leaves most of them unreadable."""
        try:
            before, after = self.as_written, self.scored(self.rows, repair)
        except InputError:
            return None
        is_read = ~np.isnan(before.labels + after.labels)
        return (before[is_read], after[is_read]) if is_read.mean() > 0.5 else None
