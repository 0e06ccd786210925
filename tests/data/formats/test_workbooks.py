import io
import zipfile
from datetime import date, datetime

import openpyxl
import pytest

from tests.support import assert_same_arrays, planted, prepared, saved, table_of
from trainshed.data.files import without_digest
from trainshed.data.ingest import ingest
from trainshed.runtime.errors import InputError
from trainshed.runtime.reading import ReadSettings


def workbook(hidden=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


def test_a_sheet_gives_the_rows_of_the_same_table_as_csv(tmp_path):
    rows = planted(200)
    rows.astype({"at": "datetime64[s]"}).to_excel(tmp_path / "a.xlsx", index=False, startrow=2, startcol=1)
    sheet, text = prepared(tmp_path, train=str(tmp_path / "a.xlsx"), time="at"), prepared(tmp_path, rows, time="at")
    for split in ("train", "valid", "test"):
        assert_same_arrays(sheet.rows(split).arrays(), text.rows(split).arrays())


def test_cells_keep_their_meaning(tmp_path):
    rows = [
        ["Sales in March"],
        [],
        ["id", "code", "x", None, "day", "at", "paid", "ratio"],
        [123456789012345, "007", 1.234, None, date(2024, 2, 1), datetime(2024, 2, 1), True, 0.5],
        [7, 12, None, None, date(1970, 1, 2), datetime(2024, 2, 1, 13, 30), False, "#DIV/0!"],
    ]
    assert table_of(tmp_path, workbook(Sales=rows), "a.xlsx").to_pydict() == {
        "id": [123456789012345, 7],
        "code": ["007", "12"],
        "x": [1.234, None],
        "day": ["2024-02-01", "1970-01-02"],
        "at": ["2024-02-01 00:00:00", "2024-02-01 13:30:00"],
        "paid": [True, False],
        "ratio": ["0.5", "#DIV/0!"],
    }


@pytest.mark.parametrize(("keep", "cells"), [(True, [1, None, 2, 3, 4]), (False, [1, 2, 3, 4])])
def test_sheets_with_the_largest_ones_columns_are_read_and_the_others_told(tmp_path, keep, cells):
    content = workbook(
        Notes=[["Exported by hand"], [1, 2]],
        May=[["May"], ["y", "x"], [0, 1], [], [1, 2], [0, 3]],
        June=[["x", "y"], [4, 1]],
        Old=[["y", "x"], *[[0, 9]] * 9],
        Blank=[],
        hidden=["Old"],
    )
    source = ingest(without_digest(saved(tmp_path, content, "a.xlsx")), ReadSettings(), tmp_path / ".cache", keep)
    assert [cell for part in source.parts() for cell in part.table()["x"].to_pylist()] == cells
    told = {"rows above the header": 1, "sheets with other columns than May (Notes)": 1, "hidden sheets (Old)": 1}
    assert source.manifest.passed_over == told | ({} if keep else {"empty rows": 1})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            workbook(A=[["y", "x"], *([row % 2, row / 7] for row in range(90))], B=[[], ["y", "x"], [], [1, "#REF!"]]),
            "a.xlsx, sheet 'B', row 4: column 'x' holds '#REF!'",
        ),
        (workbook(A=[[], ["y", "x", "x"], [1, 2, 3]]), "a.xlsx: sheet 'A', row 2: the header names 'x' twice"),
        (workbook(A=[]), "a.xlsx: no visible sheet has any cells"),
        (workbook(A=[["y"]])[:-300], "a.xlsx: damaged"),
        (b"y,x\n1,2\n", "a.xlsx: damaged, .*not a workbook.*data.format"),
    ],
    ids=["error cell", "header", "empty", "cut", "text"],
)
def test_a_fault_names_the_sheet_and_the_row(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        prepared(tmp_path, train=str(saved(tmp_path, content, "a.xlsx")))


def test_an_opendocument_sheet_without_a_header(tmp_path):
    cells = (
        '<table:table-cell office:value-type="float" office:value="7"/>'
        '<table:table-cell office:value-type="date" office:date-value="2024-02-01"/>'
    )
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr(
            "content.xml", f'<table:table table:name="A"><table:table-row>{cells}</table:table-row></table:table>'
        )
    table = table_of(tmp_path, content.getvalue(), "a.ods", columns=["id", "day"])
    assert table.to_pydict() == {"id": [7], "day": ["2024-02-01"]}
