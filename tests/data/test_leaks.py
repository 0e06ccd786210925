"""No model is judged on rows that it has as good as seen."""

import numpy as np
import pandas as pd
import pytest

from tests.support import planted, prepared, saved, selected
from trainshed.data.splits.lineage import TEST, TRAIN, VALID
from trainshed.data.splits.selection import HELD_OUT_TOO

RANDOM = np.random.default_rng(0)
CUSTOMERS = planted(2000).assign(y=RANDOM.integers(2, size=2000), customer=[f"c{n}" for n in range(2000)])


def customers_on(selection, split):
    return {name for part, rows in selection.pieces(split) for name in part.table(rows)["customer"].to_pylist()}


def assert_apart(selection):
    train, valid, test = (customers_on(selection, split) for split in (TRAIN, VALID, TEST))
    assert valid and test and not train & (valid | test)


@pytest.mark.parametrize("time", [None, "at"])
def test_rows_of_the_test_files_are_left_out_of_training_and_counted(tmp_path, time):
    saved(tmp_path, CUSTOMERS)
    settings = {"test": str(saved(tmp_path, CUSTOMERS[::5], "held/test.csv")), "time": time}
    assert_apart(selected(tmp_path, **settings)[0])
    assert prepared(tmp_path, **settings).contents.passed_over == {HELD_OUT_TOO: 400}


@pytest.mark.parametrize("numbered", [False, True])
def test_rows_that_were_drawn_again_before_the_split_are_copies(tmp_path, numbered):
    drawn = CUSTOMERS.sample(6000, replace=True, random_state=0)
    drawn = drawn.assign(line=[f"r{n}" for n in range(6000)]) if numbered else drawn
    saved(tmp_path, drawn[:5000])
    selection = selected(tmp_path, test=str(saved(tmp_path, drawn[5000:], "held/test.csv")))[0]
    assert not customers_on(selection, TRAIN) & customers_on(selection, TEST)


def test_a_file_for_each_store_is_no_snapshot(tmp_path):
    for store in range(4):
        frame = pd.DataFrame(RANDOM.integers(2, size=(500, 4)), columns=["a", "b", "c", "y"])
        saved(tmp_path, frame.assign(store=f"s{store}"), f"{store}.csv")
    assert selected(tmp_path)[0].splitter.hashed is None


def test_they_are_known_in_another_format_and_order(tmp_path):
    saved(tmp_path, CUSTOMERS.reset_index())
    held_out = (
        CUSTOMERS[::5].astype({"at": "datetime64[s]", "visits": float}).assign(tags=CUSTOMERS.tags.str.split("|"))
    )
    held_out.reset_index(drop=True).reset_index().iloc[:, ::-1].to_parquet(tmp_path / "valid.parquet")
    assert prepared(tmp_path, valid=str(tmp_path / "valid.parquet")).contents.passed_over == {HELD_OUT_TOO: 400}


@pytest.mark.parametrize("values", [2, 12])
def test_rows_that_repeat_by_nature_all_train(tmp_path, values):
    frame = pd.DataFrame(RANDOM.integers(values, size=(4000, 3)), columns=["a", "b", "c"])
    frame["y"] = 1 * (frame.a + RANDOM.logistic(size=4000) > values / 2)
    data = prepared(tmp_path, frame[:3000], test=str(saved(tmp_path, frame[3000:], "held/test.csv")))
    assert (data.contents.passed_over, len(data.rows("train")) + len(data.rows("valid"))) == ({}, 3000)


SNAPSHOTS = [CUSTOMERS.assign(exported=f"2024-03-0{day}") for day in range(1, 5)]


@pytest.mark.parametrize(
    "files",
    [
        SNAPSHOTS,
        [pd.concat(SNAPSHOTS)],
        [
            own.sample(frac=1, random_state=day).reset_index(drop=True).reset_index()
            for day, own in enumerate(SNAPSHOTS)
        ],
        [own.assign(tenure=own.visits * 100 + day) for day, own in enumerate(SNAPSHOTS)],
    ],
    ids=["daily files", "in one file", "numbered anew", "with a column that moves on"],
)
@pytest.mark.parametrize("time", [None, "exported"])
def test_snapshots_of_one_customer_share_a_side(tmp_path, files, time):
    for number, frame in enumerate(files):
        saved(tmp_path, frame, f"{number}.csv")
    assert_apart(selected(tmp_path, time=time)[0])


def test_days_whose_rows_repeat_by_nature_are_no_snapshots(tmp_path):
    for day in range(1, 7):
        frame = pd.DataFrame(RANDOM.integers(12, size=(1000, 3)), columns=["a", "b", "y"])
        saved(tmp_path, frame.assign(c=RANDOM.integers(20, size=1000), day=f"2024-03-0{day}"), f"{day}.csv")
    assert prepared(tmp_path, time="day").contents.passed_over == {}


@pytest.mark.parametrize("first", [SNAPSHOTS[0], CUSTOMERS])
def test_also_when_they_come_one_by_one(tmp_path, first):
    saved(tmp_path, first, "0.csv")
    champion = selected(tmp_path)[0].lineage()
    saved(tmp_path, SNAPSHOTS[1], "1.csv")
    assert_apart(selected(tmp_path, champion)[0])


ROWS, PRICES = planted(), planted(task="regression")
SOME = RANDOM.random(3000)


@pytest.mark.parametrize(
    ("rows", "column", "is_giveaway"),
    [
        (ROWS, np.where(ROWS.y & (SOME < 0.4), SOME, np.nan), True),
        (ROWS, np.where(ROWS.y & (SOME < 0.8), SOME, 0), True),
        (ROWS, np.where(ROWS.y, pd.to_datetime(SOME * 1e7 // 1, unit="s").astype(str), "9999-12-31"), True),
        (PRICES, (PRICES.y * 0.2).round(2), True),
        (PRICES.assign(y=PRICES.y * ROWS.y), np.where(ROWS.y, ROWS.shop, None), True),
        (PRICES, PRICES.y + 10 * SOME, False),
        (ROWS, np.where(np.where(ROWS.y, 0.6, 0.1) > SOME, SOME, np.nan), False),
    ],
    ids=["often filled", "zero by default", "a date by default", "a tax", "a claim", "a good gauge", "a good sign"],
)
def test_a_column_that_follows_from_the_outcome_is_told_from_a_good_one(tmp_path, rows, column, is_giveaway):
    assert prepared(tmp_path, rows.assign(extra=column)).contents.giveaways == ["extra"] * is_giveaway
