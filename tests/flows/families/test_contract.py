"""What every family owes its users, checked through the command line and MLflow."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import trainshed
from tests.environments import python_with_only
from tests.project import Project, until
from tests.support import assert_same_arrays, planted
from trainshed import source_code
from trainshed.models.registry import FAMILIES
from trainshed.scoring import open_model
from trainshed.training.checkpoints import Position

pytestmark = pytest.mark.parametrize("family", FAMILIES)

SCORE_ELSEWHERE = """
import json, sys
sys.modules["trainshed"] = sys.modules["prefect"] = sys.modules["numba"] = None
import mlflow.pyfunc, pandas
rows = pandas.read_json(sys.argv[1], convert_dates=False)
models = [mlflow.pyfunc.load_model(folder) for folder in sys.argv[2:]]
assert all(len(model.predict(model.input_example)) for model in models)
print(json.dumps([model.predict(rows).iloc[:, -1].tolist() for model in models]))
"""


def awkward_rows(family):
    if FAMILIES[family].TAKES == "events":
        return pd.DataFrame({"item": [1, 2, 5000, 3, None], "user": ["u1", "never seen", "u2", None, "u3"]})
    if FAMILIES[family].TAKES == "text":
        return pd.DataFrame({"source": ["red cat runs", "", "never seen ☃", "dog " * 300]})
    rows = planted(50, day=9)
    rows.loc[:4, ["shop", "visits", "at"]] = None
    rows.loc[5:9, "shop"] = "never seen"
    return rows[rows.columns[::-1]]


def scores_elsewhere(family, python, folder, *models):
    awkward_rows(family).to_json(folder / "rows.json")
    done = subprocess.run(
        [python, "-c", SCORE_ELSEWHERE, "rows.json", *models], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def assert_alike(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert list(ours) == pytest.approx(list(theirs), abs=1e-5)


@pytest.mark.slow
def test_two_models_with_different_code_load_in_one_process_without_trainshed(family, project, monkeypatch):
    project.write_recipe(family, train={"epochs": 1, "refit": False})
    data = project.add_day(0)
    old = open_model(project.train().model_uri)
    edited = project.folder / "edited"
    shutil.copytree(source_code._ROOT, edited, ignore=shutil.ignore_patterns("__pycache__"))
    for file in edited.rglob("*.py"):
        file.write_text(file.read_text().replace("Vocabulary", "Lexicon"))
    monkeypatch.setattr(source_code, "_ROOT", edited)
    new = open_model(project.train("train.seed=1").model_uri)
    data.unlink()
    assert len({package.name for model in (old, new) for package in (model.folder / "code").iterdir()}) == 2
    assert "trainshed" not in (new.folder / "requirements.txt").read_text()
    assert not [path for path in new.folder.rglob("*") if path.suffix in (".pkl", ".pt", ".pth")]
    expected = [model.predict(awkward_rows(family)).iloc[:, -1] for model in (old, new)]
    assert_alike(scores_elsewhere(family, sys.executable, project.folder, old.folder, new.folder), expected)


@pytest.mark.slow
def test_a_model_runs_with_only_its_listed_requirements(family, project):
    project.write_recipe(family, train={"refit": False})
    project.add_day(0)
    model = open_model(project.train().model_uri)
    python = python_with_only((model.folder / "requirements.txt").read_text().split(), project.folder / "env")
    assert subprocess.run([python, "-c", "import prefect"], capture_output=True).returncode
    expected = trainshed.predict(project.name, awkward_rows(family)).iloc[:, -1]
    assert_alike(scores_elsewhere(family, python, project.folder, model.folder), [expected])


@pytest.mark.slow
def test_killed_in_mid_epoch_it_continues_the_same_run_to_the_same_weights(family, project, tmp_path_factory):
    twin = Project(tmp_path_factory.mktemp("twin"))
    for each in (project, twin):
        train = {"epochs": 12, "checkpoint": {"every": "3 updates"}, "early_stopping": {"patience": 6}}
        each.write_recipe(family, train=train)
        each.add_day(0)
    with project.started("train", project.recipe) as process:
        if family == "auto":  # with two members done
            until(lambda: project.checkpoints("extra_trees"), is_fleeting=True)
        else:
            project.wait_for_update(1 if family == "trees" else 30)
        process.kill()
    (killed,) = project.runs()
    assert not any(Position.read(checkpoint).is_finished for checkpoint in project.checkpoints())
    project.add_day(1)  # waits for the next run

    resumed, unbroken = project.train(), twin.train()
    assert [(run.info.run_id, run.info.status) for run in project.runs()] == [(killed.info.run_id, "FINISHED")]
    assert project.prefect(f"/flow_runs/{killed.data.tags['prefect.flow_run_id']}")["state_type"] == "CRASHED"
    assert_same_arrays(
        *(load_file(Path(open_model(run.model_uri).data / "weights.safetensors")) for run in (resumed, unbroken))
    )
    metric = next(name for name in resumed.metrics if name.startswith("valid_"))
    assert project.curve(resumed.run_id, metric) == twin.curve(unbroken.run_id, metric) != []
    np.testing.assert_allclose(
        project.curve(resumed.run_id, "train_loss"), twin.curve(unbroken.run_id, "train_loss"), rtol=1e-5
    )
