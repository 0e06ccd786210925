"""A schedule goes on when its data changes shape, or says the one step that it needs."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import trainshed
from tests.support import planted
from trainshed.home import Home
from trainshed.tracking.downloads import fetch_run_artifacts

pytestmark = pytest.mark.usefixtures("direct")

REBUILD = "retrain.rebuild_every=0.1 seconds"


def report_of(result):
    return fetch_run_artifacts(result.run_id, "report.md").read_text().replace("\\", "")


def rows_of(project, result):
    return sum(int(project.params(result)[f"rows.{split}"]) for split in ("train", "valid", "test"))


def waiting(project):
    return {Path(note.path).name: note.reason for note in project.status().set_aside}


def append(path, rows):
    with path.open("a") as stream:
        stream.write(rows if isinstance(rows, str) else rows.to_csv(index=False, header=False))


def with_cell(rows, row, **cells):
    rows = rows.astype(object)
    rows.loc[row, list(cells)] = list(cells.values())
    return rows


def test_a_champion_that_took_in_a_row_of_2099_is_succeeded(project, monkeypatch):
    project.add_day(0, with_cell(planted(), 7, at="2099-01-01 00:00:00"))
    with monkeypatch.context() as as_earlier_releases:
        as_earlier_releases.setattr("trainshed.runs.mending._pass_over_strays", lambda inputs: None)
        project.train()
    project.add_day(1, with_cell(planted(day=1), 3, at="1900-01-01 00:00:00"))
    result = project.retrain()
    assert (result.outcome, rows_of(project, result)) == ("promoted", 5998)
    assert int(project.params(result)["rows.train"]) > 4000
    assert "day-00.csv, line 9: column 'at' holds '2099-01-01 00:00:00'" in report_of(result)
    assert "day-01.csv, line 5: column 'at' holds '1900-01-01 00:00:00'" in report_of(result)


def test_an_appended_file_trains_without_its_few_bad_rows_and_keeps_its_old_rows_when_there_are_many(project):
    path = project.add_day(0)
    project.train()
    append(path, "1,2024-01-02 00:\n")
    append(path, with_cell(with_cell(planted(day=1), 0, size="big"), 1, at="soon"))
    result = project.retrain(REBUILD)
    assert (result.outcome, rows_of(project, result), waiting(project)) == ("promoted", 5998, {})
    for fault in ("3002: 2 fields", "3003: column 'size' holds 'big'", "3004: column 'at' holds 'soon'"):
        assert f"day-00.csv, line {fault}" in report_of(result)

    append(path, planted(day=2).assign(size="big"))
    project.add_day(3)
    assert rows_of(project, project.retrain(REBUILD)) == 5998 + 3000
    assert waiting(project)["day-00.csv"].startswith("line 6003: column 'size' holds 'big'")


@pytest.mark.parametrize("time", ["at", None])
def test_a_column_that_two_arrivals_lack_is_done_without(project, time):
    project.write_recipe(data={"time": time, "ignore": [] if time else ["at"]})
    project.add_day(0)
    project.train()
    project.add_day(1, planted(day=1).drop(columns="size"))
    assert project.retrain().outcome == "skipped"
    assert f"trainshed release {project.name} day-01.csv" in waiting(project)["day-01.csv"]
    project.add_day(2, planted(day=2).drop(columns="size"))
    result = project.retrain()
    assert (result.outcome, rows_of(project, result), waiting(project)) == ("promoted", 9000, {})
    asked = planted(5)
    assert trainshed.predict(project.name, asked).equals(trainshed.predict(project.name, asked.drop(columns="size")))


def test_a_renamed_column_keeps_its_history_and_its_name_even_once_the_old_files_have_gone(project):
    first = project.add_day(0)
    project.train()
    project.add_day(1, planted(day=1).rename(columns={"size": "area"}))
    assert project.retrain().outcome == "skipped"
    trainshed.release(project.name, "day-01.csv")
    assert "area is read as size" in report_of(project.retrain(REBUILD))
    first.unlink()
    shutil.rmtree(Home.current().cache("ingested") / trainshed.load(project.name).lineage.files[0].ingested)
    project.add_day(2, planted(day=2).rename(columns={"size": "area"}))
    assert project.retrain(REBUILD).outcome == "promoted"
    scores = trainshed.predict(project.name, pd.concat([planted(1).assign(size=size) for size in (-2, 2)]))
    assert scores.probability.iloc[1] > scores.probability.iloc[0] + 0.3


@pytest.mark.parametrize(
    ("change", "step", "override"),
    [
        (lambda rows: rows.rename(columns={"y": "won"}), "set data.rename: {won: y}", "data.rename={won: y}"),
        (lambda rows: rows.drop(columns="at"), "take it out of data.time", "data.time=null"),
        (lambda rows: rows.drop(columns="size"), "take it out of data.numeric", "data.numeric=[]"),
    ],
    ids=["label", "time", "listed"],
)
def test_the_step_named_for_a_column_of_the_recipe_mends_it(project, change, step, override):
    project.write_recipe(data={"numeric": ["size"]})
    project.add_day(0)
    project.train()
    project.add_day(1, change(planted(day=1)))
    assert project.retrain().outcome == "skipped"
    assert step in waiting(project)["day-01.csv"]
    assert (project.retrain(override).outcome, waiting(project)) == ("promoted", {})


def test_old_files_that_lack_a_newer_column_stop_neither_train_nor_a_rebuild(project):
    project.add_day(0, planted().drop(columns="size"))
    project.add_day(1)
    assert "size" in trainshed.load(project.train().model_uri).features.columns
    project.add_day(2)
    result = project.retrain(REBUILD)
    assert (result.outcome, rows_of(project, result)) == ("promoted", 9000)
