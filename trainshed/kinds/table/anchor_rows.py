"""A sample of the rows that have judged a model's versions, with the scores from before any had learnt them.

A version keeps no row, only where it was, and a hash by which to tell that it is still there.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainshed.data.prepare.sample import PartRows
from trainshed.data.splits.row_keys import row_keys
from trainshed.data.splits.selection import Selection
from trainshed.runtime.arrays import map_arrays, save_arrays
from trainshed.runtime.columns.cells import Cells
from trainshed.runtime.columns.hashing import Keys, hash_texts
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.storage import publishing

ANCHOR_ROWS = 2_500
_FILE = "anchor.safetensors"
_ADDED_ROWS = 250  # by each version, once it is full
MOST_PARTS = 20  # each takes time to read


@dataclass
class AnchorRows:
    keys: Keys  # of the model's columns
    files: Keys  # of the files' names, since their folder may move
    places: NDArray[np.int64]  # in those files
    scores: NDArray[np.float32]

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: NDArray[np.int64]) -> "AnchorRows":
        return AnchorRows(**{name: array[rows] for name, array in vars(self).items()})

    @classmethod
    def of(cls, pieces: list[PartRows], columns: list[str], scores: Floats) -> "AnchorRows":
        return cls(
            np.concatenate([_keys(piece, columns) for piece in pieces]),
            np.concatenate([np.repeat(_name_key(part.source.path), len(rows)) for part, rows in pieces]),
            np.concatenate([part.span.start + rows for part, rows in pieces]),
            scores.astype(np.float32),
        )

    def after(self, older: "AnchorRows") -> "AnchorRows":
        """The older rows thin out."""
        older = older._sample(ANCHOR_ROWS - min(len(self), _ADDED_ROWS))
        own = vars(self._sample(ANCHOR_ROWS - len(older)))
        return AnchorRows(**{name: np.concatenate([array, own[name]]) for name, array in vars(older).items()})

    def _sample(self, most: int) -> "AnchorRows":
        return self[np.sort(np.random.default_rng(0).permutation(len(self))[:most])]

    def places_in(self, path: str) -> list[int]:
        return list(self.places[self.files == _name_key(path)].tolist())

    def still_in(self, selection: Selection, columns: list[str]) -> tuple["AnchorRows", list[PartRows]]:
        """Those that are where they were, in the order of the pieces that hold them."""
        found = []
        for part in selection.parts():
            is_inside = (self.places >= part.span.start) & (self.places < part.span.stop)
            if len(own := np.flatnonzero(is_inside & (self.files == _name_key(part.source.path)))):
                found.append((part, own[np.unique(self.places[own], return_index=True)[1]]))
        chosen, pieces = [np.zeros(0, np.int64)], []
        for part, own in sorted(found, key=lambda entry: -len(entry[1]))[:MOST_PARTS]:
            own = own[_keys((part, self.places[own] - part.span.start), columns) == self.keys[own]]
            chosen.append(own)
            pieces += [(part, self.places[own] - part.span.start)] if len(own) else []
        return self[np.concatenate(chosen)], pieces

    def write(self, folder: Path) -> None:
        with publishing(folder / _FILE) as draft:
            save_arrays(vars(self), draft)

    @classmethod
    def read(cls, folder: Path) -> "AnchorRows | None":
        return cls(**map_arrays(folder / _FILE)) if (folder / _FILE).exists() else None


def _keys(piece: PartRows, columns: list[str]) -> Keys:
    return row_keys(Cells(piece[0].table(piece[1])), columns)


def _name_key(path: str) -> Keys:
    return hash_texts(pa.array([Path(path).name]))
