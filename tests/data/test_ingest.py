import gzip
import subprocess
import sys

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import forms
from tests.support import assert_same_arrays, planted, prepared, saved, table_of
from trainshed.data.files import identify, still_being_written
from trainshed.data.formats import delimited
from trainshed.data.ingest import ChangedWhileRead, ingest, ingest_all
from trainshed.data.settings import DataSettings
from trainshed.runtime.columns.cells import Cells
from trainshed.runtime.errors import InputError
from trainshed.runtime.reading import ReadSettings

CLEAN = planted(400)
TEXT = CLEAN.to_csv(index=False)


def respelt(column, spelling):
    return CLEAN.assign(**{column: pd.to_datetime(CLEAN["at"]).dt.strftime(spelling)}).to_csv(index=False)


def assert_gives_the_clean_files_rows(folder, write, **settings):
    (folder / "other").mkdir()
    write(folder / "other")
    clean = prepared(folder, forms.TEXT, time=settings["time"])
    other = prepared(folder, train=str(folder / "other"), **settings)
    for split in ("train", "valid", "test"):
        assert_same_arrays(other.rows(split).arrays(), clean.rows(split).arrays())


@pytest.mark.parametrize("time", [None, "at"])
@pytest.mark.parametrize("form", forms.SAME_CELLS)
def test_a_file_as_people_save_it_gives_the_clean_files_rows(tmp_path, form, time):
    assert_gives_the_clean_files_rows(tmp_path, forms.SAME_CELLS[form], time=time)


@pytest.mark.parametrize("form", forms.OTHER_CELLS)
def test_other_spellings_of_labels_and_times_give_the_same_rows(tmp_path, form):
    assert_gives_the_clean_files_rows(tmp_path, forms.OTHER_CELLS[form], time="at")


@pytest.mark.parametrize("form", forms.NEEDS_A_SETTING)
def test_the_error_names_the_setting_that_settles_it(tmp_path, form):
    write, settings = forms.NEEDS_A_SETTING[form]
    with pytest.raises(InputError, match=rf"data\.csv, line \d+: .*data\.{next(iter(settings))}"):
        prepared(write(tmp_path / "alone").parent)
    assert_gives_the_clean_files_rows(tmp_path, write, time="at", **settings)


@pytest.mark.parametrize("later_rows", [1, 50_000])
def test_a_column_that_looks_numeric_for_100_000_rows_is_not_misread(tmp_path, later_rows):
    cells = [str(100 + row % 50) for row in range(100_000)] + ["A17"] * later_rows
    saved(tmp_path, "y,article,row\n" + "".join(f"{row % 2},{cell},{row}\n" for row, cell in enumerate(cells)))
    settings = {"categorical": ["article"]} if later_rows == 1 else {}
    if settings:
        with pytest.raises(InputError, match=r"line 100002: column 'article' holds 'A17'.*data\.categorical"):
            prepared(tmp_path)
    assert prepared(tmp_path, **settings).encoder.features.categorical == ["article"]


