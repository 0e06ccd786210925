"""Values pass unchanged into and out of files, however those are compressed."""

import csv
import io
import json
import lzma
import zipfile
from datetime import datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.support import table_of
from trainshed.data.formats.compression import CODECS
from trainshed.data.writers import write_rows
from trainshed.runtime.columns.cells import Cells
from trainshed.runtime.errors import InputError

TEXTS = {
    "csv": "y,x\n1,é\n",
    "jsonl": '{"y": 1, "x": "é"}\n',
    "vw": "1 |x é\n",
    "slots": "y:1 x:é\n",
    "parallel": "a\té\n",
    "movielens": "1::Heat::Drama\n",
}


@pytest.mark.parametrize("suffix", CODECS)
@pytest.mark.parametrize("kind", TEXTS)
def test_a_compressed_file_gives_the_plain_ones_rows_or_is_damaged(tmp_path, kind, suffix):
    with pa.output_stream(tmp_path / f"packed{suffix}") as stream:
        stream.write(TEXTS[kind].encode() * 3)
    packed = (tmp_path / f"packed{suffix}").read_bytes()
    plain = table_of(tmp_path, TEXTS[kind] * 3, "plain", format=kind)
    assert table_of(tmp_path, packed, f"a{suffix.upper()}", format=kind).to_pylist() == plain.to_pylist()
    with pytest.raises(InputError, match=rf"cut{suffix}: damaged"):
        table_of(tmp_path, packed[:-6], f"cut{suffix}", format=kind)


@pytest.mark.parametrize("suffix", CODECS)
@pytest.mark.parametrize("ending", [".csv", ".tsv", ".jsonl", ".parquet"])
def test_compressed_output_reads_back(tmp_path, ending, suffix):
    block = pd.DataFrame({"id": ["a", "b"], "x": [0.5, 1.5]})
    assert write_rows([block, block], path := tmp_path / f"out{ending}{suffix}") == 4
    assert pa.input_stream(path).read() != path.read_bytes()
    assert table_of(tmp_path, path.read_bytes(), path.name)["id"].to_pylist() == ["a", "b"] * 2


def test_a_compressed_file_inside_an_archive(tmp_path):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("a.csv.zst", pa.compress(TEXTS["csv"].encode(), "zstd", asbytes=True))
    assert table_of(tmp_path, content.getvalue(), "a.zip")["x"].to_pylist() == ["é"]


@pytest.mark.parametrize("reading", [{}, {"format": "csv"}])
@pytest.mark.parametrize("name", ["a.csv.xz", "a.tar.gz"])
def test_another_packing_is_refused_with_those_that_work(tmp_path, name, reading):
    with pytest.raises(InputError, match=rf"unpack {name}, or use .gz, .zst, .bz2, .lz4 or .zip"):
        table_of(tmp_path, lzma.compress(b"y\n1\n"), name, **reading)
    with pytest.raises(InputError, match=r"end its name in one of \.gz"):
        write_rows([pd.DataFrame({"translation": ["a"]})], tmp_path / f"out-{name}", is_text=bool(reading))


@pytest.mark.parametrize("other", ["1", '"text"'], ids=["by Arrow", "line by line"])
@pytest.mark.parametrize(
    "ids",
    [
        [2**63 + 1, 2**63 + 2, 7],
        [2**64 + 1, None, -(2**63) - 1],
        [2**53 + 1, 1.5, None],
        [2**53 + 1, None, 2**53],
        [10**45 + 1, 10**45 + 2, 3],
    ],
)
def test_large_integers_in_json_lines_are_exact(tmp_path, ids, other):
    lines = [json.dumps({"id": id, "ids": [id, 5], "deep": {"id": id}, "x": 1.234, "v": [0.5, 2]}) for id in ids]
    text = "".join(f'{line[:-1]}, "other": {other if at else 1}}}\n' for at, line in enumerate(lines))
    table, texts = table_of(tmp_path, text, "a.jsonl"), [id and str(id) for id in ids]
    assert table["id"].cast(pa.string()).to_pylist() == texts
    assert table["ids"].cast(pa.list_(pa.string())).to_pylist() == [[text, "5"] for text in texts]
    assert [row["id"] and str(row["id"]) for row in table["deep"].to_pylist()] == texts
    assert table.select(["x", "v"]).to_pylist() == [{"x": 1.234, "v": [0.5, 2.0]}] * 3


def test_json_lines_keep_large_floats_and_ids_that_look_like_dates(tmp_path):
    row = {"x": 1.5e300, "days": ["2024-01-01"], "day": "2024-01-02"}
    assert table_of(tmp_path, json.dumps(row), "a.jsonl").to_pylist() == [row]


