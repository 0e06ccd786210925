"""Reading an ingested file: its parts, and the file and line of a fault in them."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainshed.data.files import DataFile
from trainshed.data.formats.readers import open_table
from trainshed.data.mends.steps import Mend
from trainshed.data.prepare.conventions import of_times
from trainshed.data.renaming import with_names
from trainshed.data.splits.row_keys import row_keys
from trainshed.runtime.arrow_files import read_arrow
from trainshed.runtime.columns.cells import Cells, with_blanks, with_columns
from trainshed.runtime.columns.hashing import Keys, hash_texts
from trainshed.runtime.columns.notation import Floats, Notation
from trainshed.runtime.encoding.spellings import meanings
from trainshed.runtime.errors import CellError, FileError, InputError
from trainshed.runtime.parallel import ordered_map
from trainshed.runtime.reading import ReadSettings
from trainshed.runtime.storage import Document, Record, fingerprint, publishing

ROW = "__row__"
_PARTS_LOOKED_AT = 3


class PartInfo(Record):
    member: str
    rows: int


class Manifest(Document):
    FILE: ClassVar[str] = "manifest.json"
    reading: ReadSettings
    columns: list[str] = []
    parts: list[PartInfo] = []
    skipped: int = 0  # bad rows
    passed_over: dict[str, int] = {}  # all else that was not read, by a phrase such as "empty rows"
    has_optional_columns: bool = False
    notation: dict[str, dict[str, str]] = {}
    # What mends have done. The parts keep their columns as they were parsed.
    renamed: dict[str, str] = {}
    added: list[str] = []
    gone: list[str] = []
    has_torn_lines: bool = False
    faults: list[str] = []  # of some of the rows that were left out, each with its line

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    def pass_over(self, kind: str, count: int) -> None:
        if count:
            self.passed_over[kind] = self.passed_over.get(kind, 0) + count


class Source(DataFile):
    """An ingested file."""

    folder: Path
    marks: list[str] | None = None  # of the rows that are new, in a file that the champion had
    mends: list[Mend] = []
    origins: list[str] = []  # the folders that those began from

    @property
    def manifest(self) -> Manifest:
        return Manifest.read(self.folder)

    def parts(self) -> list["Part"]:
        manifest = self.manifest
        starts = np.cumsum([0] + [part.rows for part in manifest.parts])
        return [Part(self, manifest, index, slice(*starts[index : index + 2])) for index in range(len(starts) - 1)]

    def locate(self, row: int) -> tuple["Part", int]:
        part = next(part for part in self.parts() if row < part.span.stop)
        return part, int(row - part.span.start)

    def row_keys(self, column: str | None = None, hashed: list[str] | None = None) -> Keys:
        """The hash of each row's id, or else of the row: of what its `hashed` columns mean, or all that is written."""

        def keys(cells: Cells) -> Keys:
            if column is None:
                return row_keys(cells, hashed)
            ids = cells.coded(column)
            hashes = hash_texts(ids.texts if hashed is None else meanings(ids.texts, has_gaps=False))[ids.codes]
            is_missing = ids.is_null[ids.codes]
            return np.where(is_missing, row_keys(cells, hashed), hashes) if is_missing.any() else hashes

        return self.derived(f"keys-{fingerprint(column, *hashed or [])}", np.uint64, keys)

    def times(self, column: str, day_first: bool | None = None) -> Floats:
        """`day_first` is the other files' order, for one that does not tell its own. A skipped bad row has NaN."""

        @cache
        def notation() -> Notation:
            parts = self.parts()
            blocks = [Cells(part.table()) for part in parts[:: len(parts) // _PARTS_LOOKED_AT + 1]]
            has_numbers = any(len(cells.time_numbers(column)) for cells in blocks)
            # Here, small numbers count steps: they have to grow from file to file.
            return (
                of_times(blocks, column, day_first, may_be_days=False) if has_numbers else Notation(day_first=day_first)
            )

        def times(cells: Cells) -> Floats:
            cells.trained = {column: notation()}
            return checked_times(cells, column)

        is_told = (
            any("day_first" in facts for facts in self.manifest.notation.values()) if day_first is not None else True
        )
        return self.derived(f"times-{fingerprint(column, None if is_told else day_first)}", np.float64, times)

    def derived[Scalar: np.generic](
        self, name: str, dtype: type[Scalar], work_out: Callable[[Cells], NDArray[Scalar]]
    ) -> NDArray[Scalar]:
        """One value a row, kept beside the parts so that old files cost a later run next to nothing."""

        def of_part(part: Part) -> NDArray[Scalar]:
            # A row keeps its hash and time, and so its split, when a column goes.
            with replace(part, manifest=part.manifest.model_copy(update={"gone": []})).cells() as cells:
                return work_out(cells)

        path = self.folder / f"{name}.npy"
        if not path.exists():
            with publishing(path) as draft:
                values, parts = np.lib.format.open_memmap(draft, "w+", dtype, (self.manifest.rows,)), self.parts()
                for part, found in zip(parts, ordered_map(of_part, parts), strict=True):
                    values[part.span] = found
        return np.asarray(np.load(path, mmap_mode="r"))


def checked_times(cells: Cells, column: str) -> Floats:
    times = cells.times(column)
    cells.reject(np.isnan(times), column, "and a split by time needs one")
    return times


@dataclass
class Part:
    """A block of an ingested file, small enough for memory."""

    source: Source
    manifest: Manifest
    index: int
    span: slice

    @property
    def size(self) -> int:
        return int(self.span.stop - self.span.start)

    @property
    def file(self) -> Path:
        return self.source.folder / f"{self.index}.arrow"

    def stored(self) -> pa.Table:
        return read_arrow(self.file)

    def table(self, rows: NDArray[np.int64] | None = None) -> pa.Table:
        table = with_names(self.stored(), self.manifest.renamed)
        if rows is not None and len(rows) < table.num_rows:
            table = without_unused_values(table.take(rows)) if len(rows) < table.num_rows / 4 else table.take(rows)
        if self.manifest.has_optional_columns or self.manifest.added:
            table = with_columns(table, self.manifest.columns)
        notation = self.manifest.notation
        fields = [
            field.with_metadata(notation[field.name]) if field.name in notation else field for field in table.schema
        ]
        names = [name for name in table.column_names if name != ROW]  # `select` keeps the rows of `{}` lines
        table = pa.Table.from_arrays(table.columns, schema=pa.schema(fields)).select(names)
        return with_blanks(table, self.manifest.gone) if self.manifest.gone else table

    @contextmanager
    def blamed(self, rows: NDArray[np.int64] | None = None) -> Iterator[None]:
        """Give faults found in these rows their file and line."""
        try:
            yield
        except CellError as fault:
            place = self.place(fault.row if rows is None else rows[fault.row])
            raise FileError(self.source.path, fault.cause, place) from None
        except FileError:
            raise
        except InputError as error:
            raise FileError(self.source.path, str(error)) from None

    @contextmanager
    def cells(self, rows: NDArray[np.int64] | None = None, blanked: Collection[str] = ()) -> Iterator[Cells]:
        """Unless bad rows are to be skipped, a cell that cannot be read is raised as the block ends."""
        with self.blamed(rows):
            table = self.table(rows)
            cells = Cells(with_blanks(table, blanked) if blanked else table)
            yield cells
            if self.manifest.reading.bad_rows == "fail":
                cells.check()

    def place(self, row: int) -> str:
        """Where a person finds one of its rows."""
        member, row = self.manifest.parts[self.index].member, self.stored()[ROW][row].as_py()
        reading = self.manifest.reading
        reading = reading.model_copy(update={"bad_rows": "skip"}) if self.manifest.has_torn_lines else reading
        place = f"row {row + 1}"
        with suppress(OSError, InputError, StopIteration):  # the file may have changed since
            place = open_table(Path(self.source.path), member, reading, self.source.partners).place(row)
        return f"{member} {place}".strip()


def without_unused_values(table: pa.Table) -> pa.Table:
    """A column is parsed by its distinct values, among which those of other rows are a waste, or a fault."""
    for index, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type):
            column = table[index].cast(field.type.value_type).combine_chunks().dictionary_encode()
            table = table.set_column(index, field.with_type(column.type), column)
    return table
