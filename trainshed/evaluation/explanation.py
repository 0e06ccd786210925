"""What each column does to any table model's answers, found by scoring rows with some of their cells exchanged."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from trainshed.data.prepare.profile import Profile, thinned
from trainshed.runtime.columns.bags import places_of_runs
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.predictor import Asked, TabularPredictor

Positions = NDArray[np.int64]

_REFERENCES = 8
_CELLS_AT_ONCE = 2_000_000
_SCORED_FOR_IMPORTANCE, _FEWEST_ROWS, _MOST_ROWS = 5_000, 16, 500


class ColumnExplainer(TabularPredictor):
    """Figures are in log-odds, or for a regression in the label's unit."""

    def __init__(self, folder: Path, logits: Callable[[Rows], Floats]) -> None:
        super().__init__(folder)
        self._folder, self._logits, features = folder, logits, self.encoder.features
        self._target, places = features.target, {column: at for at, column in enumerate(self.columns)}
        names = [*(feature.column for feature in features.numeric), *features.fields]
        behind = [[places[column] for column in found] for found in features.columns_behind_each(names)]
        # [features, the most columns of a cross], filled up with repeats.
        self._behind = np.array([np.resize(found, max(map(len, behind))) for found in behind])
        moments = [behind.index([places[column]]) for column in features.moments]
        self._unclipped = self.encoder.clipped_places + moments  # the features that those columns go with

    def logits(self, rows: Rows) -> Floats:
        return self._logits(rows)

    def _figures(self, rows: Rows, classes: Positions | None = None) -> tuple[Floats, Positions]:
        """Among several classes, the log-odds of the given ones, or else of the predicted ones."""
        logits, objective = self.logits(rows), self._target.objective
        if self._target.task != "multiclass":
            figures = logits[:, 0] if self._target.classes else objective.points(self._target.scores(logits))
            return figures, np.zeros(len(rows), np.int64)
        classes = logits.argmax(axis=1) if classes is None else classes
        is_own = np.arange(logits.shape[1]) == classes[:, None]
        return logits[is_own] - np.logaddexp.reduce(np.where(is_own, -np.inf, logits), axis=1), classes

    def _mixed(self, pool: Rows, own: Positions, lenders: Positions, is_own: NDArray[np.bool_]) -> Rows:
        """Rows of the pool that keep the columns in `is_own` [rows, columns], and borrow the others."""
        sources = np.where(is_own[:, self._behind].all(axis=2), own[:, None], lenders[:, None])
        numeric, singles, bags = np.split(sources, np.cumsum([pool.numbers.shape[1], pool.ids.shape[1]]), axis=1)
        sizes = np.take_along_axis(pool.bag_sizes, bags, 0)
        starts = (np.cumsum(pool.bag_sizes) - pool.bag_sizes.ravel()).reshape(pool.bag_sizes.shape)
        listed = places_of_runs(np.take_along_axis(starts, bags, 0).ravel(), sizes.ravel())
        return Rows(
            numbers=np.take_along_axis(pool.numbers, numeric, 0),
            bins=np.take_along_axis(pool.bins, numeric, 0),
            ids=np.take_along_axis(pool.ids, singles, 0),
            bag_sizes=sizes,
            bag_ends=np.cumsum(sizes.sum(axis=1)),
            bag_ids=pool.bag_ids[listed],
            labels=pool.labels[own],
            weights=pool.weights[own],
            bag_values=None if pool.bag_values is None else pool.bag_values[listed],
            unclipped=None
            if pool.unclipped is None
            else np.take_along_axis(pool.unclipped, sources[:, self._unclipped], 0),
        )

    def _rows_at_once(self, rows: Rows) -> int:
        return max(int(_CELLS_AT_ONCE / (len(self._behind) + len(rows.bag_ids) / max(len(rows), 1))), 1)

    def importance(self, rows: Rows) -> dict[str, float]:
        """How far an answer moves, on average, when one column takes another row's value. The largest is first."""
        rows = thinned(rows, int(np.clip(_SCORED_FOR_IMPORTANCE // len(self.columns), _FEWEST_ROWS, _MOST_ROWS)))
        (before, classes), own = self._figures(rows), np.arange(len(rows))
        order, found = np.random.default_rng(0).permutation(len(rows)), {}
        lenders = np.roll(order, 1)[np.argsort(order)]
        for place, column in enumerate(self.columns):
            is_own = np.broadcast_to(np.arange(len(self.columns)) != place, (len(rows), len(self.columns)))
            found[column] = float(
                np.abs(self._figures(self._mixed(rows, own, lenders, is_own), classes)[0] - before).mean()
            )
        return dict(sorted(found.items(), key=lambda item: -item[1]))

    @cached_property
    def _references(self) -> Rows:
        return Profile.read(self._folder).typical_rows(self.encoder, _REFERENCES)

    @cached_property
    def _turns(self) -> Positions:
        """[references, columns]: when each column changes from the reference's to the row's. Half are reversed."""
        turns = np.random.default_rng(0).permuted(np.tile(range(len(self.columns)), (_REFERENCES // 2, 1)), axis=1)
        return np.vstack([turns, len(self.columns) - 1 - turns])

    def contributions(self, rows: Rows) -> Floats:
        """[rows, columns] of sampled Shapley values. A row's add up to its figure less that of a typical row."""
        if not len(rows):
            return np.zeros((0, len(self.columns)))
        pool, classes = Rows.joined([self._references, rows]), self._figures(rows)[1]
        figures = np.empty((len(rows), _REFERENCES, len(self.columns) + 1))
        for start in range(0, figures.size, step := self._rows_at_once(rows)):
            row, lender, changed = np.unravel_index(np.arange(start, min(start + step, figures.size)), figures.shape)
            mixed = self._mixed(pool, _REFERENCES + row, lender, self._turns[lender] < changed[:, None])
            figures[row, lender, changed] = self._figures(mixed, classes[row])[0]
        return np.asarray(np.take_along_axis(np.diff(figures), self._turns[None], 2).mean(axis=1))

    def explain(self, rows: Asked, count: int) -> pd.DataFrame:
        """`reason_1`, `contribution_1` and so on, by size. Among several classes, for the predicted one."""
        encoded = self.encoded(rows if isinstance(rows, pa.Table) else self.table_of(rows))
        runs = list(encoded.runs(max(self._rows_at_once(encoded) // _REFERENCES, 1))) or [encoded]
        found = np.pad(
            np.concatenate(list(map(self.contributions, runs))), [(0, 0), (0, count)], constant_values=np.nan
        )
        largest, names = np.argsort(-np.abs(found), axis=1, kind="stable"), pa.array([*self.columns, *[None] * count])
        columns = {}
        for rank, places in enumerate(largest.T[:count], 1):
            columns[f"reason_{rank}"] = names.take(places).to_pandas()
            columns[f"contribution_{rank}"] = found[np.arange(len(found)), places]
        return pd.DataFrame(columns)
