"""Whether a column of one file is another file's under a new name, judged by their values."""

from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainshed.data.source import Source
from trainshed.runtime.columns.cells import Cells, decoded
from trainshed.runtime.columns.notation import Floats, looks_like_date
from trainshed.runtime.errors import InputError

_MOST_ROWS = 5_000
_LEAST_ROWS = 20
_MOST_MOVED = 0.25  # of the rows, between the groups of values
_GROUPS = 10


class Column:
    """A sample of a column, beside whether each row's label is high, or is the commonest class."""

    def __init__(self, cells: Cells, name: str, label: str | None) -> None:
        self._cells, self._name, self._label = cells, name, label

    @cached_property
    def values(self) -> "pd.Series[str]":
        return self._texts(self._name)

    def _texts(self, name: str) -> "pd.Series[str]":
        if self._cells.is_nested(name):
            return pd.Series([str(cell) if cell else None for cell in self._cells.distinct(name).to_pylist()])
        coded = self._cells.coded(name)
        texts: pd.Series[str] = coded.texts.take(coded.codes).to_pandas()
        return texts.where(coded.is_given[coded.codes])

    @cached_property
    def numbers(self) -> Floats | None:
        return self._numbers(self._name)

    def _numbers(self, name: str) -> Floats | None:
        cells = Cells(self._cells.table)
        numbers = None if cells.is_nested(name) else cells.numbers(name)
        return None if numbers is None or cells.bad.mean() > 0.05 or np.isnan(numbers).all() else numbers

    @cached_property
    def has_dates(self) -> bool:
        if self._cells.is_nested(self._name):
            return False
        texts = self._cells.coded(self._name).texts.drop_null()
        return bool(len(texts) and looks_like_date(texts).mean() > 0.9)

    def outcomes(self, earlier: "Column") -> Floats | None:
        """By the earlier file's labels, less their mean."""
        label = self._label
        if not (label and self._cells.has(label) and earlier._cells.has(label)):
            return None
        ours, theirs, texts = self._numbers(label), earlier._numbers(label), earlier._texts(label)
        if ours is not None and theirs is not None and texts.nunique() > _GROUPS:
            is_high = ours > np.nanmedian(theirs)
        else:
            is_high = self._texts(label).isin(texts.mode()[:1]).to_numpy()
        return np.asarray(is_high - is_high.mean())


class Columns:
    """Of one file, each looked at only once it is asked for."""

    def __init__(self, source: Source, label: str | None) -> None:
        self._source, self._label, self._columns = source, label, dict[str, Column]()

    @cached_property
    def _cells(self) -> Cells:
        part = self._source.parts()[-1]
        rows = np.sort(np.random.default_rng(0).permutation(part.size)[:_MOST_ROWS])
        return Cells(decoded(part.table(rows)))

    def __getitem__(self, name: str) -> Column:
        return self._columns.setdefault(name, Column(self._cells, name, self._label))


def are_alike(earlier: Column, later: Column) -> bool:
    """They have much the same values, and those go with the label in the same way."""
    try:
        if min(earlier.values.count(), later.values.count()) < _LEAST_ROWS:
            return False
        if earlier.has_dates or later.has_dates:  # which move on from file to file
            return earlier.has_dates and later.has_dates
        if not (groups := _groups(earlier, later)):
            return False
        counts = np.array([np.bincount(rows, minlength=_GROUPS + 2) for rows in groups])
        shares = counts / counts.sum(axis=1, keepdims=True)
        chance = np.sqrt(np.count_nonzero(counts[0]) / counts.sum(axis=1).min()) / 2
        if np.abs(shares[0] - shares[1]).sum() / 2 > _MOST_MOVED + chance:
            return False
        return _act_alike(groups, counts, earlier.outcomes(earlier), later.outcomes(earlier))
    except InputError:
        return False


def _groups(earlier: Column, later: Column) -> list[NDArray[np.int64]]:
    """Each row's quantile or common value, by the earlier column. The last two groups are the rest, and the gaps."""
    if earlier.numbers is not None and later.numbers is not None:
        levels = np.linspace(0, 1, _GROUPS + 1)
        edges = np.unique(np.nanquantile(earlier.numbers, levels, method="nearest"))
        return [
            np.select(
                [np.isnan(values), (values < edges[0]) | (values > edges[-1])],
                [_GROUPS + 1, _GROUPS],
                np.searchsorted(edges, values).clip(max=_GROUPS - 1),
            )
            for values in (earlier.numbers, later.numbers)
        ]
    known = [words.explode() for words in (column.values.dropna().str.split() for column in (earlier, later))]
    # Of many ids, a new file repeats only as many as the earlier one does itself.
    if known[1].isin(known[0]).mean() < max(known[0].duplicated(keep=False).mean() / 2, 0.05):
        return []
    common = pd.Index(earlier.values.value_counts().index[:_GROUPS])
    places = (common.get_indexer(pd.Index(column.values)) for column in (earlier, later))
    return [
        np.select([column.values.isna().to_numpy(), place < 0], [_GROUPS + 1, _GROUPS], place)
        for column, place in zip((earlier, later), places, strict=True)
    ]


def _act_alike(
    groups: list[NDArray[np.int64]], counts: NDArray[np.int64], before: Floats | None, now: Floats | None
) -> bool:
    """Two flags, or two standardised numbers, differ in nothing else."""
    if before is None or now is None or not (is_shared := counts.min(axis=0) > 0).any():
        return True
    sums = [np.bincount(rows, outcomes, _GROUPS + 2) for rows, outcomes in zip(groups, (before, now), strict=True)]
    sizes = counts[:, is_shared]
    means, weights = np.array(sums)[:, is_shared] / sizes, 1 / (1 / sizes).sum(axis=0)
    chance = max(before.var(), now.var()) * (len(weights) + 4 * np.sqrt(2 * len(weights)))
    return bool(weights @ (means[0] - means[1]) ** 2 <= chance + (means**2 @ weights).max() / 2)
