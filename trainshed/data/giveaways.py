"""Noticing a column that gives the label away, as one that is filled in after the outcome does."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainshed.data.features import Features
from trainshed.data.notation import Floats
from trainshed.data.sample import Sample

_ENOUGH_ROWS = 100
_NEARLY_ALL = 0.95


def giveaways(sample: Sample, features: Features) -> list[str]:
    """Columns from which alone half of the sample predicts the other half's labels almost perfectly."""
    labels = sample.gather(features.target.read)
    if (known := ~np.isnan(labels)).sum() < _ENOUGH_ROWS:
        return []
    labels, is_regression = labels[known], features.target.task == "regression"

    def ranks(values: Floats) -> tuple[NDArray[np.integer], NDArray[np.bool_]]:
        shares = pd.Series(values).rank(method="min", pct=True).fillna(2).to_numpy()
        return (shares * min(len(labels) // 20, 256)).astype(np.int32), ~np.isnan(values)

    found = []
    for role in ("categorical", "numeric", "date", "multi_valued"):
        for column in features.roles[role]:
            if role == "multi_valued" or column in features.vectors:
                sizes = sample.list_sizes(column, features.value_separator)
                groups, is_filled = sizes.clip(max=256), sizes > 0
            elif role == "categorical":
                groups, is_filled = (coded := sample.coded(column)).codes, coded.is_given[coded.codes]
            else:
                groups, is_filled = ranks(sample.numbers(column) if role == "numeric" else sample.times(column))
                # In a drifting history, a date orders the labels without being an outcome.
                groups = is_filled.astype(np.int32) if role == "date" else groups
            explained = max(_explained(own[known], labels, is_regression) for own in (groups, 1 * is_filled))
            if explained > _NEARLY_ALL or (not is_regression and _follows_an_outcome(is_filled[known], labels)):
                found.append(column)
    return found


def _follows_an_outcome(is_filled: NDArray[np.bool_], labels: Floats) -> bool:
    """Filled for most rows of one class, and all but never for another."""
    if is_filled.sum() < _ENOUGH_ROWS / 5 or (~is_filled).sum() < _ENOUGH_ROWS / 5:
        return False
    classes = labels.astype(np.int64)
    counts, filled = np.bincount(classes), np.bincount(classes, is_filled)
    own = int(filled.argmax())
    elsewhere = (filled.sum() - filled[own]) / max(len(labels) - counts[own], 1)
    is_pure = filled[own] >= 0.99 * filled.sum() and elsewhere <= 0.01
    return bool(is_pure and filled[own] >= counts[own] / 2 and len(labels) - counts[own] >= _ENOUGH_ROWS / 5)


def _explained(groups: NDArray[np.integer], labels: Floats, is_regression: bool) -> float:
    """The share of a constant's error that goes away when each group gets a prediction of its own."""
    seen_groups, seen, unseen = groups[::2], labels[::2], labels[1::2]
    size = groups.max() + 1
    if is_regression:
        means = np.bincount(seen_groups, seen - seen.mean(), size) / np.bincount(seen_groups, minlength=size).clip(1)
        return float(1 - np.mean((unseen - seen.mean() - means[groups[1::2]]) ** 2) / (unseen.var() or np.nan))
    classes = int(labels.max()) + 1
    pairs, counts = np.unique(seen_groups.astype(np.int64) * classes + seen.astype(np.int64), return_counts=True)
    pairs = pairs[np.argsort(counts, kind="stable")]
    usual = np.bincount(seen.astype(np.int64)).argmax()
    guesses = np.full(size, usual)
    guesses[pairs // classes] = pairs % classes  # the most frequent comes last, and stays
    return float(1 - np.mean(guesses[groups[1::2]] != unseen) / (np.mean(unseen != usual) or np.nan))
