import gzip
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trainshed
from benchmarks.support.clicks import clicks
from tests.support import assert_same_arrays, learner_for, prepared, saved, selected, trained
from trainshed.data.formats import criteo
from trainshed.data.settings import CRITEO_COLUMNS
from trainshed.data.splits.lineage import TEST, TRAIN, VALID
from trainshed.runtime.errors import InputError
from trainshed.runtime.reading import ReadSettings


def text_of(rows, seed=0):
    return clicks(rows, seed).to_pandas(integer_object_nulls=True).to_csv(sep="\t", header=False, index=False)


TEXT = text_of(700)


def as_criteo(folder, content=None, **settings):
    if content is not None:
        saved(folder, content, "day_0.txt")
    return prepared(folder, **{"train": str(folder / "day_*"), "format": "criteo", "label": "label", **settings})


def with_cell(line, column, cell):
    lines = [text.split("\t") for text in TEXT.splitlines()]
    lines[line - 1][column : column + 1] = [cell] if cell is not None else []
    return "".join("\t".join(cells) + "\n" for cells in lines)


@pytest.mark.parametrize(
    "respell", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n\n").rstrip("\r\n"), str.upper]
)
def test_the_scanner_gives_what_the_general_reader_does(tmp_path, monkeypatch, respell):
    monkeypatch.setattr(criteo, "BLOCK_BYTES", 20_000)
    scanned = as_criteo(tmp_path / "a", respell(TEXT), split={"days": 7})
    roles = {"numeric": CRITEO_COLUMNS[1:14], "categorical": CRITEO_COLUMNS[14:], "columns": CRITEO_COLUMNS}
    general = as_criteo(tmp_path / "b", TEXT, format="tsv", label="label", split={"days": 7}, **roles)
    for split in ("train", "valid", "test"):
        assert_same_arrays(scanned.rows(split).arrays(), general.rows(split).arrays())