@pytest.mark.parametrize("line", ["null", '{"x": "\\ud800"}'])
def test_a_first_json_line_that_is_no_row_is_named(tmp_path, line):
    with pytest.raises(InputError, match="line 1: not one JSON object"):
        table_of(tmp_path, f'{line}\n{{"x": "\\ud83d\\ude00"}}\n', "a.jsonl")


@pytest.mark.parametrize(("line", "cause"), [("null", "not one JSON object"), ('{"x": [1]}', "'x' holds another kind")])
def test_a_later_json_line_that_does_not_fit_is_named(tmp_path, line, cause):
    with pytest.raises(InputError, match=f"line 3: {cause}"):
        table_of(tmp_path, f'{{"x": 1}}\n\n{line}\n', "a.jsonl")


def test_json_lines_without_keys_are_rows(tmp_path):
    assert table_of(tmp_path, "{}\n{}\n", "a.jsonl").num_rows == 2


@pytest.mark.parametrize("kind", [pa.uint64(), pa.decimal128(20, 0)])
def test_large_integers_in_parquet_are_exact(tmp_path, kind):
    pyarrow.parquet.write_table(pa.table({"id": pa.array([2**64 - 1, None, 2**63 + 1], kind)}), content := io.BytesIO())
    ids = Cells(table_of(tmp_path, content.getvalue(), "a.parquet")).coded("id")
    assert ids.texts.take(ids.codes).to_pylist() == [str(2**64 - 1), None, str(2**63 + 1)]


def test_json_lines_output_is_exact(tmp_path):
    columns = {
        "id": pa.array([2**64 - 1, None], pa.uint64()),
        "ids": [[2**53 + 1, None], None],
        "price": [Decimal("12345678901234567890.12"), None],
        "x": [0.1 + 0.2, float("inf")],
        "whole": [-2.0, 1.2345678901234e-12],
        "text": ['=1+1 "é"\n', None],
        "at": pa.array([datetime(2024, 2, 1, 13), None], pa.timestamp("s")),
    }
    write_rows([pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype)], path := tmp_path / "out.jsonl")
    first, second = (json.loads(line, parse_float=str) for line in path.read_text().splitlines())
    assert first == {
        "id": 2**64 - 1,
        "ids": [2**53 + 1, None],
        "price": "12345678901234567890.12",
        "x": "0.30000000000000004",
        "whole": "-2.0",
        "text": '=1+1 "é"\n',
        "at": "2024-02-01 13:00:00",
    }
    assert second == dict.fromkeys(columns) | {"whole": "1.2345678901234e-12"}


FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", "-5\n=1", "-1e3+cmd|' /C calc'!A0"]
HARMLESS = ["-5", "+3.2", "-1e-3", "-1.234,5", "-12%", "a=1", "'quoted'"]


@pytest.mark.parametrize("dtype", ["str", "category"])
@pytest.mark.parametrize("name", ["out.csv", "out.tsv", None])
def test_text_in_delimited_output_is_no_formula(tmp_path, capfdbinary, name, dtype):
    block = pd.DataFrame({"=name": pd.Series(FORMULAS + HARMLESS, dtype=dtype), "a\r=1": -5})
    write_rows([block], name and tmp_path / name)
    text = ((tmp_path / name).read_bytes() if name else capfdbinary.readouterr().out).decode()
    header, *rows = csv.reader(io.StringIO(text, newline=""), delimiter="\t" if name == "out.tsv" else ",")
    assert header == ["'=name", "a\r=1"]
    assert rows == [[cell, "-5"] for cell in [*(f"'{cell}" for cell in FORMULAS), *HARMLESS]]


def test_parquet_output_keeps_text_as_it_is(tmp_path):
    write_rows([pd.DataFrame({"=name": FORMULAS})], path := tmp_path / "out.parquet")
    assert pd.read_parquet(path)["=name"].tolist() == FORMULAS


def test_a_lone_empty_answer_and_a_list_have_their_cells_in_csv(tmp_path):
    write_rows([pd.DataFrame({"prediction": [0.5, None, 2.0]})], path := tmp_path / "out.csv")
    assert pd.read_csv(path)["prediction"].fillna(-1).tolist() == [0.5, -1, 2]
    write_rows([pd.DataFrame({"ids": [[1, 2]], "x": [1]})], path)
    assert pd.read_csv(path)["ids"].tolist() == ["[1,2]"]
