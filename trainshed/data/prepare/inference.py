"""Inferring what each column is."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainshed.data.formats.delimited import check_width
from trainshed.data.prepare.conventions import of_ids, of_numbers, of_times
from trainshed.data.prepare.sample import Sample
from trainshed.data.settings import DataSettings
from trainshed.runtime.columns.cells import ID_LISTS, IDS, NAMED_VALUES, places_of
from trainshed.runtime.columns.coded import Coded, is_list, is_text
from trainshed.runtime.columns.epochs import YEAR, guess_unit, in_seconds
from trainshed.runtime.columns.names import ColumnNames
from trainshed.runtime.columns.notation import (
    EARLIEST_DATE,
    Floats,
    Notation,
    looks_like_date,
    looks_like_number,
    matches,
)
from trainshed.runtime.columns.tokens import are_written_lists
from trainshed.runtime.encoding.features import DAY, QUANTILES, Calendar, CalendarPart, Features, Numeric
from trainshed.runtime.encoding.outliers import label_limits, without_outliers
from trainshed.runtime.encoding.target import Target
from trainshed.runtime.errors import InputError, listing, suggestion
from trainshed.runtime.reading import plain_name
from trainshed.runtime.roles import ROLES

# A column this close to a type has that type, and its other cells are faults.
_NEARLY_ALL = 0.95
_ENOUGH_ROWS = 20
_MOST_PERIODS = 60  # a column of so few growing values is a year, a month or a week, and no counter
_ID_NAME = re.compile(r"(^|_|[a-z](?=Id$|ID$))((?i:id|key|code|zip|zipcode|postcode|uuid|index))$")
_TIME_NAME = re.compile(r"time|date|stamp|epoch|(^|_)(at|ts|dt|day)$")
_ALWAYS_DIFFERENT = "is different in every row"
_NOT_ASKED_FOR = "is not among the champion's columns, and joins at the next `train`"
_MOST_CLASSES_LOOKED_AT = 8
_ITEMS_LOOKED_AT = 2_000
_LEAST_EXACT_GAIN = 0.02  # of the label's variance


def fit_features(
    sample: Sample, columns: list[str], target: Target, settings: DataSettings, allowed: list[str] | None = None
) -> Features:
    """The columns that the settings name have the settings' spelling. Of the others, only `allowed` ones are used."""
    roles = {column: role for role, names in settings.declared_roles.items() for column in names}
    for column in roles:
        if not any(map(pa.types.is_nested, sample.types(column))) and _is_empty(sample, column):
            raise InputError(f"column {column!r} is empty in the training rows; fill it or list it under data.ignore")
    names = ColumnNames(columns)
    taken = {*roles, *settings.ignore, settings.label, settings.weight, settings.id and names.find(settings.id)}
    time = settings.time and names.find(settings.time)
    times = sample.times(time) if time else None
    for column in columns:
        if column not in taken:
            role = _infer_role(sample, column, times, column == time, settings.value_separator)
            roles[column] = _recognised(role, sample, column, "data")
    if allowed is not None:
        known = {*map(names.find, allowed), *taken}
        roles |= {column: _NOT_ASKED_FOR for column, role in roles.items() if role in ROLES and column not in known}

    features = _with_roles(sample, roles, target, settings, settings.weight)
    labels = sample.gather(target.read)
    if settings.bad_rows == "skip" and sample.drop_bad_rows():
        labels = sample.gather(target.read)
        features = _with_roles(sample, roles, target, settings, settings.weight)
    if not target.classes:
        target.limits = label_limits(labels)
        labels[(labels < target.limits[0]) | (labels > target.limits[1])] = np.nan
    features.clipped = [found.column for found in features.numeric if found.is_clipped and settings.scaling == "auto"]
    # `data.time` is a number only as the trend, which needs a refit to reach the newest rows.
    features.moments = {name: _typical_days(sample.times(name)) for name in features.roles["date"] if name != time}
    features.buckets, features.reading = settings.max_ind_range, settings.reading
    features.has_exact_ids = settings.traits.has_exact_ids
    if not features.columns:
        reasons = "".join(f"; {column} {reason}" for column, reason in features.left_out.items())
        raise InputError(f"no column is left to learn from{reasons}")
    # A value may stand for a day, and be of no use on later ones.
    if settings.scaling == "auto" and not settings.time:
        plain = [found for found in features.numeric if found.column in roles]
        features.exact = [found.column for found in plain if _acts_as_id(sample, found, labels, target)]
    features.crosses = [[_member(name, features) for name in members] for members in settings.crosses]
    if len(set(features.fields)) < len(features.fields) and features.crosses:
        raise InputError("data.crosses: one is listed twice")
    return features


def fit_attributes(
    sample: Sample, columns: list[str], declared: dict[str, str], target: Target, settings: DataSettings
) -> Features:
    """For a table of users or items."""
    roles = dict(declared)
    for column in (column for column in columns if column not in declared):
        role = _infer_role(sample, column, None, False, settings.value_separator)
        roles[column] = _recognised(role, sample, column, "attributes")
    return _with_roles(sample, roles, target, settings)


