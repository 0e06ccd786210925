"""After each fault: the true state in both UIs, one MLflow run, and every metric exactly once."""

import os
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from tests.project import until
from tests.servers.site import LAST_UPDATE, Site, free_port
from trainshed.home import Home

pytestmark = pytest.mark.slow

WORKER = "trainshed.servers.worker"


def cancel(site, flow_run, process):
    site.prefect(f"/flow_runs/{flow_run}/set_state", {"state": {"type": "CANCELLING"}, "force": True})


def kill_worker_and_flow(site, flow_run, process):
    site.child(WORKER).kill()
    process.kill()


def cancel_an_orphan(site, flow_run, process):
    site.child(WORKER).kill()
    cancel(site, flow_run, process)


FAULTS = {
    "cancel": (cancel, "Cancelled"),
    "sigterm": (lambda site, flow_run, process: process.terminate(), "Crashed"),
    "kill flow": (lambda site, flow_run, process: process.kill(), "Crashed"),
    "kill worker and flow": (kill_worker_and_flow, "Crashed"),
    "cancel an orphan": (cancel_an_orphan, "Cancelled"),
}


@pytest.fixture
def site(site):
    site.write_paced_recipe()
    return site


@pytest.mark.xdist_group("faults")
class TestUnderOneUp:
    @pytest.fixture(scope="class")
    @classmethod
    def unused_sites(cls, tmp_path_factory):
        home = tmp_path_factory.mktemp("home")
        first, *others = sites = [Site(tmp_path_factory.mktemp("site")) for _ in range(len(FAULTS) + 1)]
        for site in sites:
            site.write_paced_recipe()
            site.add_day(0)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TRAINSHED_HOME", str(home))
            patch.setenv("PREFECT_HOME", str(home / "client"))
            with first.up(*(site.recipe for site in others)):
                for site in others:
                    site.supervisor = first.supervisor
                yield sites

    @pytest.fixture
    def site(self, unused_sites):
        return unused_sites.pop()

    @pytest.mark.parametrize(("fault", "ending"), FAULTS.values(), ids=FAULTS)
    def test_an_interrupted_run_is_closed_and_the_next_one_resumes_it(self, site, fault, ending):
        flow_run, process = site.start_paced_run()
        waiting = site.press_run("retrain", overrides=["model.family=none"])  # queued behind it, and fails at once
        fault(site, flow_run, process)
        until(lambda: site.prefect(f"/flow_runs/{flow_run}")["state_name"] == ending)
        until(lambda: site.runs()[0].info.status == "KILLED")
        assert site.ending(waiting) == "Failed"
        site.release_brake()
        if fault is cancel:  # as the UI's Retry button does
            site.prefect(
                f"/flow_runs/{flow_run}/set_state",
                {"state": {"type": "SCHEDULED", "name": "AwaitingRetry"}, "force": True},
            )
        else:
            flow_run = site.press_run("retrain")
        assert site.ending(flow_run) == "Promoted"
        site.assert_one_whole_run()
        logs = site.prefect(
            "/logs/filter", {"logs": {"flow_run_id": {"any_": [flow_run]}, "text": {"query": "Resuming"}}}
        )
        assert len(logs) == 1

    def test_training_goes_on_when_the_worker_and_both_servers_are_killed(self, site):
        flow_run, _ = site.start_paced_run()
        for child in [site.child(word) for word in (WORKER, "prefect", "mlflow")]:
            child.kill()
        site.release_brake()
        assert site.ending(flow_run) == "Promoted"
        site.assert_one_whole_run()
        assert site.ending(site.press_run("retrain")) == "Skipped"


@pytest.mark.parametrize("stop", ["terminate", "kill"])
def test_stopping_up_in_mid_run_loses_nothing(site, stop):
    with site.up():
        flow_run, process = site.start_paced_run()
        processes = psutil.Process(site.supervisor.pid).children(recursive=True)
        getattr(site.supervisor, stop)()
        assert not psutil.wait_procs([*processes, process], timeout=60)[1]
    site.release_brake()
    with site.up():
        assert site.ending(flow_run) == "Crashed"
        until(lambda: site.runs()[0].info.status == "KILLED")
        assert site.ending(site.press_run("train")) == "Promoted"
        site.assert_one_whole_run()


def test_an_outage_of_mlflow_past_the_end_of_training_loses_and_doubles_nothing(site, monkeypatch):
    port = free_port()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    with site.up():
        with site.team_mlflow(port):
            flow_run, _ = site.start_paced_run()
        warnings = {"logs": {"flow_run_id": {"any_": [flow_run]}, "text": {"query": '"training goes on"'}}}
        until(lambda: site.prefect("/logs/filter", warnings))
        site.release_brake()
        assert "does not answer" in site.command("status").stderr
        until(lambda: site.checkpoints()[-1].name == f"step-{LAST_UPDATE:09}", 150)
        tasks = {"flow_runs": {"id": {"any_": [flow_run]}}}
        until(lambda: max(task["run_count"] for task in site.prefect("/task_runs/filter", tasks)) > 2)
        with site.team_mlflow(port):
            assert site.ending(flow_run) == "Promoted"
            site.assert_one_whole_run()


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_after_a_full_disk_the_run_resumes_from_its_checkpoint(site, small_disk, monkeypatch):
    monkeypatch.setenv("TRAINSHED_HOME", str(small_disk))
    with site.up():
        flow_run, _ = site.start_paced_run()
        with (small_disk / "filler").open("wb", buffering=0) as filler:
            deadline = time.monotonic() + 8
            while time.monotonic() < deadline:  # also takes what pruning frees
                with suppress(OSError):
                    filler.write(os.urandom(1 << 16))
        (small_disk / "filler").unlink()
        assert site.ending(flow_run) in ("Failed", "Crashed")
        until(lambda: site.runs()[0].info.status in ("FAILED", "KILLED"))
        site.release_brake()
        assert site.checkpoints() and not list(Home.current().jobs(site.name).rglob(".partial*"))
        assert site.ending(site.press_run("retrain")) == "Promoted"
        site.assert_one_whole_run()
