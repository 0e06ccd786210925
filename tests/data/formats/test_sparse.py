"""Named values from Vowpal Wabbit text, tables and JSON Lines."""

import gzip
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import planted, prepared, saved, selected
from trainshed.data.formats import scanned, vowpal
from trainshed.runtime.columns.cells import Cells
from trainshed.runtime.errors import InputError


def pairs(cells, column):
    bag = cells.named_values(column)
    values = [1] * len(bag.ids.codes) if bag.values is None else bag.values.tolist()
    found = iter(zip(bag.ids.texts.take(bag.ids.codes).to_pylist(), values, strict=True))
    return [[next(found) for _ in range(size)] for size in bag.sizes]


def read(folder, content, name="a.vw", **settings):
    """Each row as a dict, without its empty cells."""
    source = selected(folder, train=str(saved(folder, content, name)), label="label", **settings)[0].sources[0]
    rows = []
    for part in source.parts():
        with part.cells() as cells:
            columns = {
                name: pairs(cells, name) if "kind" in part.manifest.notation.get(name, {}) else column.to_pylist()
                for name, column in zip(cells.table.column_names, cells.table.columns, strict=True)
            }
        rows += [
            {name: cell for name, cell in zip(columns, row, strict=True) if cell}
            for row in zip(*columns.values(), strict=True)
        ]
    return rows


TEXT = "1 2.5 'first|user age:0.5 né |item:2 big size:-3 |user again\n\n-1 | a:1e-0 http://x\n third|item\t7 007\n"
ROWS = [
    {
        "label": "1",
        "importance": "2.5",
        "tag": "first",
        "user": [("age", 0.5), ("né", 1), ("again", 1)],
        "item": [("big", 2), ("size", -6)],
    },
    {"label": "-1", "importance": "1", "default": [("a", 1), ("http://x", 1)]},
    {"importance": "1", "tag": "third", "item": [("7", 1), ("007", 1)]},
]


@pytest.mark.parametrize(
    ("content", "name", "settings"),
    [
        (TEXT, "a.vw", {}),
        (TEXT.rstrip(), "a.txt", {"format": "vw"}),
        ("\ufeff" + TEXT.replace("\n", " \r\n"), "a.VW", {}),
        (gzip.compress(TEXT.encode()), "a.vw.gz", {}),
        (TEXT.encode("utf-16"), "a.vw", {"encoding": "utf-16"}),
    ],
)
def test_vowpal_text_is_read_however_it_was_saved(tmp_path, content, name, settings):
    assert read(tmp_path, content, name, **settings) == ROWS


WORDS = st.text("abé1_.-", min_size=1, max_size=20)
SPACES = st.dictionaries(
    st.sampled_from(["a", "b", "a_longer_name"]), st.lists(st.tuples(WORDS, st.integers(-9, 9))), min_size=1
)


@given(st.lists(SPACES, min_size=1, max_size=12))
def test_the_scanner_reads_what_was_written_across_blocks(tmp_path_factory, rows):
    def spelt(tokens):
        return " ".join(name if value == 1 else f"{name}:{value}" for name, value in tokens)

    text = "\n".join("1 " + "".join(f"|{name} {spelt(tokens)}" for name, tokens in row.items()) for row in rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scanned, "BLOCK_BYTES", max(map(len, text.encode().split(b"\n"))) + 8)
        patch.setattr(vowpal.VowpalFile, "_slots", 4)
        found = read(tmp_path_factory.mktemp("vw"), text)
    assert found == [
        {"label": "1", "importance": "1"} | {name: cell for name, cell in row.items() if cell} for row in rows
    ]


