"""What tells one column from another: its values, what they say of the label, and how they go with other columns."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from trainshed.kinds.table.breakages.fit import sigmas
from trainshed.kinds.table.breakages.raw_rows import RawRows
from trainshed.runtime.columns.notation import Floats

_BINS, _COMMON_IDS = 16, 50
_OTHER = _COMMON_IDS + 1  # the group of gaps among numbers, and of ids that are new
_NEIGHBOURS = 10


class Habit:
    """The values that a column used to have, in a few groups, and the mean outcome in each."""

    def __init__(self, past: RawRows, column: str, is_numeric: bool, outcomes: Floats) -> None:
        self._is_numeric = is_numeric
        if is_numeric:
            values = np.sort((values := past.numbers(column))[~np.isnan(values)])
            self._edges = np.unique(values[np.linspace(0, len(values) - 1, min(_BINS + 1, len(values))).astype(int)])
        else:
            keys, counts = np.unique(past.keys(column), return_counts=True)
            ranks = np.argsort(np.argsort(-counts, kind="stable")).clip(max=_COMMON_IDS)
            self._keys, self._ranks = keys[counts > 1], ranks[counts > 1]
        groups = self._groups(past, column)
        counts = np.bincount(groups, minlength=_OTHER + 1)
        self._shares = counts / len(groups)
        self._effects = np.bincount(groups, outcomes, len(counts)) / (counts + 20)
        self.strength = float(self._effects[groups] @ outcomes / len(groups))

    def _groups(self, rows: RawRows, column: str) -> NDArray[np.int64]:
        if self._is_numeric:  # each edge is a group too, since a column may have few values
            values = rows.numbers(column)
            places = np.searchsorted(self._edges, values) + np.searchsorted(self._edges, values, "right")
            return np.where(np.isnan(values), _OTHER, places)
        places = np.searchsorted(self._keys, keys := rows.keys(column))
        is_known = np.append(self._keys, np.uint64(1))[places] == keys
        return np.where(is_known, np.append(self._ranks, 0)[places], _OTHER)

    def likeness(self, rows: RawRows, column: str, outcomes: Floats) -> tuple[float, float]:
        """Of any column to this one: the share of its cells that fit, and how much of the outcome it explains so."""
        groups = self._groups(rows, column)
        shares = np.bincount(groups, minlength=len(self._shares)) / len(groups)
        return float(np.minimum(shares, self._shares).sum()), float(self._effects[groups] @ outcomes / len(groups))


class Ties:
    """How numeric columns went together. A season moves them in step, and a swap does not."""

    def __init__(self, past: RawRows, now: RawRows, columns: list[str]) -> None:
        self._past, self._now, self._columns = past, now, columns

    @cached_property
    def _matrices(self) -> tuple[Floats, Floats, Floats, Floats]:
        """The rows before, standardised; the rows now, as they are; and each column's mean and scale."""
        past, now = (np.column_stack(list(map(rows.numbers, self._columns))) for rows in (self._past, self._now))
        counts = np.count_nonzero(~np.isnan(past), axis=0).clip(1)
        means = np.nansum(past, axis=0) / counts
        scales = np.sqrt(np.nansum((past - means) ** 2, axis=0) / counts) + 1e-12
        return _standardised(past, means, scales), now, means, scales

    def restored_by(self, one: str, other: str) -> float:
        """Swapping the two, in standard errors. It is negative where that makes the rows less like those before."""
        if not {one, other} <= set(self._columns):
            return 0.0
        (past, now, means, scales), pair = self._matrices, [self._columns.index(one), self._columns.index(other)]
        closest = np.argsort(-np.abs(past[:, pair].T @ past).max(axis=0))[:_NEIGHBOURS]
        chosen = list(dict.fromkeys([*pair, *closest.tolist()]))
        precision = np.linalg.inv(np.cov(past[:, chosen].T) + 0.01 * np.eye(len(chosen)))

        def oddness(order: list[int]) -> Floats:
            rows = _standardised(now[:, order], means[chosen], scales[chosen])
            return np.asarray(np.log1p(np.sum(rows @ precision * rows, axis=1)))

        return sigmas(oddness(chosen) - oddness([*pair[::-1], *chosen[2:]]))


def _standardised(values: Floats, means: Floats, scales: Floats) -> Floats:
    return np.asarray(np.nan_to_num((values - means) / scales).clip(-10, 10))
