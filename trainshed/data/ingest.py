"""Parsing each file once into Arrow parts, kept under a key of its bytes, the settings and this code."""

import os
import zipfile
import zlib
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import reduce
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.data.delta import Partition
from trainshed.data.files import DataFile, format_of, identify, list_files, partners_of
from trainshed.data.formats.delimited import DelimitedFile, LineError, check_width
from trainshed.data.formats.json_lines import JsonLinesFile
from trainshed.data.formats.movielens import MovieLensFile
from trainshed.data.formats.readers import TableFile, members, open_table, reader_of
from trainshed.data.formats.workbooks import Workbook
from trainshed.data.renaming import with_names
from trainshed.data.settings import DataSettings
from trainshed.data.source import ROW, Manifest, PartInfo, Source
from trainshed.runtime.arrow_files import write_arrow
from trainshed.runtime.columns.cells import CLEAN_IDS, ID_LISTS, IDS, NAMED_VALUES
from trainshed.runtime.columns.coded import is_text
from trainshed.runtime.columns.names import ColumnNames
from trainshed.runtime.columns.notation import day_orders, decimal_marks
from trainshed.runtime.errors import FileError, InputError, listing
from trainshed.runtime.formats import FORMATS
from trainshed.runtime.parallel import ordered_map
from trainshed.runtime.reading import ReadSettings, plain_name
from trainshed.runtime.storage import fingerprint, flush, publishing
from trainshed.source_code import code_digest

_WITH_EMPTY_ROWS = (DelimitedFile, MovieLensFile, Workbook)
_CUT_SHORT = "files read only as far as data.max_rows"
_UNREADABLE = (pa.ArrowInvalid, UnicodeError, EOFError, OSError, zipfile.BadZipFile, zlib.error)


class ChangedWhileRead(FileError):
    pass


def cache_folder(file: DataFile, reading: ReadSettings, cache: Path, keep_empty_rows: bool = False) -> Path:
    content = file.digest, format_of(file.path), file.partition
    readers = (reader_of(title)[0] for title in FORMATS)
    return cache / fingerprint(*content, reading, keep_empty_rows, code_digest(__name__, *readers))


def ingest(file: DataFile, reading: ReadSettings, cache: Path, keep_empty_rows: bool = False) -> Source:
    """Prediction keeps rows such as `,,,`, in order to answer each row."""
    folder = cache_folder(file, reading, cache, keep_empty_rows)
    if folder.exists():
        os.utime(folder)
    else:
        with publishing(folder) as draft:
            draft.mkdir()
            try:
                _parse(file, reading, draft, keep_empty_rows)
            finally:
                if file.has_changed:
                    raise ChangedWhileRead(file.path, "the file changed while it was being read")
    return Source(**file.model_dump(), folder=folder)


def ingest_all(settings: DataSettings, cache: Path, most: int | None = None) -> list[Source]:
    """Every file that the settings name, for use outside a flow."""
    files = list(list_files(settings).items())[:most]
    partners, memory = partners_of(settings), cache.with_name("digests")
    return [
        ingest(identify(path, split, memory, partners.get(path, ())), settings.reading_for(split), cache)
        for path, split in files
    ]


def _parse(source: DataFile, reading: ReadSettings, folder: Path, keep_empty_rows: bool) -> None:
    def write(numbered: tuple[int, pa.Table]) -> None:
        write_arrow(numbered[1], file := folder / f"{numbered[0]}.arrow")
        flush(file)  # the disk works while the next part is parsed

    manifest = Manifest(reading=reading)
    deque(ordered_map(write, enumerate(_parts(source, manifest, keep_empty_rows))), maxlen=0)
    manifest.write(folder)


def _parts(source: DataFile, manifest: Manifest, keep_empty_rows: bool) -> Iterator[pa.Table]:
    """Fills in the manifest on the way."""
    path, reading, evidence, member = Path(source.path), manifest.reading, _Evidence(manifest.reading), ""
    try:
        tables, others = members(path)
        manifest.pass_over(f"files in the archive that are not tables ({listing(others, 5)})", len(others))
        for member in tables:
            file = open_table(path, member, reading, source.partners)
            manifest.has_optional_columns |= isinstance(file, JsonLinesFile) or reading.traits.is_sparse
            evidence.has_semicolons |= isinstance(file, DelimitedFile) and file.layout.delimiter == ";"
            for numbered in _numbered_blocks(file, manifest, keep_empty_rows):
                if not reading.traits.has_sentences:
                    numbered = _with_partition(numbered, source.partition, isinstance(file, _WITH_EMPTY_ROWS))
                numbered = with_names(numbered, reading.rename)
                block = numbered.drop_columns(ROW)
                manifest.columns = list(dict.fromkeys(manifest.columns + block.column_names))
                check_width(len(manifest.columns))
                if not reading.traits.has_sentences:
                    evidence.gather(block)
                if numbered.num_rows:
                    yield numbered
                    manifest.parts.append(PartInfo(member=member, rows=numbered.num_rows))
            manifest.skipped += file.skipped
            for kind, count in file.passed_over.items():
                manifest.pass_over(kind, count)
            if _CUT_SHORT in manifest.passed_over:
                break
    except LineError as fault:
        raise FileError(str(path), fault.cause, f"{member} line {fault.row + 1}".strip()) from None
    except InputError as error:
        raise FileError(str(path), str(error), member) from None
    except _UNREADABLE as error:
        if isinstance(error, OSError) and error.errno:  # the system's fault; Arrow's for bad bytes have no number
            raise
        raise FileError(str(path), f"damaged, or not in the expected format ({error})", member) from None
    manifest.notation = evidence.settle()


