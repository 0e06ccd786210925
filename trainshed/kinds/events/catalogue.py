"""Building a recommender's catalogue from its encoded events, its tables, and what its parent knew."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from trainshed.data.files import Split
from trainshed.data.prepare.inference import fit_attributes
from trainshed.data.prepare.sample import PartRows, Sample
from trainshed.data.prepare.spelling_scan import Scanned, scan_spellings
from trainshed.data.prepare.tally import BlockIds, Tally, renumber
from trainshed.data.settings import DataSettings, TableSettings
from trainshed.data.source import Part
from trainshed.data.splits.lineage import UNUSED
from trainshed.data.splits.selection import Selection
from trainshed.runtime.columns.cells import Cells, with_columns
from trainshed.runtime.columns.names import ColumnNames, all_columns, as_named
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.encoding.events import (
    EARLIER,
    ENTITY_TYPES,
    NEW,
    TESTED,
    VALIDATED,
    WITHHELD,
    Catalogue,
    Entities,
    EntityType,
    Events,
    Numbering,
    Numbers,
)
from trainshed.runtime.encoding.features import Features
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.encoding.target import Target
from trainshed.runtime.encoding.vocabulary import Vocabulary
from trainshed.runtime.errors import FileError, listing


def _table_parts(selection: Selection, kind: EntityType) -> list[Part]:
    return [part for source in selection.tables if source.split == kind for part in source.parts()]


def _tallied(tally: Tally, encoder: Encoder, cells: Cells) -> Rows:
    ids = BlockIds(len(encoder.features.fields))
    rows = replace(encoder, vocabulary=ids).encode(cells)
    ids.count(rows, ~cells.bad)
    tally.add(ids, rows)
    return rows


def listed_ids(features: Features, selection: Selection, settings: DataSettings) -> list[Scanned]:
    """The parts of the tables, each with its column of users or of items."""
    return [
        (part, dict.fromkeys(features.categorical) | {column: getattr(settings, kind).id or column})
        for kind, column in zip(ENTITY_TYPES, features.categorical, strict=True)
        for part in _table_parts(selection, kind)
    ]


def tally_listed(tally: Tally, encoder: Encoder, selection: Selection, settings: DataSettings) -> None:
    """Those in the tables get a number too, though they may have no event yet."""
    for part, names in listed_ids(encoder.features, selection, settings):
        with part.cells() as cells:
            ids = {column: cells.coded(name) for column, name in names.items() if name}
        listed = pa.table({column: coded.texts.take(coded.codes) for column, coded in ids.items()})
        _tallied(tally, encoder, Cells(with_columns(listed, encoder.features.categorical)))


def build_catalogue(
    splits: Mapping[Split, Rows],
    encoder: Encoder,
    selection: Selection,
    settings: DataSettings,
    parent: Catalogue | None,
) -> Catalogue:
    numbering = Numbering(encoder)
    users, items = (
        _entities(kind, numbering, encoder.features, selection, settings, getattr(parent, kind, None))
        for kind in ENTITY_TYPES
    )
    blocks = []
    if parent:
        # Held-out files are held out again, and must not have become history.
        renamed = [EARLIER, EARLIER, -1 if settings.valid else EARLIER, -1 if settings.test else WITHHELD, WITHHELD]
        before = replace(parent.events, splits=np.array(renamed, np.int8)[parent.events.splits])
        before = before.where(before.splits >= 0)
        blocks.append((before.users, before.items, before.labels, before.splits))
    for rows, split in zip(splits.values(), (NEW, VALIDATED, TESTED), strict=True):
        numbers = [numbering.numbers[rows.ids[:, field]] for field in (0, 1)]
        blocks.append((numbers[0], numbers[1], rows.labels.astype(np.float32), np.full(len(rows), split, np.int8)))
    columns = [np.concatenate(column) for column in zip(*blocks, strict=True)]
    return Catalogue(users, items, Events.of(columns[0], columns[1], columns[2], columns[3], len(users)))


def _descriptions(
    kind: EntityType, numbering: Numbering, column: str, selection: Selection, table: TableSettings
) -> list[tuple[PartRows, Numbers]]:
    """The row that describes each, which is the last in its table or among the events, with its number."""
    parts = _table_parts(selection, kind) if table.path else selection.parts() if table.declared else []
    is_described, found = np.arange(numbering.count(kind)) == 0, []
    for part in reversed(parts):
        rows = np.arange(part.size) if table.path else np.flatnonzero(selection.splits(part) != UNUSED)
        if len(rows):
            with part.cells(rows) as cells:
                numbers, last = np.unique(numbering.read(kind, cells, table.id or column)[::-1], return_index=True)
            chosen = np.flatnonzero(~is_described[numbers])
            chosen = chosen[np.argsort(-last[chosen])]
            is_described[numbers] = True
            found += [((part, rows[::-1][last[chosen]]), numbers[chosen])] * bool(len(chosen))
    return found


def _attribute_features(
    pieces: list[PartRows], column: str, table: TableSettings, target: Target, settings: DataSettings
) -> Features:
    if not pieces:
        return Features(target=target)
    present = all_columns(part.manifest.columns for part, _ in pieces)
    for name in [*table.declared, *table.ignore]:
        if not ColumnNames(present).find(name):
            raise FileError(pieces[0][0].source.path, f"no column {name!r}; there are: {listing(present)}")
    present = as_named(present, [*table.declared, *table.ignore, table.id or column])
    taken = {table.id or column, *table.ignore}
    columns = [name for name in present if name not in taken] if table.path else list(table.declared)
    features = fit_attributes(Sample(pieces, present), columns, table.declared, target, settings)
    features.left_out |= dict.fromkeys(table.ignore, "is under ignore")
    return features


def _entities(
    kind: EntityType,
    numbering: Numbering,
    events: Features,
    selection: Selection,
    settings: DataSettings,
    parent: Entities | None,
) -> Entities:
    table, column = getattr(settings, kind) or TableSettings(), events.categorical[ENTITY_TYPES.index(kind)]
    found = _descriptions(kind, numbering, column, selection, table)
    pieces, earlier = [piece for piece, _ in found], parent.encoder if parent else None
    features = earlier.features if earlier else _attribute_features(pieces, column, table, events.target, settings)
    spellings = scan_spellings(features, [(part, {}) for part, _ in pieces], earlier)
    encoder = Encoder(features, earlier.vocabulary if earlier else Vocabulary(len(features.fields)), spellings)
    tally = Tally(encoder.vocabulary)
    blank = Cells(with_columns(pa.table({"": [None]}), features.columns))
    blocks, places = [_tallied(tally, encoder, blank)], np.zeros(numbering.count(kind), np.int64)
    if parent:
        places[: len(parent)] = np.where(parent.is_described, 1 + np.arange(len(parent)), 0)
        blocks.append(parent.rows)
    for (part, rows), numbers in found:
        with part.cells(rows) as cells:
            blocks.append(_tallied(tally, encoder, cells))
        places[numbers[~cells.bad]] = sum(map(len, blocks[:-1])) + np.flatnonzero(~cells.bad)
    vocabulary, indices = tally.settle(settings.min_count)
    described = Rows.joined(blocks)[places]
    renumber(described, indices)
    return Entities(
        Encoder(features, vocabulary, spellings.of_known_ids(vocabulary)), described, (places > 0).astype(np.uint8)
    )
