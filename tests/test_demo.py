"""The flights: the demo as it is installed, and a bad month among good ones."""

import json
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import trainshed
from trainshed.cli.demo import write_demo

CHECKOUT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return write_demo(tmp_path_factory.mktemp("demo")).parent


@pytest.mark.parametrize(
    ("family", "least_auc"), [pytest.param("auto", 0.69, marks=pytest.mark.slow), ("linear", 0.685)]
)
def test_the_demo_reaches_its_auc(project, demo, family, least_auc):
    result = trainshed.train(demo / "flights.yaml", {"name": project.name, "model.family": family})
    assert result.outcome == "promoted" and result.metrics["test_auc"] >= least_auc
    assert sum(int(project.params(result)[f"rows.{split}"]) for split in ("train", "valid", "test")) == 327_346
    assert not {"dep_time", "dep_delay", "arr_time", "arr_delay", "air_time"} & set(
        pd.read_csv(demo / "flights/2013-01.csv")
    )


@pytest.mark.slow
def test_the_recurrent_recipe_trains(project, demo):
    overrides = {"name": project.name, "data.train": "flights/2013-01.csv", "train.stop_after": "20 updates"}
    assert trainshed.train(demo / "flights-recurrent.yaml", overrides).metrics["test_auc"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_installed_outside_the_checkout(tmp_path, source):
    """Trainshed itself is installed afresh; its dependencies are borrowed from this environment."""
    venv.create(tmp_path / "env", with_pip=True)
    target = f"git+{CHECKOUT.resolve().as_uri()}"
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "-o", tmp_path, CHECKOUT], check=True, capture_output=True)
        (target,) = tmp_path.glob("*.whl")
    subprocess.run([tmp_path / "env/bin/pip", "install", "-q", "--no-deps", target], check=True)
    (next(tmp_path.glob("env/lib/*/site-packages")) / "borrowed.pth").write_text(site.getsitepackages()[0])
    done = subprocess.run(
        [tmp_path / "env/bin/trainshed", "demo", "train.epochs=1", "--json"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["metrics"]["test_auc"] >= 0.68


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage",
    [
        lambda rows: rows.assign(late=np.random.default_rng(0).permutation(rows["late"])),
        lambda rows: rows.assign(carrier=None),
    ],
    ids=["shuffled labels", "emptied column"],
)
def test_a_bad_month_harms_nothing_and_the_next_good_one_is_promoted(project, demo, damage):
    recipe, folder = shutil.copy(demo / "flights-rolling.yaml", project.folder), project.folder / "flights"
    folder.mkdir()

    def retrain():
        return trainshed.retrain(recipe, {"name": project.name, "retrain.quiet_period": "0s", "model.family": "dlrm"})

    for month in range(1, 5):
        shutil.copy(demo / f"flights/2013-{month:02}.csv", folder)
    assert retrain().outcome == "promoted"
    damage(pd.read_csv(demo / "flights/2013-05.csv")).to_csv(folder / "2013-05.csv", index=False)
    assert (retrain().outcome, project.status().champion) == ("skipped", 1)
    shutil.copy(demo / "flights/2013-06.csv", folder)
    assert retrain().outcome == "promoted"
    assert [Path(note.path).name for note in project.status().set_aside] == ["2013-05.csv"]
