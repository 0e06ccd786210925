"""Learning, once for each column, how the training files write it."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow.compute as pc

from trainshed.runtime.columns.cells import Cells
from trainshed.runtime.columns.coded import is_text
from trainshed.runtime.columns.epochs import guess_unit, span_of
from trainshed.runtime.columns.notation import Notation, TimeUnit, has_any
from trainshed.runtime.reading import plain_name


def pooled_notation(files: Iterable[Mapping[str, Mapping[str, str]]], columns: Iterable[str]) -> dict[str, Notation]:
    """What the files that settle a column's decimal mark, or order of day and month, agree on."""
    said: dict[tuple[str, str], set[str]] = {}
    for file in files:
        for name, facts in file.items():
            for key in (
                facts.keys() & {"decimal", "day_first"} if facts.get("decimal") != "?" else facts.keys() & {"day_first"}
            ):
                said.setdefault((plain_name(name), key), set()).add(facts[key])

    def agreed(column: str, key: str) -> str | None:
        values = said.get((plain_name(column), key), set())
        return next(iter(values)) if len(values) == 1 else None

    orders = {"True": True, "False": False, None: None}
    return {
        column: Notation(decimal=agreed(column, "decimal"), day_first=orders[agreed(column, "day_first")])
        for column in columns
    }


def of_numbers(blocks: Sequence[Cells], column: str, is_told: bool) -> Notation:
    """Seeing decimal points says nothing of what a comma would mean, unless the recipe `is_told` the mark."""
    if (decimal := blocks[0].trained[column].decimal) is None:
        return Notation()
    other = "," if decimal == "." else "."
    is_grouped = is_told or any(
        has_any(cells.distinct(column), pc.match_substring, other)
        for cells in blocks
        if cells.notation(column, "decimal") == decimal and is_text(cells.distinct(column).type)
    )
    return Notation(decimal=decimal, thousands=other if is_grouped else None)


def of_times(blocks: Sequence[Cells], column: str, day_first: bool | None, may_be_days: bool = True) -> Notation:
    """Files may differ in their unit. The notation has that of the most values, unless most are written as dates."""
    counts: dict[TimeUnit | None, int] = {}
    times = []
    for cells in blocks:
        numbers = cells.time_numbers(column)
        unit = guess_unit(numbers, may_be_days) if len(numbers) * 2 >= len(cells.coded(column).texts) - 1 > 0 else None
        counts[unit] = counts.get(unit, 0) + len(cells)
        known = {**cells.trained, column: Notation(day_first=day_first, unit=unit)}
        times.append(Cells(cells.table, known).times(column))
    return Notation(day_first=day_first, unit=max(counts, key=counts.__getitem__), span=span_of(np.concatenate(times)))


def of_ids(blocks: Sequence[Cells], column: str) -> Notation:
    return Notation(has_rounded_ids=any(cells.is_rounded(column) is not None for cells in blocks))
