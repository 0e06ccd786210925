"""The whole pipeline with several workers."""

import psutil
import pytest

import trainshed
from tests.project import until
from tests.support import planted

pytestmark = pytest.mark.slow

LONG = {"workers": 2, "epochs": 20, "early_stopping": {"patience": 20}, "checkpoint": {"every": "50 updates"}}


def workers_of(process):
    children = psutil.Process(process.pid).children(recursive=True)
    return [
        child for child in children if child.cmdline()[-2:-1] == ["trainshed.runs.fitting"] and "-u" in child.cmdline()
    ]


def test_a_killed_worker_ends_in_a_resumed_and_finished_run(project):
    project.write_recipe("dlrm", train=LONG | {"shard_table": True, "epochs": 6, "checkpoint": {"every": "5 updates"}})
    project.add_day(0)
    with project.started("train", project.recipe) as process:
        project.wait_for_update(100, 150)
        workers = workers_of(process)
        sockets = [own for child in psutil.Process(process.pid).children(True) for own in child.net_connections()]
        assert {own.laddr.ip for own in sockets} == {"127.0.0.1"}
        workers[1].kill()
        assert process.wait(150) == 0
    log, (run,) = (project.folder / "train.log").read_text(), project.runs()
    assert "A worker was lost" in log and "Resuming from the checkpoint" in log and "Promoted" in log
    assert [step for step, _ in project.curve(run.info.run_id, "valid_logloss")] == list(range(75, 451, 75))
    assert len(project.artifacts(run.info.run_id, "checkpoints/step-000000450")) == 4
    project.add_day(1, shops=range(30))
    assert project.params(project.retrain("train.workers=1", "retrain.replay=0"))["start"] == "from version 1"
    assert trainshed.test(run=run.info.run_id).tested[-1].updates == 450


def test_killing_the_flow_ends_its_workers_and_one_alone_goes_on(project):
    project.write_recipe("dcn", train=LONG | {"refit": False})
    project.add_day(0)
    with project.started("train", project.recipe) as process:
        project.wait_for_update(100, 150)
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    until(lambda: all(not own.is_running() or own.status() == psutil.STATUS_ZOMBIE for own in children), 20)
    result = project.train("train.workers=1")
    assert [run.info.run_id for run in project.runs()] == [result.run_id]
    assert [step for step, _ in project.curve(result.run_id, "valid_logloss")] == list(range(75, 1_501, 75))


@pytest.mark.parametrize("family", ["recommender", "transformer"])
def test_a_warm_start_with_snapshots(project, family):
    snapshots = [{"every": "2 epochs", "folder": "saved", "with_optimizer": True}]
    project.write_recipe(family, train={"epochs": 8, "learning_rate": 0.01})
    project.add_day(0)
    trainshed.promote(project.name, project.train().version)
    project.write_recipe(family, train={"workers": 2, "epochs": 2, "snapshots": snapshots})
    project.add_day(1)
    assert project.params(project.retrain())["start"] == "from version 1"
    assert (trainshed.load(project.folder / "saved/1").folder / "checkpoint/state.safetensors").exists()


def test_a_fault_that_would_come_again_ends_the_run_at_once(project):
    project.write_recipe("dcn", model={"optimizer": "sgd"}, train={"workers": 2, "learning_rate": 1e9})
    project.add_day(0)
    done = project.command("train", project.recipe)
    assert done.returncode == 1 and "lower train.learning_rate" in done.stderr
    assert done.stderr.count("Launching") == 1


def test_a_node_that_joins_by_hand_shares_the_files_and_the_shards(project, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    project.write_recipe(model={"shards": 2}, train={"nodes": 2, "epochs": 1})
    rows = planted(20_000)
    for day in range(60):
        project.add_day(day, rows.assign(visits=day))
    with project.started("join", project.name) as node:
        until(lambda: "Waiting" in (project.folder / "join.log").read_text())
        assert project.train().outcome == "promoted"
        assert node.wait(30) == 0
    assert 0 < int((project.folder / "join.log").read_text().split("Parsed ")[1].split()[0]) < 60


def test_a_node_that_never_comes_is_an_error_and_no_hang(project):
    project.write_recipe("dcn", train={"nodes": 2, "worker_timeout": "1 second"})
    project.add_day(0)
    with pytest.raises(TimeoutError, match=f"only 1 of 2 came; each other takes `trainshed join {project.name}`"):
        project.train()
