"""Each row of a file is read, or counted, or named in an error."""

import io
import zipfile

import pandas as pd
import pyarrow as pa
import pytest

from tests.support import saved
from trainshed.data.files import identify
from trainshed.data.formats import delimited
from trainshed.data.ingest import ingest
from trainshed.runtime.errors import CellError, InputError
from trainshed.runtime.reading import ReadSettings


def ingested(folder, content, name="data.csv", keep_empty_rows=False, **reading):
    file = identify(saved(folder, content, name), "train", folder / ".digests")
    return ingest(file, ReadSettings(**reading), folder / ".cache", keep_empty_rows)


def column_of(source, name):
    return [cell for part in source.parts() for cell in part.table()[name].cast(pa.string()).to_pylist()]


@pytest.mark.parametrize(
    ("content", "cells"),
    [
        ("a,b,c,d\nx,2,3,4\n,,,\ny,2,3,4\n", ["x", None, "y"]),
        ("a,b,c,d\r\n,,\r\nx,2,3,4\r\n\r\n  \r\n,,,,,\r\ny,2,3,4\r\n,\r\n", [None, "x", None, "y", None]),
        ("a,b,c\n,,\n", [None]),
        ("a,b,c\n,\n", [None]),
        ("a\nx\n\n\ny\n\n\n", ["x", None, None, "y"]),
        ('a\n\nx\n""\n', [None, "x", None]),
    ],
)
def test_empty_rows_are_kept_on_request_and_otherwise_counted(tmp_path, content, cells):
    kept, dropped = ingested(tmp_path, content, keep_empty_rows=True), ingested(tmp_path, content)
    assert (column_of(kept, "a"), kept.manifest.passed_over) == (cells, {})
    assert column_of(dropped, "a") == [cell for cell in cells if cell]
    assert dropped.manifest.passed_over == {"empty rows": cells.count(None)}


@pytest.mark.parametrize("keep", [False, True])
def test_empty_rows_keep_their_places_across_blocks_and_shift_no_line(tmp_path, monkeypatch, keep):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 200)
    cells = [None if row % 7 == 3 else f"r{row}" for row in range(300)]
    source = ingested(tmp_path, "a,b,c\n" + "".join(f"{c},1,2\n" if c else ",\n" for c in cells), keep_empty_rows=keep)
    assert column_of(source, "a") == [cell for cell in cells if cell or keep]
    last = source.parts()[-1]
    with pytest.raises(InputError, match="line 301: odd"), last.blamed():
        raise CellError(last.size - 1, "odd")


def test_titles_other_files_and_rows_past_the_limit_are_told(tmp_path):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("rows.csv", "Sales\nMarch\n\na,b,c\n" + "x,2,3\n" * 4)
        archive.writestr("README.txt", "about")
    told = {"lines above the header": 2, "files in the archive that are not tables (README.txt)": 1}
    assert ingested(tmp_path, content.getvalue(), "a.zip", max_rows=4).manifest.passed_over == told
    cut = ingested(tmp_path, content.getvalue(), "a.zip", max_rows=3).manifest
    assert (cut.rows, cut.passed_over) == (3, told | {"files read only as far as data.max_rows": 1})


def with_cells(changes, delimiter=",", end="\n", rows=5000):
    table = [[str(row % 2), f"item {row}", f"{row / 8}", "shop"] for row in range(rows)]
    for (row, column), cell in changes.items():
        table[row][column] = cell
    return "".join(delimiter.join(cells) + end for cells in [["y", "name", "x", "place"], *table])


STRAYS = {
    "far apart": {(1000, 1): '"Big', (4000, 1): '32"'},
    "in the first row": {(0, 1): '"Big', (3000, 1): '32"'},
    "in the next row": {(1000, 1): '"Big', (1001, 1): '32"'},
    "in the last column": {(1000, 3): '"Big', (1002, 3): '32"'},
    "in the first column": {(1000, 0): '"1', (1500, 0): '0"'},
    "in two columns": {(1000, 1): '"Big', (4000, 3): '32"'},
    "closed by a quoted cell": {(1000, 1): '"Big', (1001, 1): '"a; b"', (9, 1): '"two\nlines"'},
    "among cells of two lines": {(1000, 1): '"Big', (1010, 1): '32"', (2000, 1): '"two\nlines"'},
    "never closed": {(1000, 1): '"Big'},
}


@pytest.mark.parametrize("bad_rows", ["fail", "skip"])
@pytest.mark.parametrize(("name", "delimiter", "end"), [("a.csv", ",", "\n"), ("a.tsv", "\t", "\r\n")])
@pytest.mark.parametrize("case", STRAYS)
def test_a_stray_quote_is_named_with_its_line(tmp_path, case, name, delimiter, end, bad_rows):
    line = next(iter(STRAYS[case]))[0] + 2 + (case == "closed by a quoted cell")
    with pytest.raises(InputError, match=rf"{name}, line {line}: a (stray )?quote opens here"):
        ingested(tmp_path, with_cells(STRAYS[case], delimiter, end), name, bad_rows=bad_rows)


@pytest.mark.parametrize(
    ("content", "reading", "line"),
    [
        ('movieId,title,genres\n1,"Heat,Drama\n2,Up,Comedy\n3,12",Drama\n4,It,Horror\n', {"format": "movielens"}, 2),
        ('name\na\n"b\n' + "c\n" * 50 + '32"\nd\n', {}, 3),
        ('y,"name\n' + "1,a\n" * 50 + '0,32"\n1,b\n', {}, 1),
    ],
    ids=["movielens", "one column", "header"],
)
def test_a_stray_quote_in_other_shapes_of_file(tmp_path, content, reading, line):
    with pytest.raises(InputError, match=f"line {line}: a stray quote"):
        ingested(tmp_path, content, **reading)


def test_quotes_in_parallel_text_are_text(tmp_path):
    source = ingested(tmp_path, 'a\tb\n"Big\tc\nd\te\n32"\tf\n', "a.tsv", format="parallel")
    assert column_of(source, "source") == ["a", '"Big', "d", '32"']


@pytest.mark.parametrize(
    "texts",
    [
        ["12 Main St, Apt 4\nSpringfield, IL", "plain"],
        ["Hello\nWell, I think so\nBye, John", "plain"],
        ["it costs\n1,000 dollars", "two\nlines", '32" wide'],
        ["a line, with a comma\n" * 30, "plain"],
    ],
)
@pytest.mark.parametrize("columns", [["y", "text"], ["text", "y"], ["y", "text", "x"], ["text"]])
def test_cells_with_line_breaks_are_read_whole(tmp_path, texts, columns):
    frame = pd.DataFrame({"text": ["short", "a\nb"] * (columns == ["text"]) + ["short", *texts], "y": 1, "x": 2.5})
    assert column_of(ingested(tmp_path, frame[columns]), "text") == frame["text"].tolist()


def test_a_bad_row_with_a_line_break_can_still_be_skipped(tmp_path):
    manifest = ingested(tmp_path, with_cells({(5, 1): '"two\nlines",more'}, rows=20), bad_rows="skip").manifest
    assert (manifest.rows, manifest.skipped) == (19, 1)
