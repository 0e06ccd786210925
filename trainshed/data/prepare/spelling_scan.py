"""Going through the files' ids for those whose spelling a model has to keep."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd
import pyarrow as pa

from trainshed.data.source import Part
from trainshed.runtime.columns.cells import Cells
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.encoding.features import Features
from trainshed.runtime.encoding.spellings import Spellings, odd_spellings
from trainshed.runtime.parallel import ordered_map

# A part, with its name for each of the features' columns that it has under another.
Scanned = tuple[Part, Mapping[str, str | None]]


def _ids(features: Features, scanned: Scanned, fields: Sequence[int]) -> Iterator[tuple[int, pa.Array]]:
    """Distinct ones, among which is a null if a cell is empty."""
    part, names = scanned
    cells = Cells(part.table(), features.notation)
    for field in fields:
        column = features.fields[field]
        if (name := names.get(column, column)) is None or not cells.has(name):
            continue
        with part.blamed():
            if column in features.multi_valued:
                bag = cells.lists(name, features.value_separator)
                yield field, bag.ids.texts[:-1] if bag.sizes.all() else bag.ids.texts
            else:
                coded = cells.coded(name)
                yield field, coded.texts if cells.table[cells.field(name).name].null_count else coded.texts[:-1]


def scan_spellings(features: Features, parts: Sequence[Scanned], parent: Encoder | None) -> Spellings:
    spellings, fields = parent.spellings if parent else Spellings(), features.respelt_fields

    def odd_in(scanned: Scanned) -> list[tuple[int, pd.DataFrame]]:
        found = ((field, odd_spellings(ids, features.has_gaps)) for field, ids in _ids(features, scanned, fields))
        return [(field, odd.assign(file=files[scanned[0].source.path])) for field, odd in found if len(odd)]

    files = {part.source.path: number for number, (part, _) in enumerate(parts)}
    by_field: dict[int, list[pd.DataFrame]] = {}
    for found in ordered_map(odd_in, parts if fields else []):
        for field, odd in found:
            by_field.setdefault(field, []).append(odd)
    for field, odds in by_field.items():
        plain = ((files[part[0].source.path], ids) for part in parts for _, ids in _ids(features, part, [field]))
        odd = pd.concat(odds, ignore_index=True).drop_duplicates()
        spellings = spellings.learn(field, odd, plain, parent.vocabulary if parent else None)
    return spellings
