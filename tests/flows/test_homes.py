"""A project with its home is copied, moved and restored, and reaches nothing outside itself."""

import json
import shutil
import sqlite3
import subprocess
import tarfile
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from mlflow import MlflowClient

import trainshed
from tests.flows.test_takeover import TRAIN, interrupt, weights_of
from tests.project import contents
from tests.stored.write_home import HOMES, PLACE, ROWS
from tests.support import SMALL, assert_same_arrays, planted, saved
from trainshed.servers.prefect_api import server_environment
from trainshed.training import loop

pytestmark = pytest.mark.usefixtures("direct")


@pytest.fixture(scope="module")
def empty_store(tmp_path_factory):
    """Creating MLflow's tables takes seconds."""
    MlflowClient(uri := f"sqlite:///{(file := tmp_path_factory.mktemp('store') / 'mlflow.db')}", uri)
    return file


@pytest.fixture
def enter(project, tmp_path, monkeypatch, empty_store):
    """Work in a folder of that name, with the home that it has."""

    def enter(name):
        project.folder, project.recipe = tmp_path / name, tmp_path / name / "recipe.yaml"
        monkeypatch.setenv("TRAINSHED_HOME", str(home := project.folder / ".trainshed"))
        if not project.folder.exists():
            home.mkdir(parents=True)
            shutil.copy(empty_store, home)
        return project.folder

    return enter


def copy(source, name):
    subprocess.run(["cp", "-a", source, source.with_name(name)], check=True)


def unpack_sample(folder, written_at):
    """The home that the release wrote, as if it had done so at that path."""
    with tarfile.open(HOMES / "2c86920.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    for file in folder.rglob("*.json"):
        file.write_text(file.read_text().replace(PLACE, str(written_at)))
    with closing(sqlite3.connect(folder / ".trainshed/mlflow.db")) as database, database:
        for table, rows in json.loads((folder / ".trainshed/mlflow.json").read_text()).items():
            columns = [own[1] for own in database.execute(f"PRAGMA table_info({table})") if own[1] in rows[0]]
            marks = ", ".join(f":{column}" for column in columns)
            database.executemany(f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks})", rows)


def assert_answers_as(project, version):
    answers = pd.read_json(project.folder / f"answers-{version}.json")
    pd.testing.assert_frame_equal(trainshed.predict("shop", project.folder / "asked.csv"), answers, check_dtype=False)


def test_a_home_of_2c86920_that_was_moved_predicts_the_same_retrains_and_rolls_back(project, enter):
    project.name = "shop"
    unpack_sample(folder := enter("moved"), PLACE)
    assert_answers_as(project, 2)
    assert [note.path for note in project.status().set_aside] == [str(folder / "data/broken.csv")]
    assert project.retrain().outcome == "skipped"
    project.add_day(2, planted(ROWS, day=2))
    result = project.retrain("retrain.replay=0")
    params = project.params(result)
    assert (result.outcome, params["start"], params["rows.train"]) == ("promoted", "from version 2", "800")
    for version in (2, 1):
        trainshed.rollback("shop")
        assert_answers_as(project, version)
    assert [entry.version for entry in project.status().history] == [1, 2, 3, 2, 1]
    assert not Path(PLACE).exists()


def test_a_copy_that_2c86920_trained_in_fetches_its_models_from_the_original(project, enter):
    project.name = "shop"
    unpack_sample(original := enter("original"), original)
    copy(original, "copy")
    shutil.rmtree(enter("copy") / ".trainshed/artifacts/shop/models")  # the release wrote those to the original
    before = contents(original)
    assert_answers_as(project, 2)
    other = saved(project.folder, project.recipe.read_text().replace("data/*", "more/*"), "other.yaml")
    saved(project.folder, planted(ROWS, day=2), "more/day.csv")
    with pytest.raises(trainshed.InputError, match=r"belongs to an earlier recipe, which learns y from .*/data/"):
        trainshed.retrain(other)
    project.add_day(2, planted(ROWS, day=2))
    assert project.retrain("retention.versions=1").outcome == "promoted"
    assert [own.version for own in project.status().versions] == [3, 2] and contents(original) == before
    shutil.rmtree(original)
    trainshed.rollback("shop")
    assert_answers_as(project, 2)


