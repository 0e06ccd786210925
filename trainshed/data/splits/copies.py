"""Keeping copies of a row from being both trained on and held out."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from trainshed.data.settings import DataSettings
from trainshed.data.source import Source
from trainshed.data.splits.row_keys import row_keys
from trainshed.runtime.columns.cells import NAMED_VALUES, Cells, decoded
from trainshed.runtime.columns.coded import is_list
from trainshed.runtime.columns.hashing import Keys, hash_texts
from trainshed.runtime.columns.key_index import KeyIndex
from trainshed.runtime.columns.names import ColumnNames, all_columns

_ROWS_COMPARED = 200_000
_FILES_LOOKED_AT = 3  # at each end
_MOST_ANCHORS = 5
_LEAST_DISTINCT = 100
_LEAST_AGREEMENT = 0.7  # beyond chance


def varying_columns(sources: Sequence[Source]) -> list[str]:
    """Without those that are constant within each file, as the date of an export is, if the rest tell rows apart."""
    columns = all_columns(source.manifest.columns for source in sources)
    parts = [part for source in sources for part in source.parts()[:1] if part.size > 1]
    constant = set(columns if parts else [])
    for part in parts:
        if constant:
            cells = Cells(part.table())
            constant = {name for name in constant if not cells.has(name) or cells.is_constant(name)}
    if not constant:
        return columns
    varying = [name for name in columns if name not in constant]
    keys = row_keys(Cells(decoded(parts[0].table()[: 10 * _LEAST_DISTINCT])), varying)
    return varying if len(np.unique(keys)) > len(keys) / 2 else columns


def is_whole_row(sources: Sequence[Source], columns: list[str]) -> bool:
    """Whether the hash of a row as it is written, which is the quickest, covers just these columns."""
    fields = (field for source in sources for part in source.parts()[:1] for field in part.table().schema)
    has_lists = any(is_list(field.type) and field.metadata != NAMED_VALUES for field in fields)
    return not has_lists and columns == all_columns(source.manifest.columns for source in sources)


def identifying_columns(sources: Sequence[Source], settings: DataSettings) -> list[str]:
    """Where many rows are near copies with one label, as in snapshots of customers, what the copies have in common.

    Rows are paired by a column of many values. They are copies if their labels and most other columns agree too.
    """
    ends = sorted({*range(len(sources))[:_FILES_LOOKED_AT], *range(len(sources))[-_FILES_LOOKED_AT:]})
    parts = [part for at in ends for part in sources[at].parts()[:1]]
    blocks = [Cells(part.table()[: _ROWS_COMPARED // len(parts)]) for part in parts]
    if not (settings.label and blocks) or settings.format in ("criteo", "mlperf", "vw"):
        return []
    largest = max(blocks, key=len)
    if not largest.has(settings.label):
        return []
    columns = [name for name in largest.table.column_names if name != largest.find(settings.label)]

    @cache
    def keys(name: str) -> Keys:
        return np.concatenate([_value_keys(cells, name) for cells in blocks])

    sizes = {name: len(largest.distinct(name).unique()) for name in columns if not largest.is_nested(name)}
    for anchor in sorted(sizes, key=sizes.__getitem__, reverse=True)[:_MOST_ANCHORS]:
        if sizes[anchor] < _LEAST_DISTINCT:
            break
        order = np.argsort(keys(anchor), kind="stable")
        repeats = np.flatnonzero(np.diff(keys(anchor)[order]) == 0)
        pairs = order[repeats], order[repeats + 1]
        if (
            len(repeats) < max(_LEAST_DISTINCT, len(order) / 50)
            or not _agreement(keys(settings.label), pairs) > _LEAST_AGREEMENT
        ):
            continue
        found = {name: _agreement(keys(name), pairs) for name in columns if name != anchor}
        found = {name: share for name, share in found.items() if not np.isnan(share)}
        if found and 2 * sum(share > _LEAST_AGREEMENT for share in found.values()) >= len(found):
            # Values of the anchor that meet by chance lower every column's agreement alike.
            least = 0.98 * max(found.values())
            return [name for name in columns if name == anchor or found.get(name, 0) >= least]
    return []


def _value_keys(cells: Cells, name: str) -> Keys:
    if not cells.has(name) or cells.is_nested(name):
        return row_keys(cells, [name])
    return hash_texts((coded := cells.coded(name)).texts).take(coded.codes)


def _agreement(keys: Keys, pairs: tuple[NDArray[np.int64], NDArray[np.int64]]) -> float:
    """Cohen's kappa: 1 if each pair has one value, 0 if no more do than by chance, and NaN for a constant."""
    first, second = keys[pairs[0]], keys[pairs[1]]
    chance = np.sum((np.unique(np.append(first, second), return_counts=True)[1] / (2 * len(first))) ** 2)
    return float((np.mean(first == second) - chance) / (1 - chance or np.nan))


def copies_of_held_out(sources: Sequence[Source], settings: DataSettings) -> dict[str, NDArray[np.bool_]]:
    """For each training file, which rows a file of `data.valid` or `data.test` has too."""
    training = [source for source in sources if source.split == "train"]
    copies = {source.path: np.zeros(source.manifest.rows, bool) for source in training}
    for split in ("valid", "test"):
        if not (held_out := [source for source in sources if source.split == split and source.manifest.rows]):
            continue
        identifying = identifying_columns([*training, *held_out], settings)
        headers = [ColumnNames(header) for header in {tuple(source.manifest.columns) for source in held_out}]
        wanted = identifying or _compared_columns(training, settings)
        if shared := [name for name in wanted if all(header.find(name) for header in headers)]:
            keys = [source.row_keys(None, shared) for source in training]
            theirs = np.concatenate([source.row_keys(None, shared) for source in held_out])
            for source, is_copy in zip(training, _copies(keys, theirs, not identifying), strict=False):
                copies[source.path] |= is_copy
    return copies


def _compared_columns(training: Sequence[Source], settings: DataSettings) -> list[str]:
    first = Cells(next(part for source in training for part in source.parts()).table()[:_LEAST_DISTINCT])
    ignored = set(map(first.find, settings.ignore))
    return [name for name in varying_columns(training) if name not in ignored and not _counts_rows(first, name)]


def _counts_rows(cells: Cells, name: str) -> bool:
    if len(cells) < _LEAST_DISTINCT or not cells.has(name) or cells.is_nested(name):
        return False
    head = list(map(str, cells.table[cells.field(name).name].to_pylist()))
    return head[0].isdecimal() and head == list(map(str, range(int(head[0]), int(head[0]) + len(head))))


def _copies(training: list[Keys], held_out: Keys, may_repeat: bool) -> list[NDArray[np.bool_]]:
    """Nothing where rows repeat by nature: no more often across the splits than among the training rows."""
    distinct, counts = np.unique(held_out, return_counts=True)
    index = KeyIndex(distinct)
    places = [index.find(keys) for keys in training]
    trained = sum(np.bincount(place[place >= 0], minlength=len(distinct)) for place in places)
    if not (shared := counts[np.asarray(trained) > 0].sum() / len(held_out)):
        return []
    if not may_repeat:
        return [place >= 0 for place in places]
    own_counts = np.unique(np.concatenate(training), return_counts=True)[1]
    repeating = own_counts[own_counts > 1].sum() / own_counts.sum()
    if shared <= repeating + 3 * np.sqrt(repeating * (1 - repeating) / len(held_out)):
        return []
    is_copy = np.append((counts < 3) | (trained <= counts), False)  # a row that is common in both splits stays
    return [is_copy[place] for place in places]
