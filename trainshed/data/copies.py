"""Keeping copies of a row from being both trained on and held out."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from trainshed.data.cells import NAMED_VALUES, Cells, decoded
from trainshed.data.coded import is_list
from trainshed.data.hashing import Keys
from trainshed.data.key_index import KeyIndex
from trainshed.data.names import ColumnNames, all_columns
from trainshed.data.notation import looks_like_date
from trainshed.data.row_keys import row_keys
from trainshed.data.settings import DataSettings
from trainshed.data.source import Source

_ROWS_LOOKED_AT = 5_000
_ROWS_COMPARED = 20_000
_FILES_LOOKED_AT = 3  # at each end
_MOST_REPEATS = 5  # of a row on average, among columns that still tell rows apart
_LEAST_DISTINCT = 50


def varying_columns(sources: Sequence[Source], settings: DataSettings) -> list[str]:
    """Without those that are constant within each file, as the date of an export is, unless no feature is left."""
    columns = all_columns(source.manifest.columns for source in sources)
    parts = [part for source in sources for part in source.parts()[:1] if part.size > 1]
    constant = set(columns if parts else [])
    for part in parts:
        if constant:
            cells = Cells(part.table())
            constant = {name for name in constant if not cells.has(name) or cells.is_constant(name)}
    varying = [name for name in columns if name not in constant]
    return varying if set(varying) - _outcome(columns, settings) else columns


def is_whole_row(sources: Sequence[Source], columns: list[str]) -> bool:
    """Whether the hash of a row as it is written, which is the quickest, covers just these columns."""
    fields = (field for source in sources for part in source.parts()[:1] for field in part.table().schema)
    has_lists = any(is_list(field.type) and field.metadata != NAMED_VALUES for field in fields)
    return not has_lists and columns == all_columns(source.manifest.columns for source in sources)


def _outcome(columns: list[str], settings: DataSettings) -> set[str | None]:
    return {ColumnNames(columns).find(name) for name in (settings.label, settings.weight) if name}


def telling_columns(sources: Sequence[Source], varying: list[str], settings: DataSettings) -> list[str]:
    """Those that say which row it is, as against on which line it stands, or what its outcome was."""
    parts = [part for source in sources for part in source.parts()[:1]]
    first = Cells(decoded(max(parts, key=lambda part: part.size).table()[:_ROWS_LOOKED_AT]))

    def distinct(among: list[str]) -> int:
        return len(np.unique(row_keys(first, among)))

    incidental = _outcome(varying, settings) | set(map(ColumnNames(varying).find, settings.ignore))
    telling = [name for name in varying if name not in incidental and first.has(name) and not _counts_rows(first, name)]
    if (count := distinct(telling)) < max(len(first) / _MOST_REPEATS, _LEAST_DISTINCT):
        return varying
    for name in telling if len(telling) > 2 else []:  # snapshots in one file
        rest = [other for other in telling if other != name]
        if _is_one_of_few_dates(first, name) and _LEAST_DISTINCT <= distinct(rest) <= 0.75 * count:
            return rest
    return telling


def _counts_rows(cells: Cells, name: str) -> bool:
    if len(cells) < _LEAST_DISTINCT or cells.is_nested(name):
        return False
    head = cells.table[cells.field(name).name][:_LEAST_DISTINCT].to_pylist()
    return any(head[0] in (start, str(start)) for start in (0, 1)) and all(
        str(cell) == str(int(head[0]) + row) for row, cell in enumerate(head)
    )


def _is_one_of_few_dates(cells: Cells, name: str) -> bool:
    if cells.is_nested(name) or len(texts := cells.coded(name).texts[:-1]) * _LEAST_DISTINCT > len(cells):
        return False
    return bool(texts and (texts[0].as_py() or " ")[0].isalnum() and looks_like_date(texts).all())


def _distinct_shares(sources: Sequence[Source], *choices: list[str] | None) -> list[float]:
    """Of the leading rows of the first and last files, by each choice of columns."""
    ends = {*range(len(sources))[:_FILES_LOOKED_AT], *range(len(sources))[-_FILES_LOOKED_AT:]}
    parts = [part for at in ends for part in sources[at].parts()[:1]]
    blocks = [Cells(decoded(part.table()[:_ROWS_COMPARED])) for part in parts]
    keys = (np.concatenate([row_keys(cells, columns) for cells in blocks]) for columns in choices)
    return [len(np.unique(own)) / len(own) for own in keys]


def reveals_copies(sources: Sequence[Source], hashed: list[str] | None, telling: list[str]) -> bool:
    """Whether many rows that differ in the `hashed` columns are the same in the `telling` ones."""
    before, now = _distinct_shares(sources, hashed, telling)
    return now < 0.9 * before


def snapshot_columns(sources: Sequence[Source], settings: DataSettings) -> list[str] | None:
    """Where `data.time` dates snapshots, each of which has a row once, the columns that stay the same between them."""
    time = str(settings.time)
    telling = telling_columns(sources, varying_columns(sources, settings), settings)
    if ColumnNames(telling).find(time):
        return None
    within, across = _distinct_shares(sources, [*telling, time], telling)
    return telling if within >= 0.98 and across < 0.75 else None


def copies_of_held_out(sources: Sequence[Source], columns: list[str]) -> dict[str, NDArray[np.bool_]]:
    """For each training file, which rows a file of `data.valid` or `data.test` has too."""
    training = [source for source in sources if source.side == "train"]
    copies = {source.path: np.zeros(source.manifest.rows, bool) for source in training}
    for side in ("valid", "test"):
        held_out = [source for source in sources if source.side == side and source.manifest.rows]
        headers = [ColumnNames(own) for own in {tuple(source.manifest.columns) for source in held_out}]
        if held_out and (shared := [name for name in columns if all(own.find(name) for own in headers)]):
            keys = [source.row_keys(None, shared) for source in training]
            found = _copies(keys, np.concatenate([source.row_keys(None, shared) for source in held_out]))
            for source, is_copy in zip(training, found, strict=False):
                copies[source.path] |= is_copy
    return copies


def _copies(training: list[Keys], held_out: Keys) -> list[NDArray[np.bool_]]:
    """Nothing where rows repeat by nature: among themselves on both sides, and no more often across."""
    distinct, counts = np.unique(held_out, return_counts=True)
    index = KeyIndex(distinct)
    places = [index.find(keys) for keys in training]
    trained = sum(np.bincount(own[own >= 0], minlength=len(distinct)) for own in places)
    if not (shared := counts[np.asarray(trained) > 0].sum() / len(held_out)):
        return []
    if counts[counts > 1].sum() >= 0.01 * len(held_out):
        own_counts = np.unique(np.concatenate(training), return_counts=True)[1]
        repeating = own_counts[own_counts > 1].sum() / own_counts.sum()
        if shared <= repeating + 3 * np.sqrt(repeating * (1 - repeating) / len(held_out)):
            return []
    is_copy = np.append((counts < 3) | (trained <= counts), False)  # a row that is common on both sides stays
    return [is_copy[own] for own in places]
