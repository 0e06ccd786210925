"""Noticing a column that gives the label away, as one that is filled in after the outcome does."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainshed.data.prepare.sample import Sample
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.features import Features

_ENOUGH_ROWS = 100
_MOST_GROUPS = 256  # more are ids, whose copies would vouch for each other
_NEARLY_ALL = 0.95
_ALL_BUT_ROUNDING = 0.9995  # an honest measurement may well explain 99% of a number


def giveaways(sample: Sample, features: Features) -> list[str]:
    """Columns that alone predict the label almost perfectly, or that are filled in for some outcomes only."""
    labels = sample.gather(features.target.read)
    if (known := ~np.isnan(labels)).sum() < _ENOUGH_ROWS or len(features.columns) < 2:
        return []
    labels, has_classes = labels[known], bool(features.target.classes)
    outcomes = labels.astype(np.int64) if has_classes else 1 * (labels == _commonest(labels))
    found = []
    for role in ("categorical", "numeric", "date", "multi_valued"):
        for column in features.roles[role]:
            values = _as_numbers(sample, features, role, column)[known]
            is_given = ~np.isnan(values)
            # A default such as 0 or 9999-12-31 stands for a gap.
            is_set = is_given & (values != _commonest(values[is_given]))
            if (
                _follows_outcomes(is_given, outcomes, 0.3)
                or _follows_outcomes(is_set, outcomes, 0.7)
                # In a drifting history, a date orders the labels without being an outcome.
                or (role != "date" and _tells_labels(values, labels, role == "categorical", has_classes))
            ):
                found.append(column)
    return found


def _as_numbers(sample: Sample, features: Features, role: str, column: str) -> Floats:
    """An id's code, or a list's length. NaN for a gap."""
    if role == "multi_valued" or column in features.vectors:
        return np.where(sizes := sample.list_sizes(column, features.value_separator), sizes, np.nan)
    if role == "categorical":
        return np.where((coded := sample.coded(column)).is_given[coded.codes], coded.codes, np.nan)
    return sample.numbers(column) if role == "numeric" else sample.times(column)


def _commonest(values: Floats) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()]) if len(distinct) else np.nan


def _follows_outcomes(is_filled: NDArray[np.bool_], outcomes: NDArray[np.int64], least_share: float) -> bool:
    """Filled for that share of some outcomes' rows, and all but never for the others."""
    counts, filled = np.bincount(outcomes), np.bincount(outcomes, is_filled)
    is_followed = filled >= least_share * counts.clip(1)
    share, others = filled[is_followed].sum() / max(counts[is_followed].sum(), 1), counts[~is_followed].sum()
    if min(filled[is_followed].sum(), share * others / 2) < _ENOUGH_ROWS / 10:
        return False
    return bool(filled[~is_followed].sum() / others <= (0.025 if share >= 0.85 else share / 100))


def _tells_labels(values: Floats, labels: Floats, are_ids: bool, has_classes: bool) -> bool:
    ranks = pd.Series(values).rank(pct=True)
    if not (are_ids or has_classes):
        return bool(
            ranks.count() > len(labels) / 2
            and ranks.nunique() > 1
            and ranks.corr(pd.Series(labels).rank()) ** 2 > _ALL_BUT_ROUNDING
        )
    groups = pd.factorize(values if are_ids else (ranks * min(len(labels) // 20, _MOST_GROUPS - 2)) // 1)[0] + 1
    if groups.max() > _MOST_GROUPS:
        return False
    return _explained(groups, labels, has_classes) > (_NEARLY_ALL if has_classes else _ALL_BUT_ROUNDING)


def _explained(groups: NDArray[np.integer], labels: Floats, has_classes: bool) -> float:
    """The share of a constant's error that goes away when each group gets a prediction of its own."""
    seen_groups, seen, unseen = groups[::2], labels[::2], labels[1::2]
    size = groups.max() + 1
    if not has_classes:
        means = np.bincount(seen_groups, seen - seen.mean(), size) / np.bincount(seen_groups, minlength=size).clip(1)
        return float(1 - np.mean((unseen - seen.mean() - means[groups[1::2]]) ** 2) / (unseen.var() or np.nan))
    classes = int(labels.max()) + 1
    pairs, counts = np.unique(seen_groups.astype(np.int64) * classes + seen.astype(np.int64), return_counts=True)
    pairs = pairs[np.argsort(counts, kind="stable")]
    usual = np.bincount(seen.astype(np.int64)).argmax()
    guesses = np.full(size, usual)
    guesses[pairs // classes] = pairs % classes  # the most frequent comes last, and stays
    return float(1 - np.mean(guesses[groups[1::2]] != unseen) / (np.mean(unseen != usual) or np.nan))