def _numbered_blocks(file: TableFile, manifest: Manifest, keep_empty_rows: bool) -> Iterator[pa.Table]:
    """The rows that are wanted, each with its place among all that the reader gave."""
    position, most = 0, manifest.reading.max_rows
    for block in file.blocks():
        numbered = block.append_column(ROW, pa.array(np.arange(position, position + block.num_rows)))
        position += block.num_rows
        if isinstance(file, _WITH_EMPTY_ROWS) and not keep_empty_rows:
            numbered = numbered if (is_filled := _filled_rows(block)) is None else numbered.filter(is_filled)
            manifest.pass_over("empty rows", block.num_rows - numbered.num_rows)
        if most and numbered.num_rows > most - manifest.rows:
            manifest.pass_over(_CUT_SHORT, 1)
            yield numbered[: most - manifest.rows]
            return
        yield numbered


def _filled_rows(table: pa.Table) -> pa.ChunkedArray | None:
    """None where all are."""
    if not all(column.null_count for column in table.columns):
        return None
    return reduce(pc.or_, (column.is_valid() for column in table.columns))


def _with_partition(numbered: pa.Table, partition: Partition, has_empty_rows: bool) -> pa.Table:
    """A column that the file stores itself stays as it is, and so does an empty row."""
    stored = set(map(plain_name, numbered.column_names))
    if not (added := {name: value for name, value in partition.items() if plain_name(name) not in stored}):
        return numbered
    is_filled = _filled_rows(numbered.drop_columns(ROW)) if has_empty_rows else None
    codes = pa.array(np.zeros(numbered.num_rows, np.int32), mask=None if is_filled is None else ~np.asarray(is_filled))
    for name, value in added.items():
        column = pa.nulls(len(codes), pa.string()) if value is None else pa.DictionaryArray.from_arrays(codes, [value])
        numbered = numbered.add_column(numbered.num_columns - 1, name, column)
    return numbered


class _Evidence:
    """What a whole file says about its decimal mark, its order of day and month, and its kinds of column."""

    def __init__(self, reading: ReadSettings) -> None:
        self._reading = reading
        self.has_semicolons = False
        self._kinds: dict[str, dict[bytes, bytes]] = {}
        self._marks: dict[str, set[str]] = defaultdict(set)
        self._orders: dict[str, set[bool]] = defaultdict(set)

    def gather(self, block: pa.Table) -> None:
        sparse = set(map(ColumnNames(block.column_names).find, self._reading.sparse))
        for field, column in zip(block.schema, block.columns, strict=True):
            name = field.name
            if field.metadata == NAMED_VALUES or name in sparse:
                self._kinds[name] = NAMED_VALUES
            elif field.metadata in (IDS, ID_LISTS) and self._kinds.get(name) != ID_LISTS:
                self._kinds[name] = field.metadata
            if name in self._kinds:
                continue
            for chunk in column.chunks if field.metadata != CLEAN_IDS else []:
                values = chunk.dictionary if pa.types.is_dictionary(chunk.type) else chunk
                if is_text(values.type):
                    texts = pc.utf8_trim_whitespace(values.cast(pa.string()))
                    self._marks[name] |= decimal_marks(texts)
                    self._orders[name] |= day_orders(texts)

    def settle(self) -> dict[str, dict[str, str]]:
        """The recipe's word comes first, then the column's own values, then the other columns'."""
        reading = self._reading
        all_marks = set[str]().union(*self._marks.values())
        all_orders = set[bool]().union(*self._orders.values())
        notation: dict[str, dict[str, str]] = defaultdict(dict)
        for name in self._marks:
            marks = {reading.decimal} if reading.decimal else self._marks[name] or all_marks
            if len(marks) == 1:
                notation[name]["decimal"] = next(iter(marks))
            elif self._marks[name]:
                notation[name]["decimal"] = "."  # in a column with both marks, the commas are faults
            elif self.has_semicolons:
                notation[name]["decimal"] = "?"  # where semicolons are usual, so is 1.234 for a thousand
            orders = self._orders[name] or all_orders if reading.day_first is None else {reading.day_first}
            if len(orders) == 1:
                notation[name]["day_first"] = str(next(iter(orders)))
        return notation | {name: {"kind": kind[b"kind"].decode()} for name, kind in self._kinds.items()}
