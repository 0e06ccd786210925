"""A team's PostgreSQL, object storage, MLflow and Prefect, with workers that stand for machines."""

import asyncio
import json
import os
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import psutil
import pytest

from tests.project import COMMAND, until
from tests.servers.site import VALIDATIONS, Site
from tests.servers.team import INFRA, SECRETS, VARIABLES, compose_config, kill_all, team_servers
from trainshed.servers.prefect_api import connected, find_api

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("team")]


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with team_servers(tmp_path_factory.mktemp("servers")) as variables:
        yield variables


@pytest.fixture
def site(servers, tmp_path, monkeypatch):
    own = {"TRAINSHED_HOME": tmp_path / "desk", "PREFECT_HOME": tmp_path / "client", "GLOO_SOCKET_IFNAME": "lo"}
    for name, value in (servers | own).items():
        monkeypatch.setenv(name, str(value))
    site = Site(tmp_path)
    site.add_day(0)
    return site


@contextmanager
def machine(site, name, home=None):
    variables = os.environ | {"TRAINSHED_HOME": str(site.folder / (home or name)), "TRAINSHED_MACHINE": name}
    with (
        (log := site.folder / f"{name}.log").open("w") as stream,
        subprocess.Popen([*COMMAND, "up", site.recipe], env=variables, stdout=stream, stderr=stream) as process,
    ):
        try:
            until(lambda: "Ready" in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            yield process
        finally:
            process.terminate()


def logs_of(site, flow_run):
    return [line["message"] for line in site.prefect("/logs/filter", {"logs": {"flow_run_id": {"any_": [flow_run]}}})]


def mirrored_updates(site):
    runs = site.runs()
    names = site.artifacts(runs[-1].info.run_id, "checkpoints") if runs else []
    return max((int(name[-9:]) for name in names if len(site.artifacts(runs[-1].info.run_id, name)) > 1), default=0)


@pytest.mark.parametrize("profile", ["cpu", "gpu"])
def test_the_compose_file_is_valid_and_opens_loopback_alone(profile):
    services = json.loads(compose_config(profile).stdout)["services"]
    assert set(services) == {"postgres", "storage", "mlflow", "prefect", "worker" if profile == "cpu" else "gpu-worker"}
    assert all(service["healthcheck"]["test"] for service in services.values())
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}


@pytest.mark.parametrize("secret", SECRETS)
def test_no_password_has_a_default(secret):
    done = compose_config("cpu", {name: value for name, value in VARIABLES.items() if name != secret})
    assert done.returncode and secret in done.stderr


def test_both_servers_ask_for_a_login(servers):
    assert httpx.post(f"{servers['PREFECT_API_URL']}/flows/filter").status_code == 401
    assert httpx.get(f"{servers['MLFLOW_TRACKING_URI']}/api/2.0/mlflow/registered-models/search").status_code == 401


def test_train_retrain_and_rollback_each_work_on_an_empty_disk(site):
    with machine(site, "first"):
        assert site.ending(site.press_run("train")) == "Promoted"
    site.add_day(1)
    with machine(site, "second"):
        assert site.ending(site.press_run("retrain", overrides=["retrain.replay=0"])) == "Promoted"
        assert site.runs()[-1].data.params["start"] == "from version 1"
        assert site.ending(site.press_run("retrain", overrides=["retrain.replay=0"])) == "Skipped"
        assert site.ending(site.press_run("rollback")) == "Completed"
    assert site.status().champion == 1
    assert site.command("predict", site.name, "data/day-01.csv").stdout.count("\n") == 3001


def test_a_run_whose_machine_is_lost_resumes_on_one_with_an_empty_disk(site):
    site.write_paced_recipe()
    with machine(site, "first") as first:
        lost = site.press_run("train")
        until(lambda: mirrored_updates(site) > 300)
        kill_all(first.pid)
    site.release_brake()
    with machine(site, "second"):
        resumed = site.press_run("retrain")  # waits in the queue, which the lost one holds
        assert site.ending(lost, 300) == "Crashed"
        assert site.ending(resumed, 300) == "Promoted"
    (run,) = site.runs()
    assert run.info.status == "FINISHED"
    assert any(line.startswith("Resuming from the checkpoint") for line in logs_of(site, resumed))
    assert [step for step, _ in site.curve(run.info.run_id, "valid_logloss")] == VALIDATIONS


def test_one_press_trains_on_two_machines_and_outlives_the_loss_of_one(site):
    train = {"nodes": 2, "epochs": 30, "early_stopping": {"patience": 30}, "checkpoint": {"every": "50 updates"}}
    site.write_recipe("dlrm", train=train | {"refit": False})
    jobs = site.folder / "shared" / "jobs"
    with ExitStack() as stack:
        machines = {name: stack.enter_context(machine(site, name, "shared")) for name in ("left", "right")}
        flow_run = site.press_run("train")
        until(lambda: any(int(path.name[5:]) > 100 for path in jobs.glob("*/*/checkpoints/step-*")), 150)
        assert {log.stem for log in jobs.glob("*/*/launches/*/*.log")} == set(machines)
        run_locks = [json.loads(file.read_text()) for file in jobs.parent.glob("tickets/*/ticket.json")]
        psutil.Process(next(own["pid"] for own in run_locks if own["flow_run_id"] != flow_run)).kill()
        assert site.ending(flow_run, 240) == "Promoted"
        until(lambda: sorted(run["state_name"] for run in site.flow_runs()) == ["Completed", "Crashed", "Promoted"])
    (run,) = site.runs()
    assert [step for step, _ in site.curve(run.info.run_id, "valid_logloss")] == list(range(75, 2_251, 75))


def test_the_kubernetes_template_asks_for_gpus_where_a_flow_trains(site):
    from prefect.client.schemas.objects import FlowRun
    from prefect_kubernetes.worker import KubernetesWorkerJobConfiguration

    template = INFRA / "kubernetes-pool.json"
    prefect = [Path(COMMAND[0]).with_name("prefect"), "work-pool", "create", "cluster", "--type", "kubernetes"]
    subprocess.run([*prefect, "--base-job-template", template], check=True)
    site.write_recipe("dlrm", train={"device": "cuda", "workers": 4})
    assert "no work pool" in site.command("deploy", site.recipe, "--pool", "other").stderr
    assert not site.command("deploy", site.recipe, "--pool", "cluster").returncode
    for flow, gpus in (("train", 4), ("join", 4), ("backtest", 4), ("rollback", 0)):
        deployment = site.deployment(flow)
        with connected(find_api()):
            job = asyncio.run(
                KubernetesWorkerJobConfiguration.from_template_and_values(
                    json.loads(template.read_text()), deployment["job_variables"]
                )
            )
        job.prepare_for_flow_run(FlowRun(flow_id=deployment["flow_id"]))
        (container,) = job.job_manifest["spec"]["template"]["spec"]["containers"]
        assert container["resources"]["limits"]["nvidia.com/gpu"] == gpus
        assert container["args"] == ["python", "-m", "prefect.engine"]
        assert "{{" not in json.dumps(job.job_manifest)
