"""Two homes on one MLflow store, standing for two machines. tests/servers/test_team.py has real ones."""

import shutil
import time
import uuid
from datetime import UTC, datetime

import pytest
from prefect import get_client
from prefect.states import Running

import trainshed
from tests.project import until
from tests.support import assert_same_arrays
from trainshed.home import Home
from trainshed.runs import controls, heartbeats
from trainshed.runtime.arrays import map_arrays
from trainshed.runtime.errors import TakenOver
from trainshed.servers.prefect_api import connected, find_api
from trainshed.tracking import journal
from trainshed.tracking.runs import HOME_TAG
from trainshed.training import loop

pytestmark = pytest.mark.usefixtures("direct")

TRAIN = {"epochs": 3, "checkpoint": {"every": "10 updates"}}


@pytest.fixture
def move_to(project, shared_home, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", Home.current().tracking_uri())
    monkeypatch.setattr(journal, "_SECONDS_PER_DELIVERY", 0.05)
    return lambda name: monkeypatch.setenv("TRAINSHED_HOME", str(project.folder / name))


def in_mid_run(patch, act):
    report = journal.Uploader.report

    def reporting(uploader, metrics, update):
        if update > 25:
            act()
            time.sleep(0.5)  # for the uploader
            patch.setattr(journal.Uploader, "report", report)
        report(uploader, metrics, update)

    patch.setattr(journal.Uploader, "report", reporting)


def lose_the_machine():
    time.sleep(0.5)
    raise OSError("lost")


def interrupt(run):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="lost"):
        in_mid_run(patch, lose_the_machine)
        run()


def weights_of(result):
    return map_arrays(trainshed.load(result.model_uri).data / "weights.safetensors")


@pytest.mark.parametrize("family", ["recommender", "transformer"])
def test_another_home_goes_on_to_the_same_weights(project, move_to, family, caplog, monkeypatch):
    monkeypatch.setattr(loop.log, "handlers", [caplog.handler])  # Prefect replaces the root's
    project.write_recipe(family, train=TRAIN)
    project.add_day(0)
    move_to("first")
    interrupt(project.train)
    move_to("second")
    shutil.copytree(project.folder / "data", project.folder / "elsewhere")
    resumed = project.train("data.train=elsewhere")
    assert "Resuming from the checkpoint" in caplog.text and len(project.runs()) == 1
    move_to("first")  # whose job is stale now
    again = project.train()
    assert again.run_id != resumed.run_id
    assert_same_arrays(weights_of(resumed), weights_of(again))


@pytest.mark.slow
def test_a_warm_start_is_taken_over_unless_its_files_have_changed(project, move_to):
    project.write_recipe("dcn", train=TRAIN, retrain={"replay": 0})
    project.add_day(0)
    move_to("first")
    project.train()
    for day, is_changed in ((1, False), (2, True)):
        project.add_day(day)
        interrupt(project.retrain)
        lost = project.runs()[-1].info.run_id
        project.add_day(day, seed=int(is_changed))
        move_to(f"after day {day}")
        assert (project.retrain().run_id != lost) == is_changed


def test_a_machine_that_comes_back_leaves_the_run_to_its_successor(project, move_to, monkeypatch):
    project.write_recipe("dcn", train=TRAIN)
    project.add_day(0)
    move_to("first")
    in_mid_run(monkeypatch, lambda: project.mlflow.set_tag(project.runs()[0].info.run_id, HOME_TAG, "another"))
    with pytest.raises(TakenOver):
        project.train()
    assert project.runs()[0].info.status == "RUNNING"


def test_a_rollback_on_another_machine_outlasts_a_promotion_in_the_same_moment(project, move_to, monkeypatch):
    move_to("first")
    for day in range(2):
        project.add_day(day)
        project.retrain()
    make_champion = controls.make_champion

    def after_a_rollback(*arguments):
        monkeypatch.setattr(controls, "make_champion", make_champion)
        move_to("second")
        controls.roll_back(project.name, "")
        move_to("first")
        make_champion(*arguments)

    monkeypatch.setattr(controls, "make_champion", after_a_rollback)
    project.add_day(2)
    result = project.retrain()
    assert (result.version, result.outcome, project.status().champion) == (3, "rejected", 1)
    assert "rollback from version 2" in result.reason


def test_a_long_run_is_alive_by_its_heartbeats_alone(project):
    project.add_day(0)
    flow_run = project.mlflow.get_run(project.train().run_id).data.tags["prefect.flow_run_id"]
    with connected(find_api()), get_client(sync_client=True) as client:
        run = client.read_flow_run(flow_run)
        run.state = Running(timestamp=datetime(2020, 1, 1, tzinfo=UTC))
        until(lambda: heartbeats.is_alive(run), 30)
        assert not heartbeats.is_alive(run.model_copy(update={"id": uuid.uuid4()}))