def _recognised(role: str, sample: Sample, column: str, section: str) -> str:
    """A role that knows its own columns takes them from among the plain ids."""
    for name, entry in ROLES.items() if role in ("categorical", _ALWAYS_DIFFERENT) else []:
        if section in entry.sections and entry.recognises and entry.recognises(sample.coded(column)):
            return name
    return role


def _with_roles(
    sample: Sample, roles: dict[str, str], target: Target, settings: DataSettings, weight: str | None = None
) -> Features:
    def having(role: str) -> list[str]:
        return sorted((column for column in roles if roles[column] == role), key=plain_name)

    separator = settings.value_separator
    features = Features(
        target=target,
        vectors={
            name: _vector_size(sample, name, separator)
            for name in having("numeric")
            if _has_lists(sample, name, separator)
        },
        categorical=having("categorical"),
        multi_valued=having("multi_valued"),
        left_out={column: reason for column, reason in roles.items() if reason not in ROLES},
        weight=weight,
        value_separator=separator,
        **{name: having(name) for name, role in ROLES.items() if role.read},
    )
    check_width(sum(features.vectors.values()), "; each place in a list of numbers counts as one")
    features.notation = learn_notation(sample, roles, features, settings)
    sample.notation |= features.notation
    for column in having("numeric"):
        if size := features.vectors.get(column):
            sample.spread(column, size, separator)
        names = places_of(column, size) if size else [column]
        features.numeric += [Numeric.fit(name, sample.numbers(name), settings.scaling) for name in names]
    features.calendar = [feature for column in having("date") for feature in _calendar(column, sample.times(column))]
    return features


def learn_notation(
    sample: Sample, roles: dict[str, str], features: Features, settings: DataSettings
) -> dict[str, Notation]:
    # Files order day and month alike in all their columns.
    orders = {sample.notation[column].day_first for column in roles if roles[column] == "date"} - {None}
    usual_order = orders.pop() if len(orders) == 1 else settings.day_first
    numeric = {features.weight, not features.target.classes and features.target.column}
    found = {}
    for column, pooled in sample.notation.items():
        if roles.get(column) == "date":
            found[column] = of_times(
                sample.blocks, column, usual_order if pooled.day_first is None else pooled.day_first
            )
        elif (roles.get(column) == "numeric" and column not in features.vectors) or column in numeric:
            found[column] = of_numbers(sample.blocks, column, settings.decimal is not None)
        else:
            found[column] = of_ids(sample.blocks, column) if roles.get(column) == "categorical" else Notation()
    return found


def _has_lists(sample: Sample, column: str, separator: str) -> bool:
    if any(map(is_list, sample.types(column))):
        return True
    return any(cells.holds_lists(column, separator) for cells in sample.blocks) and _holds_lists(
        sample.coded(column), separator
    )


def _vector_size(sample: Sample, column: str, separator: str) -> int:
    """The commonest length. A list of another is a fault."""
    sizes = sample.list_sizes(column, separator)
    return int(np.bincount(sizes[sizes > 0], minlength=2)[1:].argmax() + 1)


def _role_of_lists(sample: Sample, column: str, separator: str) -> str:
    """Integers in lists are taken for ids, unless the recipe says otherwise."""
    items = pa.concat_arrays([cells.lists(column, separator).ids.texts[:_ITEMS_LOOKED_AT] for cells in sample.blocks])
    is_number = looks_like_number(items := items.drop_null())
    if not len(items) or is_number.mean() < _NEARLY_ALL:
        return "multi_valued"
    sizes = sample.list_sizes(column, separator)
    is_even = np.mean(sizes[sizes > 0] == _vector_size(sample, column, separator)) >= _NEARLY_ALL
    if matches(items, r"^-?\d+$").mean() >= _NEARLY_ALL:
        return (
            "numeric"
            if is_even and any(_has_floats(cells.distinct(column)) for cells in sample.blocks)
            else "multi_valued"
        )
    return "numeric" if is_even else "holds lists of numbers of different lengths"


def _has_floats(lists: pa.Array) -> bool:
    if is_list(lists.type):
        return bool(pa.types.is_floating(lists.type.value_type))
    return is_text(lists.type) and bool(matches(lists[:_ITEMS_LOOKED_AT], r"\d\.").any())


def _member(name: str, features: Features) -> str:
    known = [
        *(feature.column for feature in features.numeric),
        *features.single_fields,
        *features.multi_valued,
        *features.sparse,
    ]
    if found := ColumnNames(known).find(name):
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