def test_a_copy_leaves_the_original_untouched_and_needs_it_no_more(project, enter):
    original, asked = enter("original"), planted(5, day=9)
    project.write_recipe(retention={"versions": 1})
    project.add_day(0)
    project.train()
    answers = trainshed.predict(project.name, asked)
    project.mlflow.rename_experiment("1", "renamed by a person")
    copy(original, name := "copy [2] of #é, 100%")
    before, folder = contents(original), enter(name)
    for day in (1, 2):  # a file that grows is known by its path
        project.add_day(0, pd.concat([planted(day=own) for own in range(day + 1)]))
        result = project.retrain("retrain.replay=0")
        params = project.params(result)
        assert (result.outcome, params["start"], params["rows.train"]) == ("promoted", f"from version {day}", "1800")
    assert [own.version for own in project.status().versions] == [3, 2]
    assert len(list(folder.rglob("weights.safetensors"))) == 2 and contents(original) == before

    original.rename(original.with_name("renamed"))
    trainshed.rollback(project.name)
    assert trainshed.load(project.name).folder.is_relative_to(folder) and project.status().rollback_target is None
    enter("renamed")
    pd.testing.assert_frame_equal(trainshed.predict(project.name, asked), answers)
    assert not original.exists()


@pytest.mark.slow
def test_a_backup_is_restored_inside_the_project_and_goes_on_from_its_frames(project, enter, tmp_path):
    folder = enter("project")
    project.write_recipe()
    trainshed.train(project.recipe, data=planted())
    backup = shutil.make_archive(tmp_path / "backup", "tar", folder)
    shutil.unpack_archive(backup, folder / "restored", filter="data")
    before = contents(folder / ".trainshed")
    enter("project/restored")
    result = trainshed.retrain(project.recipe, ["retrain.replay=0"], data=pd.concat([planted(), planted(day=1)]))
    assert (project.params(result)["start"], project.params(result)["rows.train"]) == ("from version 1", "1800")
    assert contents(folder / ".trainshed") == before


@pytest.mark.slow
def test_an_interrupted_run_resumes_after_a_move_to_the_same_weights(project, enter, caplog, monkeypatch):
    monkeypatch.setattr(loop.log, "handlers", [caplog.handler])  # Prefect replaces the root's
    folder = enter("before")
    shutil.copy(SMALL["custom"]["network"].partition(":")[0], folder)
    snapshots = [{"every": "1 epoch", "folder": "snapshots"}]
    project.write_recipe("custom", model={"network": "plain.py:Plain"}, train=TRAIN | {"snapshots": snapshots})
    project.add_day(0)
    interrupt(project.train)
    folder.rename(folder.with_name("after"))
    enter("after")
    resumed = project.train()
    assert "Resuming from the checkpoint" in caplog.text and len(project.runs()) == 1
    assert (project.folder / "snapshots/2").is_dir() and not folder.exists()
    assert_same_arrays(weights_of(resumed), weights_of(project.train()))

    project.folder.rename(folder.with_name("later"))
    enter("later")
    assert trainshed.test(run=resumed.run_id).tested
    assert project.retrain().outcome == "skipped"
    project.add_day(1)
    assert project.params(project.retrain("retrain.replay=0"))["start"] == "from version 1"


@pytest.mark.parametrize("name", ["ready?", "my%20project"])
def test_a_path_that_a_database_url_would_misread_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setenv("TRAINSHED_HOME", str(tmp_path / name / ".trainshed"))
    for use in (lambda: trainshed.status("shop"), lambda: server_environment(None)):
        with pytest.raises(trainshed.InputError, match="a home's path cannot hold"):
            use()
    assert {path.name for path in tmp_path.iterdir()} <= {name}
