"""What a run does with broken arrivals. `tests/data/test_breakages.py` has the ways in which they break."""

import time

import numpy as np
import pandas as pd
import pytest

import trainshed
from tests.project import until
from tests.support import planted
from trainshed.data.source import Manifest
from trainshed.home import Home

pytestmark = pytest.mark.usefixtures("direct")


@pytest.fixture
def live(project):
    """With a champion that has seen day 0."""
    project.add_day(0)
    assert project.retrain().outcome == "promoted"
    return project


def shuffled(day):
    rows = planted(day=day)
    return rows.assign(y=np.random.default_rng(0).permutation(rows.y))


def inverted(day, rows=3000):
    return planted(rows, day=day).assign(y=lambda rows: 1 - rows.y)


def append(project, rows):
    rows.to_csv(project.folder / "data/day-00.csv", mode="a", header=False, index=False)


def reasons(project):
    return [note.reason for note in project.status().set_aside]


def rows_had(project, result):
    """By that version, in all its files."""
    cache = Home.current().cache("ingested")
    files = trainshed.load(result.model_uri).lineage.files
    return sum(Manifest.read(cache / file.ingested).rows for file in files)


def test_broken_files_are_set_aside_and_block_nothing(live):
    broken = {
        1: (shuffled(1), "beats a constant"),
        2: (planted(day=2).assign(shop=None), "shop is empty"),
        3: (planted(day=3).drop(columns="size"), "no column 'size'"),
        4: (planted(day=4).assign(size=["big", *range(2999)]), "line 2: column 'size' holds 'big'"),
        5: (planted(day=5).assign(y=0), "of the labels are"),
        6: (planted(day=6).to_csv(index=False) + "1,2\n", "line 3002: 2 fields"),
        7: (planted(day=7).assign(at="soon"), "not a clear date"),
        8: (planted(day=8).assign(y=None), "no row has a label"),
        9: (inverted(9), "inverted"),
        10: (inverted(10), "inverted"),
    }
    for day, (rows, _) in broken.items():
        live.add_day(day, rows)
    assert live.retrain().outcome == "skipped"
    assert [cause in reason for reason, (_, cause) in zip(reasons(live), broken.values(), strict=True)] == [True] * 10
    assert "day-01.csv" in str(live.status())
    until(lambda: live.events().count("trainshed.file.set-aside") == 10)

    live.add_day(11)
    result = live.retrain()
    assert (result.outcome, result.version, rows_had(live, result)) == ("promoted", 2, 6000)
    live.add_day(3)
    trainshed.release(live.name, "day-02.csv")
    assert (rows_had(live, live.retrain()), len(reasons(live))) == (12_000, 8)


@pytest.mark.parametrize("time_column", ["at", pytest.param(None, marks=pytest.mark.slow)])
def test_broken_rows_wait_while_their_file_grows_and_trains(project, time_column):
    project.write_recipe(data={"time": time_column})
    project.add_day(0)
    project.retrain()
    for day in (1, 2):
        append(project, inverted(day))
        assert project.retrain().outcome == "skipped"
    assert [reason.partition(": their")[0] for reason in reasons(project)] == [
        "3,000 of its rows: the labels are inverted"
    ] * 2
    append(project, planted(day=3))
    assert (rows_had(project, project.retrain()), len(reasons(project))) == (6000, 2)

    trainshed.release(project.name, "day-00.csv")
    append(project, planted(day=4))
    assert (rows_had(project, project.retrain()), reasons(project)) == (15_000, [])


def test_train_stops_at_a_broken_file_until_it_is_released(live):
    path = live.add_day(1, inverted(1))
    with pytest.raises(trainshed.InputError, match=f"inverted.*trainshed release {live.name} {path}"):
        live.train()
    trainshed.release(live.name, str(path))
    assert rows_had(live, live.train()) == 6000


def test_arrivals_that_are_too_small_to_tell_are_judged_together(live):
    for day in range(1, 7):
        live.add_day(day, inverted(day, rows=9))
    live.retrain()
    assert ["other small arrivals, the labels are inverted" in reason for reason in reasons(live)] == [True] * 6


@pytest.mark.parametrize("is_appended", [pytest.param(False, marks=pytest.mark.slow), True])
def test_a_shifted_level_is_taken_in_once_the_next_arrival_confirms_it(project, is_appended):
    def arrive(day, shift):
        rows = planted(day=day, task="regression").assign(y=lambda rows: rows.y + shift)
        append(project, rows) if is_appended and day else project.add_day(day, rows)
        return project.retrain("retrain.min_new_rows=4000")

    arrive(0, 0)
    arrive(1, -2000)
    arrive(2, 2000)
    assert sorted("confirms" in reason for reason in reasons(project)) == [False, True]
    assert rows_had(project, arrive(3, 2000)) == 9000
    assert ["the level has shifted" in reason for reason in reasons(project)] == [True]


def test_what_only_a_withdrawn_version_learnt_stays_out_until_it_is_released_or_promoted(live):
    append(live, planted(day=1))
    live.add_day(2)
    trainshed.promote(live.name, live.retrain().version)
    assert "day-00.csv, day-02.csv" in trainshed.rollback(live.name)
    trainshed.promote(live.name, 2)
    assert not reasons(live)

    trainshed.rollback(live.name)
    trainshed.promote(live.name)
    append(live, planted(day=3))
    live.add_day(2, pd.concat([planted(day=2), planted(day=4)]))
    assert rows_had(live, live.retrain()) == 9000
    assert ["only by version 2" in reason for reason in reasons(live)] == [True] * 2
    trainshed.release(live.name, "day-00.csv")
    assert (rows_had(live, live.retrain()), len(reasons(live))) == (12_000, 1)


def test_a_file_with_a_new_class_is_checked_like_any_other(project):
    project.add_day(0, task="multiclass")
    project.retrain()
    rows = planted(day=1, task="multiclass")
    project.add_day(1, rows.assign(y=rows.y.where(rows["size"] < 1.5, "huge"), shop=None))
    assert project.retrain().outcome == "skipped"
    assert "shop is empty" in reasons(project)[0]


def test_files_are_checked_when_the_recipe_changes_a_role_but_not_for_that_column(live):
    live.add_day(1, planted(day=1).assign(shop=None))
    live.add_day(2, planted(day=2).drop(columns="visits"))
    assert rows_had(live, live.retrain("data.ignore=[visits]")) == 6000
    assert [reason[:13] for reason in reasons(live)] == ["shop is empty"]


def test_rows_that_waited_for_their_labels_are_checked_once_they_are_ready(project):
    project.write_recipe(data={"label_delay": "1 day"})
    moments = pd.to_datetime(time.time() - 7200 + np.arange(3000), unit="s").astype(str)
    project.add_day(0, pd.concat([planted(), inverted(2).assign(at=moments)]))
    project.add_day(1, planted(day=1).assign(at=moments, shop=None))
    assert project.retrain().outcome == "promoted"
    project.retrain("data.label_delay=1 minute")
    in_known_file, in_new_file = reasons(project)
    assert in_known_file.startswith("3,000 of its rows: the labels are inverted") and "shop is empty" in in_new_file
