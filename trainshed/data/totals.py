"""Finding the rows under a spreadsheet's table that sum it up, and are no examples."""

import re

import numpy as np

from trainshed.data.cells import Cells
from trainshed.data.source import Part, Source

_WORD = re.compile(r"(?i)\s*(grand |sub-?)?(totals?|sum|average|mean|summe|gesamt)\b.{0,12}")
_LAST_ROWS = 3


def totals_rows(source: Source, label: str) -> list[tuple[Part, int]]:
    """Rows with a label, at the end of each sheet or file, that hold a word such as Total or the labels' sum."""
    found = []
    if not source.manifest.has_optional_columns and source.manifest.reading.format not in ("criteo", "mlperf"):
        sheets: dict[str, list[Part]] = {}
        for part in source.parts():
            sheets.setdefault(part.manifest.parts[part.index].member, []).append(part)
        for parts in sheets.values():
            with parts[-1].blamed():
                found += [(parts[-1], row) for row in _at_the_end(parts, label)]
    return found


def _at_the_end(parts: list[Part], label: str) -> list[int]:
    cells = Cells(parts[-1].table())
    if not cells.has(label) or cells.is_nested(label) or (first := len(cells) - _LAST_ROWS) < _LAST_ROWS:
        return []
    coded, rows = cells.coded(label), []
    for row, record in enumerate(cells.table[first:].to_pylist(), first):
        if coded.texts[coded.codes[row]].is_valid:
            is_odd = coded.codes[row] not in coded.codes[:first]
            words = [name for name, cell in record.items() if isinstance(cell, str) and _WORD.fullmatch(cell)]
            is_named = any((own := cells.coded(name).codes)[row] not in own[:first] for name in words)
            if (is_named and (is_odd or None in record.values())) or (is_odd and _is_sum(parts, cells, label, row)):
                rows.append(row)
    return rows


def _is_sum(parts: list[Part], cells: Cells, label: str, row: int) -> bool:
    labels = cells.numbers(label)
    above = labels[:row][~np.isnan(labels[:row])]
    if np.count_nonzero(above) < 3 or not (len(parts) == 1 or abs(labels[row]) > np.abs(above).max()):
        return False
    total = above.sum() + sum(np.nansum(Cells(part.table()).numbers(label)) for part in parts[:-1])
    return bool(total and abs(labels[row] - total) <= 1e-6 * abs(total))