def _infer_role(sample: Sample, column: str, times: Floats | None, is_time: bool, separator: str) -> str:
    """One of the roles, or the reason for leaving the column out."""
    if sample.is_marked(column, NAMED_VALUES):
        return "sparse"
    if sample.is_marked(column, ID_LISTS):
        return "multi_valued"
    types = sample.types(column)
    if any(map(pa.types.is_nested, types)):
        is_flat = any(is_list(kind) and not pa.types.is_nested(kind.value_type) for kind in types)
        if not is_flat:
            return "holds objects, which data.sparse reads as named values"
        return _role_of_lists(sample, column, separator)
    if any(pa.types.is_binary(kind) or pa.types.is_duration(kind) for kind in types):
        return "holds bytes or durations"
    coded = sample.coded(column)
    all_counts = coded.counts()
    if np.count_nonzero(all_counts) < 2:
        return "is empty" if all_counts[-1] else "never changes"
    counts = all_counts * coded.is_given

    def share(values: NDArray[np.bool_]) -> float:
        return float(counts[values].sum() / max(int(counts.sum()), 1))

    # A sample of a large table repeats few values even of a useful id.
    distinct = float(np.count_nonzero(counts) / max(int(counts.sum()), 1))
    is_unique = int(counts.sum()) >= _ENOUGH_ROWS and distinct >= (0.98 if len(sample) == sample.total else 1)
    is_padded = _is_padded(coded, counts)
    if (
        share(looks_like_number(coded.texts)) >= _NEARLY_ALL
        and not is_padded
        and (is_time or not sample.is_marked(column, IDS))
    ):
        return _role_of_numbers(sample, column, is_unique, times, is_time)
    if share(looks_like_date(coded.texts)) >= _NEARLY_ALL:
        return "date"
    if _holds_lists(coded, separator):
        return _role_of_lists(sample, column, separator)
    return _ALWAYS_DIFFERENT if is_unique else "categorical"


def _role_of_numbers(sample: Sample, column: str, is_unique: bool, times: Floats | None, is_time: bool) -> str:
    numbers = sample.numbers(column)
    given = ~np.isnan(numbers)
    if not given.any():
        return "numeric"
    if is_time or _TIME_NAME.search(plain_name(column)):
        moments = in_seconds(numbers[given], unit := guess_unit(numbers, may_be_days=False))
        # Seconds near 1970 may as well be a duration; so many milliseconds are hardly one.
        is_date = (moments < 14 * EARLIEST_DATE) & (np.abs(moments) > (EARLIEST_DATE if unit == "seconds" else 0))
        if is_date.mean() >= _NEARLY_ALL and (is_time or unit == "seconds" or np.abs(moments).max() > EARLIEST_DATE):
            return "date"
    values = numbers[given]
    if (values == np.round(values)).all():
        is_id = bool(_ID_NAME.search(re.sub(r"[\s.-]+", "_", column.strip())))
        if np.median(np.abs(values)) >= 2**53:  # as numbers, they would lose digits
            is_id |= all(cells.is_rounded(column) is None for cells in sample.blocks)
        is_counter = np.ptp(values) < 2 * sample.total and len(np.unique(values)) == len(values)
        if is_unique and (is_id or is_counter or (np.diff(values) > 0).all()):
            return "is a row id"
        if is_id:
            return "categorical"
    is_period = not is_time and len(np.unique(values)) <= min(_MOST_PERIODS, len(values) / 4)
    if times is not None and np.ptp(values) and len(values) >= _ENOUGH_ROWS and not is_period:
        in_time_order = values[np.lexsort((values, times[given]))]
        if (np.diff(in_time_order) >= 0).all() and len(np.unique(times[given])) >= len(np.unique(values)):
            return "only grows with time"
    return "numeric"


def _is_padded(coded: Coded, counts: NDArray[np.int64]) -> bool:
    """One 007 among a column's numbers does not make ids of them, unless all have as many digits."""
    if not (padded := counts[matches(coded.texts, r"^0\d+$")].sum()):
        return False
    return bool(padded >= 0.01 * counts.sum() or len(pc.utf8_length(coded.texts.filter(counts > 0)).unique()) == 1)


def _holds_lists(coded: Coded, separator: str) -> bool:
    counts = coded.counts()
    if counts[are_written_lists(coded.texts)].sum() >= _NEARLY_ALL * max(int(counts[:-1].sum()), 1):
        return True
    has_separator = np.asarray(pc.match_substring(coded.texts, separator).fill_null(False))
    return separator != " " and int(counts[has_separator].sum()) > len(coded.codes) / 20


def _typical_days(times: Floats) -> list[float]:
    given = times[~np.isnan(times)] / DAY
    return np.quantile(given, np.arange(1, QUANTILES, 2) / QUANTILES).round().tolist() if len(given) else [0.0]


def _calendar(column: str, times: Floats) -> list[Calendar]:
    """Within a short history, the day and month would only stand for absolute time."""
    times = without_outliers(times[~np.isnan(times)])
    span = float(np.ptp(times)) if len(times) else 0
    useful: dict[CalendarPart, bool] = {
        "hour": bool((times % 86_400).any()),
        "weekday": True,
        "day": span >= YEAR,
        "month": span >= 2 * YEAR,
    }
    return [Calendar(column=column, part=part) for part, is_useful in useful.items() if is_useful]
