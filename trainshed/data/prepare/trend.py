"""The date of a row as one more number, by which a model follows slow change."""

import numpy as np

from trainshed.data.prepare.sample import Sample
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.features import DAY, Features, Numeric
from trainshed.runtime.encoding.outliers import without_outliers

_FEWEST_TIMES = 5
_PERIODS = 24
_MOST_CLASSES = 8


def add_trend(features: Features, sample: Sample, time: str, must_last: bool) -> None:
    days, labels = sample.times(time) / DAY, sample.gather(features.target.read)
    low, high = features.target.limits
    is_known = ~np.isnan(days) & (labels >= low) & (labels <= high)
    days, outcomes = days[is_known], labels[is_known, None]
    if len(features.target.classes) > 2:
        outcomes = 1.0 * (outcomes == np.argsort(-np.bincount(labels[is_known].astype(np.int64)))[:_MOST_CLASSES])
    if len(np.unique(days)) < _FEWEST_TIMES or (must_last and not _lasts(outcomes[np.argsort(days, kind="stable")])):
        return
    features.trend, days = time, without_outliers(days)
    edges = Numeric.fit(time, days).edges[:-1]  # or all later rows would be in a bin that one row has taught
    features.numeric.append(Numeric(column=features.trend_name, mean=days.mean(), scale=days.std() or 1.0, edges=edges))


def _lasts(outcomes: Floats) -> bool:
    """Whether the last period has foretold the label's level far better than all the past has.

    If not, a model would take a passing spell, such as a week of storms, for how things now are.
    """
    levels = np.array([period.mean(axis=0) for period in np.array_split(outcomes, min(_PERIODS, len(outcomes)))])
    so_far = levels.cumsum(axis=0) / np.arange(1, len(levels) + 1)[:, None]
    return bool(np.square(levels[1:] - levels[:-1]).sum() < np.square(levels[1:] - so_far[:-1]).sum() / 2)
