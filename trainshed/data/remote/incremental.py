"""Bringing a copy to match its query, by reading only the ranges that differ.

Rows that the copy lacks go into new files, whatever their range, so that a retrain checks them as an arrival. An old
file changes only by losing rows. Beside each file lie its rows' marks: their ranges and checksums. A file without
marks, as an interrupted run may leave it, is compared row by row and gets them back.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow.parquet
import xxhash
from numpy.typing import NDArray

from trainshed.data.places import SqlSource
from trainshed.data.remote.database import Database, Row, as_text, table_of
from trainshed.data.remote.ranges import NULL_RANGE, Ranges, Totals
from trainshed.runtime.errors import InputError
from trainshed.runtime.storage import publishing

_MARK = np.dtype([("range", "<i4"), ("checksum", "<i8")])
_NO_RANGE = NULL_RANGE - 1

Marks = NDArray[np.void]


def _unmarked(rows: int) -> Marks:
    return np.full(rows, np.array((_NO_RANGE, 0), _MARK))


def _marks_file(file: Path) -> Path:
    return file.with_name(f".{file.stem}.npy")


def _read_marks(file: Path) -> Marks:
    if not _marks_file(file).exists():
        return _unmarked(pyarrow.parquet.read_metadata(file).num_rows)
    marks: Marks = np.load(_marks_file(file))
    return marks


def _write_marks(file: Path, marks: Marks) -> None:
    with publishing(_marks_file(file)) as draft:
        np.save(draft, marks)


def _write(file: Path, table: pyarrow.Table, marks: Marks) -> None:
    _marks_file(file).unlink(missing_ok=True)
    if not len(table):
        file.unlink()
        return
    with publishing(file) as draft:
        pyarrow.parquet.write_table(table, draft)
    _write_marks(file, marks)


def _read_table(file: Path) -> pyarrow.Table:
    with pyarrow.parquet.ParquetFile(file) as opened:
        return opened.read()


def _totals(files: list[Path], names: list[str]) -> Totals:
    totals: Totals = {}
    for file in files:
        if pyarrow.parquet.read_schema(file).names != names:
            _marks_file(file).unlink(missing_ok=True)  # a checksum does not cover the names
        marks = _read_marks(file)
        for number in np.unique(marks["range"]).tolist():
            checksums, (rows, total) = marks["checksum"][marks["range"] == number], totals.get(number, (0, 0))
            totals[number] = rows + len(checksums), (total + int(checksums.sum())) % 2**64
    return totals


def _keys(rows: Iterable[Row], names: list[str]) -> NDArray[np.uint64]:
    seed = xxhash.xxh3_64_intdigest(ascii(names).encode())
    return np.fromiter((xxhash.xxh3_64_intdigest(ascii(row).encode(), seed) for row in rows), np.uint64)


class _Doubted:
    """The copy's rows in the ranges that differ. Each stays only if the database sends it again."""

    def __init__(self, files: list[Path], ranges: list[int]) -> None:
        self._places: dict[Path, NDArray[np.intp]] = {}
        keys = [np.zeros(0, np.uint64)]
        for file in files:
            if len(places := np.flatnonzero(np.isin(_read_marks(file)["range"], ranges))):
                self._places[file], table = places, _read_table(file).take(places)
                keys.append(_keys(zip(*table.to_pydict().values(), strict=True), table.column_names))
        self._order = np.argsort(all_keys := np.concatenate(keys), kind="stable")
        self._keys = all_keys[self._order]
        self._confirmed = np.zeros(len(all_keys) + 1, np.int64)  # how many of equal keys, at the first of them
        self._marks = _unmarked(len(all_keys))

    def confirm(self, keys: NDArray[np.uint64], marks: Marks) -> NDArray[np.bool_]:
        """Which of the database's rows the copy has. The same row again is another row."""
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        first, end = np.searchsorted(self._keys, keys), np.searchsorted(self._keys, keys, "right")
        at = first + self._confirmed[first] + np.arange(len(keys)) - np.searchsorted(keys, keys)
        is_held = at < end
        np.add.at(self._confirmed, first[is_held], 1)
        self._marks[self._order[at[is_held]]] = marks[order[is_held]]
        return is_held[np.argsort(order)]

    def drop_the_rest(self) -> int:
        start = 0
        for file, places in self._places.items():
            marks = _read_marks(file)
            marks[places], start = self._marks[start : start + len(places)], start + len(places)
            if (stays := marks["range"] != _NO_RANGE).all():
                _write_marks(file, marks)
            else:
                _write(file, _read_table(file).filter(stays), marks[stays])
        return int(np.count_nonzero(self._marks["range"] == _NO_RANGE))


def _free_names(files: Sequence[Path], folder: Path) -> Iterator[Path]:
    number = int(files[-1].stem.removeprefix("rows-")) if files else 0
    while True:
        yield folder / f"rows-{(number := number + 1):07}.parquet"


def catch_up(database: Database, source: SqlSource, folder: Path) -> str:
    ranges, files = Ranges(database, source, folder / ".ranges.json"), sorted(folder.glob("rows-*.parquet"))
    if not (theirs := ranges.totals()):
        raise InputError(f"{source}: the query has no rows")  # the copy stays: the table may be being refilled
    ours = _totals(files, ranges.names)
    if not (differing := sorted(key for key in {*ours, *theirs} if ours.get(key) != theirs.get(key))):
        return "0 new rows"
    doubted, free_names, read, new = _Doubted(files, differing), _free_names(files, folder), 0, 0
    for chunk in ranges.read(differing):
        rows, marks = [as_text(record[2:]) for record in chunk], np.array([record[:2] for record in chunk], _MARK)
        if (is_new := ~doubted.confirm(_keys(rows, ranges.names), marks)).any():
            _write(next(free_names), table_of(rows, ranges.names).filter(is_new), marks[is_new])
        read, new = read + len(rows), new + int(np.count_nonzero(is_new))
    return f"{new:,} new rows ({read:,} read, {doubted.drop_the_rest():,} dropped)"
