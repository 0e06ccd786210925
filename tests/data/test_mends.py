"""Which times are strays, which columns are one, and that a mend can be repeated."""

import numpy as np
import pandas as pd
import pytest

from tests.support import planted, saved, table_of
from trainshed.data.files import identify
from trainshed.data.ingest import ingest
from trainshed.data.mends.mending import ingest_mended
from trainshed.data.mends.renames import first_names
from trainshed.data.mends.steps import AlignedColumns, DroppedRows, DroppedTimes, SkippedLines
from trainshed.data.mends.strays import Strays
from trainshed.data.source import Source
from trainshed.runtime.reading import ReadSettings


def times(start, rows=1000, days=1):
    return pd.Timestamp(start).timestamp() + np.linspace(0, days * 86_400, rows)


def source_of(folder, content, name):
    return ingest(identify(saved(folder, content, name), "train", folder / "d"), ReadSettings(), folder / "cache")


DAY, NOW = times("2024-01-01"), pd.Timestamp("2026-01-01").timestamp()


@pytest.mark.parametrize(
    ("files", "strays"),
    [
        ([np.r_[DAY, times("2099", 1), times("1900", 2)]], 3),
        ([DAY, np.r_[times("2024-01-02"), times("2025-01-02", 5)]], 5),
        ([DAY, times("2099", 1)], 1),
        ([np.r_[DAY, times("2099", 100, 0)]], 100),
        ([DAY, np.r_[times("2025"), times("2099", 1)]], 1),
        ([np.r_[np.arange(1000.0), 1e6]], 1),
        ([times("2099"), times("2099-01-02")], 0),
        ([DAY, times("2025", 10)], 0),
        ([DAY, times("2099")], 0),
        ([np.r_[times("2024", 50_000), times("2025", 100)]], 0),
        ([np.concatenate([times(str(year), 10, 0) for year in range(1990, 2025)])], 0),
    ],
    ids=[
        *("both ends", "a wrong year", "a file of one row", "a code", "after a pause", "steps", "all in the future"),
        *("a small arrival", "a future arrival", "appended after a pause", "yearly"),
    ],
)
def test_only_a_few_far_times_are_strays(files, strays):
    found, all_times = Strays(files, NOW), np.concatenate(files)
    assert np.count_nonzero((all_times <= found.early) | (all_times >= found.late)) == strays


NEW = {"at": "when", "shop": "store", "size": "area", "visits": "calls", "tags": "marks"}


@pytest.mark.parametrize(
    ("change", "found"),
    [
        (lambda rows: rows.rename(columns=NEW).iloc[:, ::-1], {new: old for old, new in NEW.items()}),
        (lambda rows: rows[:100].rename(columns={"size": "area"}), {"area": "size"}),
        (lambda rows: rows.assign(area=rows.pop("size") * 100), {}),
        (lambda rows: rows.assign(noise=rows.pop("size").to_numpy()[::-1]), {}),
        (lambda rows: rows.assign(town="t" + rows.pop("shop")), {}),
        (lambda rows: rows.assign(area=rows["size"]), {}),
    ],
    ids=["all at once", "a small file", "another unit", "unrelated to the label", "other ids", "side by side"],
)
def test_a_renamed_column_is_known_by_its_values(tmp_path, change, found):
    later = planted(day=1).sample(frac=1, random_state=0)
    files = [source_of(tmp_path, planted(), "0.csv"), source_of(tmp_path, change(later), "1.csv")]
    assert first_names(files, {}, "y") == found


def test_stored_mends_give_the_same_rows_in_another_cache(tmp_path):
    path = saved(tmp_path, "at,area,old\n2024-01-01,1,a\ntorn\n2024-01-02,big,b\n2099-01-01,3,c\n2024-01-03,4,d\n")
    mends = [
        SkippedLines(count=1, first_fault="line 3: torn"),
        AlignedColumns(renamed={"area": "size"}, added=["new"], gone=["old"]),
        DroppedRows(rows=[1], causes={1: "no number"}),
        DroppedTimes(column="at", day_first=None, early=-np.inf, late=times("2099")[0]),
    ]
    file = identify(path, "train", tmp_path / "d")
    first = ingest_mended(file, mends, ReadSettings(), tmp_path / "one")
    stored = Source.model_validate_json(first.model_dump_json())
    again = ingest_mended(file, stored.mends, ReadSettings(), tmp_path / "other")
    assert again.folder.name == first.folder.name
    table = again.parts()[0].table()
    assert table.select(["size", "old", "new"]).to_pydict() == {
        "size": ["1", "4"],
        "old": [None] * 2,
        "new": [None] * 2,
    }
    assert [fault.partition(":")[0] for fault in again.manifest.faults] == ["line 3", "line 4", "line 5"]


def test_a_file_may_change_a_columns_name_half_way(tmp_path):
    table = table_of(tmp_path, '{"y": 1}\n{"won": 0}\n', "data.jsonl", rename={"Won": "y"})
    assert table.to_pydict() == {"y": [1, 0]}
