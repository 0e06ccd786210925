import logging
import threading
import time

import numpy as np
import pandas as pd
import pytest

import trainshed
from tests.project import WARM, until
from tests.support import planted
from trainshed.home import Home
from trainshed.runs import effort
from trainshed.tracking.downloads import fetch_run_artifacts

pytestmark = pytest.mark.usefixtures("direct")


@pytest.fixture
def live(project):
    """With a champion that has seen day 0."""
    project.add_day(0)
    assert project.retrain().outcome == "promoted"
    return project


@pytest.mark.parametrize("family", ["linear", "dlrm"])
def test_it_skips_then_continues_from_the_champion_on_the_new_file_alone(project, family, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("trainshed"), "handlers", [caplog.handler])  # Prefect resets the root's
    project.write_recipe(family, retrain=WARM)
    project.add_day(0)
    assert project.params(project.retrain())["start"] == "from scratch: there is no champion"
    assert "unchanged" in project.retrain().reason
    project.add_day(1, shops=range(10, 40), seed=len(family))  # not yet in the shared cache
    result = project.retrain("gate.slices=[shop]", "gate.min_rows=5")
    params, metrics = project.params(result), project.mlflow.get_run(result.run_id).data.metrics
    assert (result.outcome, params["start"], params["rows.train"]) == ("promoted", "from version 1", "1800")
    assert "Parsing 1 of 2 files" in caplog.messages and "Drifted since the champion: shop" in caplog.messages
    assert metrics["test_logloss"] < metrics["champion_test_logloss"] and metrics["champion_new_auc"] > 0.7
    assert project.curve(result.run_id, "valid_logloss")[0][0] == 0
    assert "plots/drift.png" in project.artifacts(result.run_id, "plots")


def test_it_skips_after_a_rejection_and_the_rejected_rows_train_next_time(live):
    live.write_recipe(gate={"floors": {"auc": 0.999}})
    live.add_day(1)
    assert [live.retrain().outcome for _ in range(2)] == ["rejected", "skipped"]
    live.write_recipe(retrain=WARM)
    live.add_day(2)
    assert int(live.params(live.retrain())["rows.train"]) == pytest.approx(6000 - 600 - 1000, abs=3)


def test_too_few_new_rows_wait_for_more(live):
    live.add_day(1, planted(60, day=1))
    assert "60 new rows are too few" in live.retrain().reason
    live.add_day(2, planted(60, day=2))
    assert live.retrain().version == 2


def test_a_file_that_is_still_being_written_waits(live):
    path, done = live.add_day(1), threading.Event()

    def keep_writing():
        while not done.wait(0.05):
            with path.open("a") as stream:
                stream.write("1,2024-01-02 12:00:00,s1,0.5,1,t1\n")

    writer = threading.Thread(target=keep_writing)
    writer.start()
    try:
        assert live.retrain("retrain.quiet_period=1 second").outcome == "skipped"
    finally:
        done.set()
        writer.join()
    assert live.retrain("retrain.quiet_period=1 second").version == 2


@pytest.mark.slow
def test_rows_train_once_their_labels_are_old_enough_though_no_file_changes(project):
    project.write_recipe(data={"label_delay": "1 hour"})
    project.add_day(0)
    project.retrain()
    ready_at = time.time() + 6
    moments = pd.to_datetime(ready_at - 3600 + np.linspace(-0.5, 0, 3000), unit="s").astype(str)
    project.add_day(1, planted(day=1).assign(at=moments))
    assert "label_delay" in project.retrain().reason
    time.sleep(max(ready_at - time.time(), 0))
    assert project.retrain().version == 2


def test_a_fault_in_the_recipe_sets_no_file_aside(live):
    live.add_day(1)
    with pytest.raises(trainshed.InputError, match="no column 'when'"):
        live.retrain("data.time=when")
    assert not live.status().set_aside


def test_a_first_retrain_goes_on_without_a_broken_file(project):
    project.add_day(0, planted().assign(size=["big", *range(2999)]))
    project.add_day(1)
    assert project.retrain().outcome == "promoted"
    assert len(project.status().set_aside) == 1


