"""Rows that were exported twice count once, and a correction is not news."""

import numpy as np
import pandas as pd
import pytest

from tests.support import planted, saved, selected
from trainshed.data.splits.lineage import TEST, TRAIN, VALID
from trainshed.data.splits.selection import REPEATED

ROWS = pd.concat([planted(1000, day=day) for day in range(3)], ignore_index=True).rename_axis("row").reset_index()


def used(selection, splits=(TRAIN, VALID, TEST)):
    blocks = [part.table(rows).to_pandas() for split in splits for part, rows in selection.pieces(split)]
    return pd.concat(blocks)[["row", "y"]].astype(int).sort_values("row", ignore_index=True)


@pytest.mark.parametrize("time", [None, "at"])
@pytest.mark.parametrize("second", [slice(1500, None), slice(None), slice(100, 140)], ids=["overlap", "all", "inside"])
def test_a_stretch_that_two_files_have_counts_once_and_is_not_new(tmp_path, time, second):
    saved(tmp_path, ROWS[:2000], "b.csv")
    champion = selected(tmp_path, time=time)[0].lineage()
    saved(tmp_path, ROWS[second], "a.csv")
    selection = selected(tmp_path, champion, time=time)[0]
    wanted = sorted({*range(2000), *ROWS.row[second]})
    assert used(selection).row.tolist() == wanted
    assert selection.new_rows == len(wanted) - 2000


def test_a_long_stretch_is_found_among_many_rows(tmp_path):
    rows = pd.DataFrame({"row": range(300_000), "y": np.arange(300_000) % 2})
    for name, span in (("a", slice(150_000)), ("b", slice(150_000, None)), ("c", slice(70_000, 71_000))):
        saved(tmp_path, rows[span], f"{name}.csv")
    assert selected(tmp_path)[0].passed_over() == {REPEATED: 1000}


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("values", [1, 2, 6])
def test_rows_that_repeat_by_nature_all_count(tmp_path, values, is_sorted):
    for number in range(3):
        random = np.random.default_rng(number)
        rows = pd.DataFrame({"a": random.integers(values, size=5000), "y": random.integers(2, size=5000)})
        saved(tmp_path, rows.sort_values(["a", "y"]) if is_sorted else rows, f"{number}.csv")
    assert not selected(tmp_path)[0].passed_over()


def test_the_later_file_has_the_last_word_on_an_id_and_time_whatever_its_name(tmp_path):
    saved(tmp_path, ROWS, "b.csv")
    champion = selected(tmp_path, time="at", id="row")[0].lineage()
    again = ROWS[::10].assign(y=lambda rows: np.where(rows.row % 20, rows.y, 1 - rows.y)).sample(frac=1, random_state=0)
    saved(tmp_path, again, "a.csv")
    wanted = ROWS.assign(y=np.where(ROWS.row % 20, ROWS.y, 1 - ROWS.y))[["row", "y"]]
    selection = selected(tmp_path, champion, time="at", id="row")[0]
    assert selection.new_rows == 150
    pd.testing.assert_frame_equal(used(selection), wanted)
    pd.testing.assert_frame_equal(used(selected(tmp_path, selection.lineage(), time="at", id="row")[0]), wanted)


def test_rows_that_share_an_id_and_a_time_within_a_file_all_count(tmp_path):
    lines = ROWS.assign(order=ROWS.row // 4, at=ROWS["at"].str[:10])
    saved(tmp_path, lines[::2], "a.csv")
    saved(tmp_path, lines[1::2], "b.csv")
    assert REPEATED not in selected(tmp_path, time="at", id="order")[0].passed_over()


@pytest.mark.parametrize("time", [None, "at"])
def test_a_warm_start_learns_corrected_rows_among_the_others_and_is_not_judged_on_them(tmp_path, time):
    saved(tmp_path, ROWS[:2000])
    champion = selected(tmp_path, time=time)[0].lineage()
    saved(tmp_path, ROWS.assign(y=np.where(ROWS.row < 200, 1, ROWS.y)))
    selection = selected(tmp_path, champion, time=time)[0]
    selection.parent = champion
    assert (used(selection, [TRAIN]).row < 2000).sum() > 1500
    assert used(selection, [VALID, TEST]).row.min() >= 2000
