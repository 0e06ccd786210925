"""Inferring what each column is, and noticing one that gives the label away."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainshed.data.cells import ID_LISTS, IDS, NAMED_VALUES, NO_VALUE, Coded, is_list
from trainshed.data.encoder import Calendar, CalendarPart, Features, Numeric
from trainshed.data.notation import EARLIEST_DATE, Floats, looks_like_date, looks_like_number, matches
from trainshed.data.sample import Sample
from trainshed.data.settings import DataSettings, plain_name
from trainshed.data.target import Target
from trainshed.errors import InputError, listing, suggestion

# A column this close to a type has that type, and its other cells are faults.
_NEARLY_ALL = 0.95
_ENOUGH_ROWS = 20
_YEAR = 365 * 86_400
_ID_NAME = re.compile(r"(^|_|[a-z](?=Id$|ID$))((?i:id|key|code|zip|zipcode|postcode|uuid|index))$")
_TIME_NAME = re.compile(r"time|date|stamp|epoch|(^|_)(at|ts|dt|day)$")
_ROLES = ("numeric", "categorical", "multi_valued", "date", "sparse", "text")
_ALWAYS_DIFFERENT = "is different in every row"
_MOST_CLASSES_LOOKED_AT = 8
_LEAST_EXACT_GAIN = 0.02  # of the label's variance


def fit_features(sample: Sample, columns: list[str], target: Target, settings: DataSettings) -> Features:
    roles = {column: role for role, names in settings.declared_roles.items() for column in names}
    for column in roles:
        if not any(map(pa.types.is_nested, sample.types(column))) and _is_empty(sample, column):
            raise InputError(f"column {column!r} is empty in the training rows; fill it or list it under data.ignore")
    spoken_for = [*roles, *settings.ignore, settings.label, settings.weight, settings.id]
    taken = {plain_name(name) for name in spoken_for if name}
    times = sample.times(settings.time) if settings.time else None
    for column in columns:
        if plain_name(column) not in taken:
            roles[column] = _infer_role(sample, column, times, settings.time, settings.value_separator)

    features = _with_roles(sample, roles, target, settings.scaling)
    features.weight, features.buckets = settings.weight, settings.max_ind_range
    features.value_separator, features.reading = settings.value_separator, settings.reading
    if not features.columns:
        reasons = "".join(f"; {column} {reason}" for column, reason in features.left_out.items())
        raise InputError(f"no column is left to learn from{reasons}")
    # A value may stand for a day, and be of no use on later ones.
    if settings.scaling == "auto" and not settings.time:
        labels = sample.gather(target.read)
        features.exact = [found.column for found in features.numeric if _acts_as_id(sample, found, labels, target)]
    features.crosses = [[_member(name, features) for name in members] for members in settings.crosses]
    if len(set(features.fields)) < len(features.fields) and features.crosses:
        raise InputError("data.crosses: one is listed twice")
    return features


def fit_attributes(sample: Sample, columns: list[str], declared: dict[str, str], events: Features) -> Features:
    """For a table of users or items, in which a column of many different phrases is text."""
    roles = dict(declared)
    for column in columns:
        if plain_name(column) not in map(plain_name, declared):
            role = _infer_role(sample, column, None, None, events.value_separator)
            if role in ("categorical", _ALWAYS_DIFFERENT):
                coded = sample.coded(column)
                is_text = np.count_nonzero(matches(coded.texts, r"\S\s+\S")) > len(coded.codes) / 4 >= _ENOUGH_ROWS / 4
                role = "text" if is_text else role
            roles[column] = role
    features = _with_roles(sample, roles, events.target, "auto")
    features.value_separator = events.value_separator
    return features


def _with_roles(sample: Sample, roles: dict[str, str], target: Target, scaling: str) -> Features:
    def having(role: str) -> list[str]:
        return sorted((column for column in roles if roles[column] == role), key=plain_name)

    return Features(
        target=target,
        numeric=[Numeric.fit(column, sample.numbers(column), scaling) for column in having("numeric")],
        categorical=having("categorical"),
        calendar=[feature for column in having("date") for feature in _calendar(column, sample.times(column))],
        multi_valued=having("multi_valued"),
        sparse=having("sparse"),
        text=having("text"),
        left_out={column: reason for column, reason in roles.items() if reason not in _ROLES},
        day_first=_day_first(sample, having("date")),
    )


def _member(name: str, features: Features) -> str:
    known = [*features.roles["numeric"], *features.single_fields, *features.multi_valued, *features.sparse]
    if name in known:
        return name
    for found in known:
        if plain_name(found) == plain_name(name):
            return found
    raise InputError(f"data.crosses: {name!r} is not a feature{suggestion(name, known)}; there are: {listing(known)}")


def _acts_as_id(sample: Sample, feature: Numeric, labels: Floats, target: Target) -> bool:
    """Whether other rows of the same value predict a row's label better than a line through its bin does.

    A disk size or a household's income is such a number.
    """
    values = sample.numbers(feature.column)
    is_known = ~np.isnan(values + labels)
    values, labels = values[is_known], labels[is_known]
    codes, distinct = pd.factorize(values)
    if len(distinct) <= len(feature.edges) or len(values) < 50 * _ENOUGH_ROWS:
        return False
    bins, repeats = feature.bins(distinct).astype(np.int64)[codes], np.bincount(codes)[codes]

    def bin_means(terms: Floats) -> Floats:
        return np.asarray((np.bincount(bins, terms) / np.bincount(bins).clip(1))[bins])

    offsets = values - bin_means(values)
    leverage = offsets / bin_means(offsets**2).clip(1e-300)
    outcomes = [labels]
    if target.task == "multiclass":
        commonest = np.argsort(-np.bincount(labels.astype(np.int64)))[:_MOST_CLASSES_LOOKED_AT]
        outcomes = [1.0 * (labels == index) for index in commonest]
    gain = variance = 0.0
    for outcome in outcomes:
        errors = outcome - bin_means(outcome)
        errors -= leverage * bin_means(errors * offsets)
        others = (np.bincount(codes, errors)[codes] - errors) / (repeats + 2)  # their mean, drawn towards zero
        gain, variance = gain + np.mean(errors**2 - (errors - others) ** 2), variance + outcome.var()
    return bool(gain > _LEAST_EXACT_GAIN * variance)


def _is_empty(sample: Sample, column: str) -> bool:
    return len(sample) == sample.total and bool((coded := sample.coded(column)).is_null[coded.codes].all())


def _infer_role(sample: Sample, column: str, times: Floats | None, time: str | None, separator: str) -> str:
    """One of the roles, or the reason for leaving the column out."""
    if sample.is_marked(column, NAMED_VALUES):
        return "sparse"
    if sample.is_marked(column, ID_LISTS):
        return "multi_valued"
    types = sample.types(column)
    if any(map(pa.types.is_nested, types)):
        is_flat = any(is_list(kind) and not pa.types.is_nested(kind.value_type) for kind in types)
        return "multi_valued" if is_flat else "holds objects, which data.sparse reads as named values"
    if any(pa.types.is_binary(kind) or pa.types.is_duration(kind) for kind in types):
        return "holds bytes or durations"
    coded = sample.coded(column)
    all_counts = coded.counts()
    if np.count_nonzero(all_counts) < 2:
        return "is empty" if all_counts[-1] else "never changes"
    counts = np.where(coded.is_null | matches(coded.texts, NO_VALUE), 0, all_counts)

    def share(values: NDArray[np.bool_]) -> float:
        return float(counts[values].sum() / max(counts.sum(), 1))

    # A sample of a large table repeats few values even of a useful id.
    distinct = float(np.count_nonzero(counts) / max(counts.sum(), 1))
    is_unique = int(counts.sum()) >= _ENOUGH_ROWS and distinct >= (0.98 if len(sample) == sample.total else 1)
    is_padded = bool(matches(coded.texts, r"^0\d+$").any())
    is_time = time is not None and plain_name(column) == plain_name(time)
    if (
        share(looks_like_number(coded.texts)) >= _NEARLY_ALL
        and not is_padded
        and (is_time or not sample.is_marked(column, IDS))
    ):
        return _role_of_numbers(sample, column, is_unique, times, is_time)
    if share(looks_like_date(coded.texts)) >= _NEARLY_ALL:
        return "date"
    if _holds_lists(coded, separator):
        return "multi_valued"
    return _ALWAYS_DIFFERENT if is_unique else "categorical"


def _role_of_numbers(sample: Sample, column: str, is_unique: bool, times: Floats | None, is_time: bool) -> str:
    numbers = sample.numbers(column)
    given = ~np.isnan(numbers)
    if not given.any():
        return "numeric"
    if is_time or _TIME_NAME.search(plain_name(column)):
        moments = sample.times(column)[given]
        if moments.min() > EARLIEST_DATE and moments.max() < 14 * EARLIEST_DATE:
            return "date"
    values = numbers[given]
    if (values == np.round(values)).all():
        is_id = bool(_ID_NAME.search(re.sub(r"[\s.-]+", "_", column.strip())))
        is_counter = np.ptp(values) < 2 * sample.total and len(np.unique(values)) == len(values)
        if is_unique and (is_id or is_counter or (np.diff(values) > 0).all()):
            return "is a row id"
        if is_id:
            return "categorical"
    if times is not None and np.ptp(values) and len(values) >= _ENOUGH_ROWS:
        in_time_order = values[np.lexsort((values, times[given]))]
        if (np.diff(in_time_order) >= 0).all() and len(np.unique(times[given])) >= len(np.unique(values)):
            return "only grows with time"
    return "numeric"


def _holds_lists(coded: Coded, separator: str) -> bool:
    has_separator = np.asarray(pc.match_substring(coded.texts, separator).fill_null(False))
    return separator != " " and coded.counts()[has_separator].sum() > len(coded.codes) / 20


def _calendar(column: str, times: Floats) -> list[Calendar]:
    """Within a short history, the day and month would only stand for absolute time."""
    times = times[~np.isnan(times)]
    span = float(np.ptp(times)) if len(times) else 0
    useful: dict[CalendarPart, bool] = {
        "hour": bool((times % 86_400).any()),
        "weekday": True,
        "day": span >= _YEAR,
        "month": span >= 2 * _YEAR,
    }
    return [Calendar(column=column, part=part) for part, is_useful in useful.items() if is_useful]


def _day_first(sample: Sample, columns: list[str]) -> bool | None:
    """How the training files order day and month, for a request too small to tell."""
    orders = {cells.notation(column, "day_first") for cells in sample.blocks for column in columns} - {None}
    return orders.pop() == "True" if len(orders) == 1 else None


def giveaways(sample: Sample, features: Features) -> list[str]:
    """Columns from which alone half of the sample predicts the other half's labels almost perfectly."""
    labels = sample.gather(features.target.read)
    known = ~np.isnan(labels)
    if known.sum() < 5 * _ENOUGH_ROWS:
        return []
    groups = {column: sample.coded(column).codes for column in features.categorical}
    for feature in features.numeric:
        ranks = pd.Series(sample.numbers(feature.column)).rank(method="min", pct=True).fillna(2).to_numpy()
        groups[feature.column] = (ranks * min(known.sum() // 20, 256)).astype(np.int32)
    is_regression = features.target.task == "regression"
    return [name for name, codes in groups.items() if _explained(codes[known], labels[known], is_regression) > 0.95]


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
