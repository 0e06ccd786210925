"""Excel and OpenDocument workbooks through calamine: the largest visible sheet, and any others with its columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Any

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from trainshed.data.formats.delimited import SAMPLE_ROWS, LineError, Opener, column_names, filled, find_header
from trainshed.runtime.errors import InputError, listing
from trainshed.runtime.reading import ReadSettings, plain_name

_BLOCK_CELLS = 4_000_000


@dataclass
class _Sheet:
    name: str
    first_row: int  # where `rows` begin in the sheet, from zero
    rows: list[list[Any]]

    def place(self, row: int) -> str:
        return f"sheet {self.name!r}, row {self.first_row + row + 1}"


@dataclass
class _Table:
    sheet: _Sheet  # from below the header
    columns: dict[str, int]  # each one's place in a row
    titles: int


class Workbook:
    skipped = 0

    def __init__(self, opener: Opener, settings: ReadSettings) -> None:
        self._decimal = settings.decimal or "."
        sheets, hidden = _sheets(opener)
        if not sheets:
            raise InputError("no visible sheet has any cells")
        largest = _table(max(sheets, key=lambda sheet: sum(len(row) - row.count("") for row in sheet.rows)), settings)
        self._tables, others = [], []
        for sheet in sheets:
            if table := largest if sheet.name == largest.sheet.name else _table_like(largest, sheet, settings):
                self._tables.append(table)
            else:
                others.append(sheet.name)
        self.passed_over = {
            "rows above the header": sum(table.titles for table in self._tables),
            f"sheets with other columns than {largest.sheet.name} ({listing(others, 5)})": len(others),
            f"hidden sheets ({listing(hidden, 5)})": len(hidden),
        }

    def blocks(self) -> Iterator[pa.Table]:
        for table in self._tables:
            rows, step = table.sheet.rows, _BLOCK_CELLS // max(len(table.columns), 16)
            whole = pa.table({name: self._column([row[at] for row in rows]) for name, at in table.columns.items()})
            yield from (whole[start : start + step] for start in range(0, max(len(rows), 1), step))

    def _column(self, cells: Sequence[Any]) -> pa.Array:
        """Numbers stay numbers. All else is text, and an error is its name, such as #N/A, as in a CSV export."""
        cells = [None if cell == "" else cell for cell in cells]
        kinds = set(map(type, cells)) - {type(None)}
        if kinds and kinds <= {int, float}:
            is_whole = all(cell is None or _is_whole(cell) for cell in cells)
            return pa.array(cells, pa.float64()).cast(pa.int64() if is_whole else pa.float64())
        if kinds == {bool}:
            return pa.array(cells)
        if datetime in kinds:  # calamine gives midnight as a date
            cells = [datetime.combine(cell, time()) if type(cell) is date else cell for cell in cells]
        texts = [None if cell is None else _text(cell, self._decimal) for cell in cells]
        return pa.array(texts, pa.string()).dictionary_encode()

    def place(self, row: int) -> str:
        for table in self._tables:
            if row < len(table.sheet.rows):
                return table.sheet.place(row)
            row -= len(table.sheet.rows)
        raise StopIteration


def _sheets(opener: Opener) -> tuple[list[_Sheet], list[str]]:
    """The visible sheets that have cells, and the names of the hidden ones."""
    sheets, hidden = [], []
    try:
        with opener() as stream, CalamineWorkbook.from_filelike(stream) as book:
            for about in (about for about in book.sheets_metadata if about.typ == SheetTypeEnum.WorkSheet):
                if about.visible != SheetVisibleEnum.Visible:
                    hidden.append(about.name)
                    continue
                sheet = book.get_sheet_by_name(about.name, load_merged_cells=False)
                rows = sheet.to_python(preserve_errors=True)
                while rows and not any(cell != "" for cell in rows[-1]):
                    rows.pop()
                if rows and sheet.start:
                    sheets.append(_Sheet(about.name, sheet.start[0], rows))
    except CalamineError as error:
        cause = f"damaged, locked by a password, or not a workbook ({error})"
        raise InputError(f"{cause}; if it is text, set data.format") from None
    return sheets, hidden


def _table(sheet: _Sheet, settings: ReadSettings) -> _Table:
    if settings.columns:
        if (width := len(sheet.rows[0])) != len(settings.columns):
            raise InputError(f"sheet {sheet.name!r} has {width} columns, and data.columns has {len(settings.columns)}")
        return _Table(sheet, {name: at for at, name in enumerate(settings.columns)}, 0)
    used = [at for at in range(len(sheet.rows[0])) if any(row[at] != "" for row in sheet.rows)]
    sample = {number: [_text(row[at]) for at in used] for number, row in enumerate(sheet.rows[:SAMPLE_ROWS])}
    sample = {number: cells for number, cells in sample.items() if filled(cells)} or sample
    titles = find_header(list(sample.values()), len(used))
    header = list(sample)[titles]
    try:
        names = column_names(sample[header], header)
    except LineError as fault:
        raise InputError(f"{sheet.place(header)}: {fault.cause}") from None
    below = _Sheet(sheet.name, sheet.first_row + header + 1, sheet.rows[header + 1 :])
    return _Table(below, dict(zip(names, used, strict=True)), titles)


def _table_like(largest: _Table, sheet: _Sheet, settings: ReadSettings) -> _Table | None:
    try:
        table = _table(sheet, settings)
    except InputError:  # notes need not have a header
        return None
    return table if set(map(plain_name, table.columns)) == set(map(plain_name, largest.columns)) else None


def _is_whole(number: float) -> bool:
    """A workbook has only floats, which past this size are not the integers that were typed."""
    return abs(number) < 2**53 and number == int(number)


def _text(cell: Any, decimal: str = ".") -> str:
    if isinstance(cell, float):
        return str(int(cell)) if _is_whole(cell) else repr(cell).replace(".", decimal)
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(round(abs(cell.total_seconds())), 60)
        return f"{'-' * (cell.days < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return cell.value if isinstance(cell, CellError) else str(cell)
