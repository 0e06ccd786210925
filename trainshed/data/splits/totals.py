"""Finding the rows under a spreadsheet's table that sum it up, and are no examples."""

import re

import numpy as np

from trainshed.data.source import Part, Source
from trainshed.runtime.columns.cells import Cells

_WORD = re.compile(r"(?i)\s*(\w+ |sub-?)?(totals?|sum|average|mean|all|overall|summe|gesamt)\W*")
_LAST_ROWS = 3
_MOST_CLASSES = 10


def totals_rows(source: Source, label: str) -> list[tuple[Part, int]]:
    """Rows with a label, at either end of each sheet or file, that are named Total or hold the labels' sum."""
    found = []
    if not source.manifest.has_optional_columns and not source.manifest.reading.traits.has_exact_ids:
        sheets: dict[str, list[Part]] = {}
        for part in source.parts():
            sheets.setdefault(part.manifest.parts[part.index].member, []).append(part)
        for parts in sheets.values():
            for part, rows in ((parts[0], range(1)), (parts[-1], range(parts[-1].size)[-_LAST_ROWS:])):
                with part.blamed():
                    found += [(part, row) for row in _among(rows, part, parts, label)]
    return found


def _among(rows: range, part: Part, sheet: list[Part], label: str) -> list[int]:
    cells = Cells(part.table())
    if not cells.has(label) or cells.is_nested(label) or len(cells) < 2 * _LAST_ROWS:
        return []

    def is_new(column: str, row: int) -> bool:
        codes = cells.coded(column).codes
        return codes[row] not in np.delete(codes, rows)

    found, coded = [], cells.coded(label)
    for row, record in zip(rows, cells.table[rows.start : rows.stop].to_pylist(), strict=True):
        if coded.is_null[coded.codes[row]]:
            continue
        words = [name for name, cell in record.items() if isinstance(cell, str) and _WORD.fullmatch(cell)]
        is_named, is_odd = any(is_new(name, row) for name in words), is_new(label, row)
        is_bare = 2 * list(record.values()).count(None) >= len(record)
        is_no_class = is_odd and len(coded.texts) <= min(_MOST_CLASSES + _LAST_ROWS, len(cells) / 2)
        if (is_named and (is_bare or is_no_class)) or (
            is_odd and _sums_up(cells, rows, row, sheet, part, label, is_named or is_no_class)
        ):
            found.append(row)
    return found


def _sums_up(cells: Cells, rows: range, row: int, sheet: list[Part], part: Part, label: str, may_be_mean: bool) -> bool:
    """The row's label is the others' sum, or their mean."""
    labels = cells.numbers(label)
    value, others = labels[row], labels[:row] if rows.start else labels[1:]
    others = others[~np.isnan(others)]
    if np.count_nonzero(others) < 3 or not (may_be_mean or abs(value) > np.abs(others).max()):
        return False
    others = np.concatenate([others, *(Cells(other.table()).numbers(label) for other in sheet if other is not part)])
    candidates = [np.nansum(others), *[np.nanmean(others)] * may_be_mean]
    return bool(np.isclose(value, candidates, rtol=1e-3 if may_be_mean else 1e-6).any())