def with_line(number, line, text=TEXT):
    lines = text.splitlines()
    lines[number - 1] = line
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_line(3, "z,2024-01-01,s1,0.5,1,"), r"data.csv, line 3: column 'y' holds 'z'"),
        (with_line(3, "1,2024-01-01,s1"), r"data.csv, line 3: 3 fields where 6 are expected"),
        (with_line(2, "1,2024-01-01,s1,0,1,,extra"), r"line 2: 7 fields where 6"),
        (with_line(300, "1,2024-01-01,s1,big,1,"), r"line 300: column 'size' holds 'big', which is not a number"),
        (with_line(9, "z,2024-01-01,s1,0,1,", with_line(4, '1,2024-01-01,"two\nlines",0,1,\n')), r"line 9: .*'z'"),
        (with_line(5, '1,2024-01-01,s1,0,1,"t1'), r"line 5: a quote opens here and never closes"),
        (with_line(7, "1,2024-13-45,s1,0,1,"), r"line 7: column 'at' holds '2024-13-45'"),
        (with_line(200, "1,2024-01-01,sé,0,1,").encode("cp1252"), r"line 200: not utf-8 text; set data.encoding"),
        (TEXT.encode("utf-16"), r"line 1: .*set data.encoding"),
        (TEXT.split("\n", 1)[1], r"line 1: this looks like data, not a header"),
        (with_line(1, "y,at,shop,size,size,tags"), r"line 1: the header names 'size' twice"),
        (respelt("at", "01/02/%Y %H:%M"), r"line 2: .*set data.day_first"),
        ("", "the file is empty"),
        ("y,at\n", "has no rows"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 70 else "",
)
def test_a_fault_is_named_with_its_line_and_nothing_is_left_half_written(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        prepared(tmp_path, content)
    assert not list(tmp_path.rglob(".partial*"))
    assert not list(tmp_path.rglob("prepared.json"))


def test_bad_rows_can_be_skipped_and_are_counted(tmp_path):
    content = with_line(3, "z,2024-01-01,s1,0,1,", with_line(4, "1,2", with_line(5, "1,never,s1,0,1,")))
    data = prepared(tmp_path, with_line(6, ",2024-01-01,s1,0,1,", content), bad_rows="skip", time="at")
    assert data.contents.passed_over == {"bad rows": 3, "rows without a label": 1}
    assert sum(map(len, data.contents.splits.values())) == 396


def test_json_lines_may_mix_types_and_omit_keys_but_not_be_broken(tmp_path):
    table = table_of(tmp_path, '{"id": 7, "day": "2024-01-01"}\n\n{"id": "x7", "more": true}\n', "a.jsonl")
    assert table["id"].to_pylist() == ["7", "x7"]
    assert table["day"].to_pylist() == ["2024-01-01", None]
    with pytest.raises(InputError, match=r"b.jsonl, line 3: not one JSON object"):
        table_of(tmp_path, '{"id": 7}\n\n{"id": \n', "b.jsonl")


@pytest.mark.parametrize("name", ["a.csv.gz", "a.zip", "a.parquet"])
def test_a_truncated_file_is_refused(tmp_path, name):
    with pytest.raises(InputError, match=rf"{name}: damaged"):
        table_of(tmp_path, gzip.compress(TEXT.encode())[:-200], name)


@pytest.mark.parametrize(
    ("cells", "settings", "expected"),
    [
        (["1.234,5", "2,5", "1.000"], {}, [1234.5, 2.5, 1000]),
        (["1,234.5", "$2", "1.000", "5%"], {}, [1234.5, 2, 1, 0.05]),
        (["1.234", "2.345"], {"decimal": ","}, [1234, 2345]),
        (["1.234", "2.345"], {}, None),
    ],
)
def test_a_decimal_mark_is_worked_out_or_asked_for(tmp_path, cells, settings, expected):
    read = Cells(table_of(tmp_path, "id;x\n" + "".join(f"a;{cell}\n" for cell in cells), **settings))
    numbers = read.numbers("x")
    if expected:
        assert numbers.tolist() == expected
    else:
        with pytest.raises(InputError, match=r"data\.decimal"):
            read.check()


def test_large_files_stream_in_parts_and_a_late_block_settles_the_date_order(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 2_000)
    saved(tmp_path, "y,at\n" + "0,01/02/2024\n" * 900 + "1,13/02/2024\n")
    (source,) = ingest_all(DataSettings(train=str(tmp_path / "data.csv"), label="y"), tmp_path / ".cache")
    assert len(source.parts()) > 4
    assert pd.to_datetime(source.times("at")[0], unit="s") == pd.Timestamp("2024-02-01")


def test_finished_files_survive_a_failure_and_only_changed_ones_are_parsed(tmp_path):
    settings, cache = DataSettings(train=str(tmp_path / "*.csv"), label="y"), tmp_path / ".cache"
    for day in range(30):
        saved(tmp_path, f"y,x\n1,{day}\n", f"{day:02}.csv")
    saved(tmp_path, "y,x\n1,2\n1\n1,2\n", "30.csv")
    with pytest.raises(InputError):
        ingest_all(settings, cache)
    finished = {path: path.stat().st_mtime_ns for path in cache.glob("*/0.arrow")}
    saved(tmp_path, "y,x\n1,99\n", "30.csv")
    assert len(ingest_all(settings, cache)) == 31
    assert len(finished) == 30
    assert finished.items() < {path: path.stat().st_mtime_ns for path in cache.glob("*/0.arrow")}.items()


def test_a_file_that_changes_under_the_reader_is_not_cached(tmp_path):
    file = identify(saved(tmp_path, "y,x\n1,2\n"), "train", tmp_path / ".digests")
    saved(tmp_path, "y,x\n1,2\n0,3\n")
    with pytest.raises(ChangedWhileRead):
        ingest(file, ReadSettings(), tmp_path / ".cache")
    assert not list((tmp_path / ".cache").iterdir())


def test_a_fresh_file_at_rest_is_not_taken_for_one_being_written(tmp_path):
    assert still_being_written([saved(tmp_path, TEXT)], 0.05) == []


@given(st.lists(st.tuples(*[st.text(' ab,;"\n\té7', min_size=1).filter(str.strip)] * 2), min_size=1, max_size=8))
def test_any_quoted_text_comes_back_as_written(tmp_path_factory, rows):
    frame = pd.DataFrame(rows, columns=["left", "right"])
    table = table_of(tmp_path_factory.mktemp("csv"), frame.to_csv(index=False, quoting=1))
    assert list(zip(*table.to_pydict().values(), strict=True)) == rows


def test_a_process_that_reads_only_the_start_of_a_large_file_ends_cleanly(tmp_path):
    file = saved(tmp_path, "y,x\n" + "1,2\n" * 20_000)
    script = (
        "import sys; from trainshed.data.formats import delimited as d; d.BLOCK_BYTES = 1024;"
        "blocks = d.DelimitedFile(lambda: open(sys.argv[1], 'rb'), d.ReadSettings(), ',').blocks();"
        "next(blocks); blocks.close()"
    )
    assert subprocess.run([sys.executable, "-c", script, file]).returncode == 0