@pytest.mark.parametrize(
    ("override", "start"),
    [
        ("data.ignore=[visits]", "from scratch: data.ignore changed"),
        ("model.family=dlrm", "from scratch: model.family changed"),
        ("retrain.rebuild_every=0.1 seconds", "from scratch: the last rebuild is over 0.1 seconds old"),
        ("train.learning_rate=0.02", "from scratch: a rebuild on all rows is cheap"),
        ("retrain.replay=0.5", "from version 1"),
        ("retrain.rebuild_every=1 day", "from version 1"),
    ],
)
def test_it_says_how_it_starts_and_why(live, override, start):
    live.add_day(1)
    assert live.params(live.retrain(override))["start"] == start


def test_it_continues_where_a_rebuild_is_dear_or_the_old_files_have_gone(live, monkeypatch):
    live.add_day(0, planted(day=1))
    assert live.params(live.retrain())["start"] == "from version 1"
    monkeypatch.setattr(effort, "_MOST_CHEAP_CELLS", 0)
    live.add_day(2)
    params = live.params(result := live.retrain())
    assert "a rebuild is dear" in fetch_run_artifacts(result.run_id, "report.md").read_text()
    assert params["start"] == "from version 2" and int(params["rows.train"]) == 1800 + 3000 - 300  # less the anchor


def test_a_new_class_calls_for_a_rebuild(project):
    project.add_day(0, task="multiclass")
    project.retrain()
    rows = planted(day=1, task="multiclass")
    project.add_day(1, rows.assign(y=rows.y.where(rows["size"] < 1.5, "huge")))
    result = project.retrain()
    assert (result.outcome, project.params(result)["start"]) == (
        "promoted",
        "from scratch: the label has the new class huge",
    )


def test_a_rollback_holds_until_a_person_promotes(live):
    with pytest.raises(trainshed.InputError, match=r"no version of .* was live before"):
        trainshed.rollback(live.name)
    assert live.train().outcome == "rejected"
    live.add_day(1)
    assert live.retrain().version == 3
    trainshed.rollback(live.recipe, "odd scores")
    live.add_day(2)
    assert "on hold" in live.retrain().reason
    status = live.status()
    assert [(entry.version, entry.action) for entry in status.history] == [
        (1, "promoted"),
        (3, "promoted"),
        (1, "rolled back"),
    ]
    assert (status.champion, status.history[-1].reason) == (1, "odd scores")
    trainshed.promote(live.name)
    assert (live.retrain().outcome, live.status().champion, live.status().rollback_target) == ("promoted", 5, 1)


def test_retention_frees_the_disk_and_spares_the_champion_and_its_rollback_target(live):
    live.write_recipe(retention={"versions": 1})
    for day in (1, 2):
        live.add_day(day)
        trainshed.promote(live.name, live.retrain().version)
    for seed in range(3):
        live.train(f"train.seed={seed}", "gate.floors.auc=0.999")
    assert [version.version for version in live.status().versions] == [6, 3, 2]
    artifacts = Home.current().root / "artifacts" / live.name
    assert (
        len(list(artifacts.rglob("weights.safetensors"))) == len(list(artifacts.glob("*/artifacts/checkpoints"))) == 3
    )
    assert len(list(artifacts.rglob("report.md"))) == 6
    trainshed.rollback(live.name)
    assert len(trainshed.predict(live.name, planted(5))) == 5


def test_the_cache_does_not_grow_with_replaced_files(project):
    project.add_day(0, seed=77)  # rows that no other recipe keeps in the cache
    project.retrain()

    def entries():
        return [len(list(Home.current().cache(kind).iterdir())) for kind in ("ingested", "prepared")]

    before = entries()
    for days in (2, 3):
        project.add_day(0, pd.concat([planted(day=day, seed=77) for day in range(days)]))
        assert project.params(project.retrain("retrain.replay=0"))["rows.train"] == "1800"
    assert entries() <= before


def test_old_data_and_an_old_champion_raise_events_even_on_a_skip(live):
    assert live.retrain("alerts.data_older_than=30 days", "alerts.champion_older_than=0.1 seconds").outcome == "skipped"
    until(lambda: {"trainshed.data.stale", "trainshed.champion.stale"} <= set(live.events()))
