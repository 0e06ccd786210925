"""The rows that judged a version and those before it, with the scores from before any model had learnt them.

A version keeps no row, only a hash of what the model takes from it, and where it was.
"""

from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainshed.data.prepare.sample import PartRows
from trainshed.data.splits.lineage import TEST, Splitter
from trainshed.data.splits.row_keys import row_keys
from trainshed.data.splits.selection import Selection
from trainshed.exported import ExportedModel
from trainshed.kinds.evaluation import untouched
from trainshed.runtime.arrays import map_arrays, save_arrays
from trainshed.runtime.columns.cells import Cells
from trainshed.runtime.columns.hashing import Keys, hash_texts
from trainshed.runtime.columns.key_index import KeyIndex
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.storage import publishing

OWN, ANCHOR = "judged.safetensors", "anchor.safetensors"


@dataclass
class JudgedRows:
    keys: Keys  # of the model's columns, so that a row is known whatever becomes of its label
    groups: Keys  # of what the split hashes, which an id's rows and near copies share
    files: Keys  # of the files' names
    places: NDArray[np.int64]  # in those files
    scores: NDArray[np.float32]

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: NDArray[np.int64] | NDArray[np.bool_]) -> "JudgedRows":
        return JudgedRows(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __add__(self, other: "JudgedRows") -> "JudgedRows":
        return JudgedRows(*(np.concatenate([getattr(self, f.name), getattr(other, f.name)]) for f in fields(self)))

    @classmethod
    def of(cls, pieces: list[PartRows], columns: list[str], selection: Selection, scores: Floats) -> "JudgedRows":
        files = [np.repeat(_name_key(part.source.path), len(rows)) for part, rows in pieces]
        places = np.concatenate([part.span.start + rows for part, rows in pieces])
        groups = _groups_of(pieces, selection.splitter)
        return cls(_keys_of(pieces, columns), groups, np.concatenate(files), places, scores.astype(np.float32))

    def sample(self, most: int) -> "JudgedRows":
        return self[np.sort(np.random.default_rng(0).permutation(len(self))[:most])]

    def find(self, keys: Keys) -> NDArray[np.int64]:
        """-1 for a row that it lacks."""
        distinct, first = np.unique(self.keys, return_index=True)
        return np.append(first, -1)[KeyIndex(distinct).find(keys)]

    def still_in(self, selection: Selection, columns: list[str]) -> tuple["JudgedRows", list[PartRows]]:
        """Those that are where they were, in the order of the pieces that hold them."""
        chosen, pieces = [np.zeros(0, np.int64)], []
        for part in selection.parts():
            is_inside = (self.places >= part.span.start) & (self.places < part.span.stop)
            if len(own := np.flatnonzero(is_inside & (self.files == _name_key(part.source.path)))):
                own = own[np.unique(self.places[own], return_index=True)[1]]
                own = own[_keys_of([(part, self.places[own] - part.span.start)], columns) == self.keys[own]]
                chosen.append(own)
                pieces += [(part, self.places[own] - part.span.start)] if len(own) else []
        return self[np.concatenate(chosen)], pieces

    def write(self, file: Path) -> None:
        with publishing(file) as draft:
            save_arrays(vars(self), draft)

    @classmethod
    def read(cls, file: Path) -> "JudgedRows | None":
        return cls(**map_arrays(file)) if file.exists() else None


def as_judged(model: ExportedModel, pieces: list[PartRows], scores: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """On the rows that judged it, a refitted model stands by the scores that it had then."""
    is_fair, splitter = untouched(model, pieces), model.lineage.splitter
    is_trained = np.concatenate([np.full(len(rows), part.source.split == "train") for part, rows in pieces])
    is_later = is_fair & is_trained & bool(splitter.time)
    if not model.lineage.refitted or is_later.all() or not (judged := JudgedRows.read(model.data / OWN)):
        return scores, is_fair
    places, scores = np.where(is_later, -1, judged.find(_keys_of(pieces, model.features.columns))), scores.copy()
    scores[places >= 0] = judged.scores[places[places >= 0]]
    if TEST in model.lineage.refitted and judged.groups.any() and is_fair.any():
        is_fair &= ~np.isin(_groups_of(pieces, splitter), judged.groups)
    return scores, is_fair | (places >= 0)


def _keys_of(pieces: list[PartRows], columns: list[str]) -> Keys:
    return np.concatenate([row_keys(Cells(part.table(rows)), columns) for part, rows in pieces])


def _groups_of(pieces: list[PartRows], splitter: Splitter) -> Keys:
    """Zeros where the split keeps no rows together."""
    if splitter.time or not (splitter.id or splitter.hashed):
        return np.zeros(sum(len(rows) for _, rows in pieces), np.uint64)
    return np.concatenate(
        [part.source.row_keys(splitter.id, splitter.hashed)[part.span][rows] for part, rows in pieces]
    )


def _name_key(path: str) -> Keys:
    """The folder may move."""
    return hash_texts(pa.array([Path(path).name]))