@given(st.lists(st.sampled_from([*(bytes([byte]) for byte in b"|: '\n1a\0\xff"), b"\r\n", b"12345678"]), max_size=30))
def test_any_bytes_give_rows_or_a_clear_error(tmp_path_factory, pieces):
    try:
        assert read(tmp_path_factory.mktemp("vw"), b"1 |a b\n" + b"".join(pieces))[0]["a"] == [("b", 1)]
    except InputError as error:
        assert ", line " in str(error)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 a b", r"no \| before"),
        ("1 1 0.5 |a b", "more than a label"),
        ("1:0.5 2:1 |a b", "costs"),
        ("1 |a b:1,5", "holds 'b:1,5'"),
        ("1 |a b:nan", "holds 'b:nan'"),
        ("1 |a b:1e30", "holds 'b:1e30'"),
        ("1 -2 |a b", "a weight must be"),
    ],
)
def test_a_bad_line_is_named_or_skipped(tmp_path, line, cause):
    lines = [f"{row % 2} |a w{row % 7} id{row}" for row in range(200)]
    path = saved(tmp_path, "\n".join([*lines[:2], "", line, *lines[2:]]), "a.vw")
    with pytest.raises(InputError, match=f"a.vw, line 4: .*{cause}"):
        prepared(tmp_path, train=str(path), label="label")
    contents = prepared(tmp_path, train=str(path), label="label", bad_rows="skip").contents
    assert (contents.passed_over["bad rows"], sum(map(len, contents.splits.values()))) == (1, 200)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"1 |a b\n1 |a \xe9\n", "line 2: not utf-8"),
        ("1 |a b\n1 |label b\n", "line 2: the name 'label' is kept"),
        ("1 |a b\n1 |a:x b\n", "line 2: .*a scale that is no number"),
        ("".join(f"1 |w{row}\n" for row in range(2000)), "line 1001: .*is a space missing"),
        ("1 |a b\n1 | " + "a " * 16_000_000, "line 2: .*longer than the limit"),
    ],
    ids=range(5),
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_every_source_gives_the_same_rows_on_the_same_sides(tmp_path):
    objects = [{f"w{row % 50}": 1, "size": row / 8} if row % 9 else {} for row in range(400)]
    labels, texts = np.arange(400) % 2, [" ".join(f"{key}:{value}" for key, value in cell.items()) for cell in objects]
    saved(tmp_path, pd.DataFrame({"y": labels, "x": texts}), "a.csv")
    saved(tmp_path, "\n".join(json.dumps({"y": row % 2, "x": cell}) for row, cell in enumerate(objects)), "a.jsonl")
    for name, kind in (("map", pa.map_(pa.string(), pa.float64())), ("struct", None)):
        pyarrow.parquet.write_table(pa.table({"y": labels, "x": pa.array(objects, kind)}), tmp_path / f"{name}.parquet")

    def logits(name):
        rows = prepared(tmp_path, train=str(tmp_path / name), sparse="x").rows("train")
        return np.add.reduceat(rows.bag_ids * rows.bag_values, np.append(0, rows.bag_ends[:-1])).tolist()

    assert 250 < len(logits("a.csv")) < 380
    assert logits("a.csv") == logits("a.jsonl") == logits("map.parquet") == logits("struct.parquet")


def test_json_lines_may_be_in_another_encoding(tmp_path):
    content = '{"label": 1, "x": {"né": 2}}'.encode("utf-16")
    assert read(tmp_path, content, "a.jsonl", sparse="x", encoding="utf-16")[0]["x"] == [("né", 2)]


def test_words_and_truth_in_an_object_become_names(tmp_path):
    line = '{"label": 1, "x": {"zip": "007", "on": true, "off": false, "gone": null, "a b:c": 2}}\n'
    assert read(tmp_path, line, "a.jsonl", sparse="x")[0]["x"] == [("zip=007", 1), ("on", 1), ("a b:c", 2)]
    with pytest.raises(InputError, match="line 2: 'deep' holds a list"):
        read(tmp_path, line + '{"label": 1, "x": {"deep": [1]}}', "a.jsonl", sparse="x")


def test_a_namespace_may_be_absent_from_a_whole_file_and_hashing_bounds_the_ids(tmp_path):
    saved(tmp_path, "\n".join(f"{row % 2} '{row % 3}|a w{row} |b x" for row in range(300)), "1.vw")
    saved(tmp_path, "\n".join(f"{row % 2} |a v{row}" for row in range(300)), "2.vw")
    encoder = prepared(tmp_path, train=str(tmp_path / "*.vw"), label="label", max_ind_range=16).encoder
    assert (encoder.features.columns, encoder.features.weight) == (["a", "b"], "importance")
    assert np.bincount(encoder.vocabulary.entries["field"]).tolist() == [16, 1]


def test_a_cross_has_every_pair_of_a_row(tmp_path):
    frame = planted().assign(x="p:2 q:3")
    encoder = prepared(tmp_path, frame, sparse="x", crosses=[["tags", "x", "at.hour"]]).encoder
    asked = frame[:3].assign(tags=["t0|t1", None, "t2"], x=["p:2 q:3", "p", "q:5"], at="2024-01-01 13:00")
    bag = encoder._coded_fields(Cells(pa.table(asked)), 0, {"at": np.full(3, 13 * 3_600.0)})[1][-1]
    names = ["t0 & p & 13", "t0 & q & 13", "t1 & p & 13", "t1 & q & 13", "t2 & q & 13"]
    assert (bag.ids.texts.take(bag.ids.codes).to_pylist(), bag.sizes.tolist()) == (names, [4, 0, 1])
    assert bag.values.tolist() == [2, 3, 2, 3, 5]
    with pytest.raises(InputError, match=r"'shoop' is not a feature \(did you mean 'shop'"):
        prepared(tmp_path, frame, crosses=[["shoop", "size"]])


def test_a_number_that_acts_as_an_id_is_also_read_as_one(tmp_path):
    frame = planted(6000, shops=range(200)).assign(shop=lambda rows: rows.shop.str[1:].astype(int) / 4)
    encoder = prepared(tmp_path, frame).encoder
    assert encoder.features.exact == ["shop"] and not prepared(tmp_path, frame, time="at").encoder.features.exact
    ids = encoder.encode(Cells(pa.table(frame[:4].assign(shop=["1.25", "1.250", "0.1", None])))).ids[:, -1]
    assert ids[0] == ids[1] >= encoder.vocabulary.reserved > ids[2] > ids[3]
