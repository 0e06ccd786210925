"""Input past a limit is refused, and soon."""

import json
import tracemalloc

import pandas as pd
import pytest

from tests.support import prepared, saved, table_of
from trainshed.runtime.errors import InputError

NAMES = [f"c{index}" for index in range(20_001)]
TOO_WIDE = {
    "a.csv": lambda: ",".join(NAMES) + "\n",
    "a.jsonl": lambda: json.dumps(dict.fromkeys(NAMES, 1)) + "\n",
    "b.jsonl": lambda: "".join(f'{{"words": {{"w{index}": 1}}}}\n' for index in range(300_000)),
    "c.jsonl": lambda: "".join(f'{{"y": "{index}", "w{index}": {index or [1]}}}\n' for index in range(300_000)),
    "a.parquet": lambda: pd.DataFrame(columns=NAMES, index=[0], dtype="float32").to_parquet(),
}


@pytest.mark.parametrize("name", TOO_WIDE)
def test_too_many_columns(tmp_path, name):
    with pytest.raises(InputError, match="limit of 20,000"):
        table_of(tmp_path, TOO_WIDE[name](), name)


@pytest.mark.parametrize(
    ("kind", "line"),
    [("csv", "y,x\n"), ("jsonl", '{"y": 1}\n'), ("vw", "1 | a\n"), ("slots", "y:1\n"), ("lines", "a\n")],
)
def test_too_long_a_line(tmp_path, kind, line):
    with pytest.raises(InputError, match=r"line 2: .*limit of 16 MiB"):
        table_of(tmp_path, line + "x" * (40 << 20) + "\n", format=kind)


@pytest.mark.parametrize("depth", [101, 200_000])
@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a": ', "}")])
def test_too_deep_a_json_line(tmp_path, depth, opening, closing):
    with pytest.raises(InputError, match=r"line 2: .*limit of 100 levels"):
        table_of(tmp_path, f'{{"y": 1}}\n{{"x": {opening * depth}1{closing * depth}}}\n', "a.jsonl")


def test_brackets_in_text_are_no_nesting(tmp_path):
    text = '\\"' + "[{" * 500 + "\\\\"
    assert len(table_of(tmp_path, f'{{"x": "{text}", "y": [{"[1], " * 200}[2]]}}\n', "a.jsonl")["x"][0].as_py()) == 1002


def test_too_many_classes(tmp_path):
    saved(tmp_path, "y,x\n" + "".join(f"class {index},{index % 7}\n" for index in range(10_100)))
    with pytest.raises(InputError, match="more than 10,000 classes"):
        prepared(tmp_path)


@pytest.mark.slow
def test_memory_does_not_grow_with_a_criteo_file(tmp_path, monkeypatch):
    monkeypatch.setattr("trainshed.data.formats.scanned.BLOCK_BYTES", 1 << 18)
    monkeypatch.setattr("trainshed.data.prepare.sample._MOST_ROWS", 1_000)
    lines = "".join("\t".join([str(row % 2), *[str(row)] * 13, *[f"{row:08x}"] * 26]) + "\n" for row in range(100))
    settings = {"format": "criteo", "label": "label", "split": {"days": 7}}

    def peak_for(rows):
        saved(tmp_path, lines * (rows // 100))
        tracemalloc.start()
        try:
            assert len(prepared(tmp_path, **settings).rows("train")) > 0.8 * rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak_for(100)  # loads the kernels
    assert peak_for(120_000) < 1.2 * peak_for(40_000)
