"""Encoded rows as plain arrays, in memory or mapped from disk."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from trainshed.runtime.storage import Record


@dataclass
class Rows:
    numbers: NDArray[np.float32]  # [rows, numeric columns], scaled; 0 where missing
    bins: NDArray[np.uint8]  # [rows, numeric columns]; 0 where missing
    ids: NDArray[np.int32]  # [rows, single-valued fields], indices into the vocabulary
    bag_sizes: NDArray[np.int32]  # [rows, multi-valued fields], each at least 1
    bag_ends: NDArray[np.int64]  # [rows], where each row's values end in bag_ids
    bag_ids: NDArray[np.int32]
    labels: NDArray[np.float64]  # the class's index, or the number itself
    weights: NDArray[np.float32]
    bag_values: NDArray[np.float32] | None = None  # beside bag_ids, where a column has named values or free text
    unclipped: NDArray[np.float32] | None = None  # for trees: the clipped numbers as written, then the moments

    def __len__(self) -> int:
        return len(self.labels)

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {
            field.name: getattr(self, field.name) for field in fields(self) if getattr(self, field.name) is not None
        }

    def __getitem__(self, rows: slice | NDArray[np.integer]) -> "Rows":
        """A slice is a view; an array of positions makes a copy."""

        def pick(array: NDArray[Any]) -> NDArray[Any]:
            return array[rows] if isinstance(rows, slice) else array.take(rows, axis=0)

        arrays = self.arrays()
        listed = {name: arrays.pop(name) for name in ("bag_ids", "bag_values") if name in arrays}
        picked = {name: pick(array) for name, array in arrays.items()}
        if not self.bag_sizes.shape[1]:
            return Rows(**picked, **listed)
        sizes = picked["bag_sizes"].sum(axis=1)
        old_ends, picked["bag_ends"] = picked["bag_ends"], np.cumsum(sizes)
        places: slice | NDArray[np.int64]
        if isinstance(rows, slice) and rows.step is None and len(sizes):
            places = slice(old_ends[0] - sizes[0], old_ends[-1])
        else:
            places = np.repeat(old_ends - picked["bag_ends"], sizes) + np.arange(sizes.sum())
        return Rows(**picked, **{name: array[places] for name, array in listed.items()})

    def runs(self, length: int) -> Iterator["Rows"]:
        return (self[start : start + length] for start in range(0, len(self), length))

    @staticmethod
    def joined(blocks: Sequence["Rows"]) -> "Rows":
        arrays = [block.arrays() for block in blocks]
        rows = Rows(**{name: np.concatenate([block[name] for block in arrays]) for name in arrays[0]})
        rows.bag_ends = np.cumsum(rows.bag_sizes.sum(axis=1))
        return rows


class ArrayInfo(Record):
    dtype: str
    shape: list[int]


class StoredRows(Record):
    """Rows on disk: one headerless file for each array."""

    name: str
    arrays: dict[str, ArrayInfo] = {}

    def __len__(self) -> int:
        return self.arrays["labels"].shape[0] if self.arrays else 0

    def append(self, folder: Path, rows: Rows) -> None:
        earlier_values = self.arrays["bag_ids"].shape[0] if self.arrays else 0
        for name, array in (rows.arrays() | {"bag_ends": rows.bag_ends + earlier_values}).items():
            info = self.arrays.setdefault(name, ArrayInfo(dtype=array.dtype.str, shape=[0, *array.shape[1:]]))
            info.shape[0] += len(array)
            with (folder / f"{self.name}.{name}").open("ab") as stream:
                stream.write(np.ascontiguousarray(array).reshape(-1).data)

    def open(self, folder: Path, mode: Literal["c", "r+"] = "c") -> Rows:
        """By default copy-on-write, since torch and numba want arrays that they could write to."""

        def mapped(name: str, info: ArrayInfo) -> NDArray[Any]:
            if 0 in info.shape:
                return np.zeros(info.shape, info.dtype)
            return np.asarray(np.memmap(folder / f"{self.name}.{name}", info.dtype, mode, shape=tuple(info.shape)))

        return Rows(**{name: mapped(name, info) for name, info in self.arrays.items()})