def test_real_rows_read_as_pandas_reads_them(outside_data):
    for name in ("kaggle_head_10k.tsv.gz", "terabyte_1k.tsv.gz"):
        path = outside_data / "criteo" / name
        (table,) = criteo.CriteoFile(partial(gzip.open, path), ReadSettings()).blocks()
        expected = pd.read_csv(path, sep="\t", names=CRITEO_COLUMNS, dtype=str, keep_default_na=False)
        assert {
            key: ["" if cell is None else str(cell) for cell in cells] for key, cells in table.to_pydict().items()
        } == expected.to_dict("list")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_cell(3, 0, "z"), "line 3: column 'label' holds 'z', which is not 0 or 1"),
        (with_cell(3, 0, "2"), "line 3: column 'label'"),
        (with_cell(650, 5, "1.5"), "line 650: column 'I5' holds '1.5', which is not an integer"),
        (with_cell(4, 5, "-"), "line 4: column 'I5'"),
        (with_cell(4, 5, "9" * 19), "line 4: column 'I5'"),
        (with_cell(700, 39, "123456789"), "line 700: column 'C26' holds '123456789'"),
        (with_cell(9, 20, "1234567g"), "line 9: column 'C7'"),
        (with_cell(1, 20, None), "line 1: 39 tab-separated fields where 40"),
        (with_cell(3, 20, "a\tb"), "line 3: 41 tab-separated"),
        (TEXT.replace("\t", ","), "line 1: .*leave data.format out"),
    ],
    ids=lambda value: value if len(value) < 80 else "",
)
def test_a_bad_line_is_named_or_skipped(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(criteo, "BLOCK_BYTES", 20_000)
    with pytest.raises(InputError, match=message):
        as_criteo(tmp_path, content)
    if "\t" in content:
        assert as_criteo(tmp_path, bad_rows="skip").contents.passed_over == {"bad rows": 1}


@given(st.lists(st.tuples(st.integers(0, 2_000), st.binary(max_size=3)), max_size=4))
def test_damaged_text_gives_rows_or_a_count_of_bad_lines(tmp_path_factory, damage):
    text = bytearray(TEXT[:2_000].encode())
    for place, replacement in damage:
        text[place : place + 2] = replacement
    path = saved(tmp_path_factory.mktemp("criteo"), bytes(text))
    file = criteo.CriteoFile(lambda: path.open("rb"), ReadSettings(bad_rows="skip"))
    rows = sum(block.num_rows for block in file.blocks())
    assert rows + file.skipped == sum(line not in (b"", b"\r") for line in bytes(text).split(b"\n"))


def test_the_day_splits_are_criteos(tmp_path):
    def places(**settings):
        selection, _ = selected(tmp_path, train=str(tmp_path / "day_*"), format="criteo", label="label", **settings)
        return [
            [(part.source.path[-2:], rows[0], len(rows)) for part, rows in selection.pieces(split)]
            for split in (TRAIN, TEST, VALID)
        ]

    saved(tmp_path, text_of(103), "day_09")
    assert places(split={"days": 7}) == [[("09", 0, 89)], [("09", 89, 7)], [("09", 96, 7)]]
    (tmp_path / "day_09").rename(tmp_path / "day_9")
    saved(tmp_path, text_of(11, seed=1), "day_10")
    assert places(split={"days": "files"}) == [[("_9", 0, 103)], [("10", 0, 6)], [("10", 6, 5)]]
    assert places(split={"days": "files"}, max_rows=10) == [[("_9", 0, 10)], [("10", 0, 5)], [("10", 5, 5)]]


@pytest.mark.parametrize("randomize", ["total", "day", "none"])
def test_rows_are_shuffled_overall_within_their_day_or_not_at_all(tmp_path, randomize):
    frame = clicks(700, 0).to_pandas(integer_object_nulls=True).assign(I1=range(700))
    data = as_criteo(
        tmp_path,
        frame.to_csv(sep="\t", header=False, index=False),
        split={"days": 7},
        randomize=randomize,
        scaling="log",
    )
    learner, _ = learner_for("dlrm", data, batch_size=600)
    order = np.expm1(learner.batch(0, 0, 0).numbers[:, 0].numpy()).round()
    assert sorted(order) == list(range(600))
    assert (order == np.arange(600)).all() == (randomize == "none")
    assert (order // 100 == np.arange(600) // 100).all() == (randomize != "total")


def test_max_ind_range_bounds_each_table(tmp_path):
    data = as_criteo(tmp_path, TEXT, max_ind_range=10, min_count=1)
    assert np.bincount(data.encoder.vocabulary.entries["field"]).max() == 10


@pytest.mark.parametrize("family", ["linear", "dlrm"])
def test_sub_sampling_touches_training_rows_only_and_stays_calibrated(tmp_path, family):
    whole = as_criteo(tmp_path, text_of(60_000), split={"days": 3})
    sampled = as_criteo(tmp_path, split={"days": 3}, sub_sample_rate=0.875)
    before, after = (np.bincount(data.rows("train").labels.astype(int)) for data in (whole, sampled))
    assert after[1] == before[1] and after[0] == pytest.approx(before[0] / 8, rel=0.05)
    assert (sampled.rows("test").labels == whole.rows("test").labels).all()
    learner, _ = trained(family, sampled, tmp_path / "run", epochs=2)
    assert learner.scores("test").mean() == pytest.approx(whole.rows("test").labels.mean(), abs=0.03)


def test_mlperfs_layout_is_written_and_read_back(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINSHED_HOME", str(tmp_path / "home"))
    saved(tmp_path, gzip.compress(TEXT.encode()), "train.txt.gz")
    data = "{train: train.txt.gz, format: criteo, split: {days: 7}, min_count: 1}"
    trainshed.convert(saved(tmp_path, f"name: c\ndata: {data}\nmodel: {{family: dlrm}}", "r.yaml"), tmp_path / "out")
    rows, expected = (
        np.fromfile(tmp_path / "out/train_data.bin", "<i4").reshape(-1, 40),
        clicks(700, 0).to_pandas()[:600],
    )
    assert (rows[:, :14] == expected.iloc[:, :14].fillna(0).clip(lower=0)).all(axis=None)
    assert (rows[:, 14:].max(axis=0) + 1 == np.load(tmp_path / "out/day_fea_count.npz")["counts"]).all()
    assert (pd.factorize(rows[:, 16])[0] == pd.factorize(expected["C3"], use_na_sentinel=False)[0]).all()

    files = {
        split: str(tmp_path / f"out/{name}_data.bin")
        for split, name in (("train", "train"), ("valid", "val"), ("test", "test"))
    }
    again = prepared(tmp_path, format="mlperf", label="label", **files)
    assert [len(split) for split in again.contents.splits.values()] == [600, 50, 50]
    (tmp_path / "out/val_data.bin").write_bytes(bytes(170))
    with pytest.raises(InputError, match="no multiple of 160 bytes"):
        prepared(tmp_path, format="mlperf", label="label", **files)


def test_kaggles_unlabelled_file_is_read_with_empty_labels(tmp_path):
    row = "\t".join(["", *map(str, range(12)), *["68fd1e64"] * 26])
    table = (
        selected(tmp_path, train=str(saved(tmp_path, f"{row}\r\n" * 3, "test.txt")), label="label", format="criteo")[0]
        .parts()[0]
        .table()
    )
    assert (
        table.select(["label", "I1", "I2", "C26"]).to_pylist()
        == [{"label": None, "I1": None, "I2": 0, "C26": "68fd1e64"}] * 3
    )
