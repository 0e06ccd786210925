import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import trainshed
from tests.flows.families.test_contract import awkward_rows, scores_elsewhere
from tests.support import assert_same_arrays, learner_for, planted, predictor_of, prepared, saved, trained
from trainshed.runtime.columns.frames import from_frame
from trainshed.training.checkpoints import Checkpoints
from trainshed.training.loop import fit

pytestmark = pytest.mark.usefixtures("direct")

ROOT = Path(__file__).parents[3]
RECURRENT = {"network": f"{ROOT}/configs/recurrent.py:Recurrent", "stateful": True, "options": {"hidden": "8"}}


def echoes(day=0, rows=3000):
    """The label is the sign of the row before's size."""
    frame = planted(rows, day=day)
    return frame.assign(y=(frame["size"].shift(fill_value=0) > 0).astype(int))[["y", "at", "size"]]


def test_a_state_is_carried_checkpointed_and_kept_apart_from_validations(tmp_path):
    data = prepared(tmp_path, echoes(), time="at", randomize="none")
    options = {"epochs": 3, "learning_rate": 0.02, "checkpoint": {"every": "7 updates"}}
    whole, position = trained("custom", data, tmp_path / "whole", RECURRENT, **options)
    assert position.best_metrics["auc"] > 0.95

    def die(metrics, update):
        if update > 100:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(*learner_for("custom", data, RECURRENT, **options), Checkpoints(tmp_path / "broken", 2), die)
    often, _ = trained("custom", data, tmp_path / "broken", RECURRENT, **options)
    assert_same_arrays(often.state(), before := {name: array.copy() for name, array in whole.state().items()})
    whole.validate()
    assert_same_arrays(whole.state(), before)
    assert np.abs(before["carried"]).max() > 0

    predictor, rows = predictor_of("custom", whole, tmp_path / "model"), from_frame(echoes(1, 50))
    at_once = predictor.scores(rows)
    with predictor.in_sequence():
        np.testing.assert_allclose(
            np.concatenate([predictor.scores(rows[:20]), predictor.scores(rows[20:])]), at_once, atol=1e-6
        )
    assert not np.allclose(predictor.scores(rows[20:]), at_once[20:], atol=1e-4)


@pytest.mark.slow
def test_the_stateful_example_trains_retrains_and_is_tested_across_stretches(project):
    project.write_recipe(
        "custom", data={"randomize": "none"}, model=RECURRENT, train={"epochs": 2, "learning_rate": 0.02}
    )
    project.add_day(0, echoes())
    assert project.retrain().outcome == "promoted"
    project.add_day(1, echoes(1))
    assert project.params(project.retrain("retrain.replay=0"))["start"] == "from version 1"
    rows = saved(project.folder, echoes(2, 300), "rows.csv")
    whole, in_threes = (trainshed.test(project.name, data=rows, log_period=size).tested[0].metrics for size in (999, 3))
    assert whole == pytest.approx(in_threes) and whole["test_auc"] > 0.9


@pytest.mark.slow
def test_the_manuals_model_trains_retrains_and_travels_with_its_code(project):
    code, recipe = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/own-models.md").read_text(), re.DOTALL)[:2]
    file = saved(project.folder, code, "mine.py")
    project.write_recipe("custom", model={"network": "mine.py:Mine", "options": {"hidden": 64}})
    assert len(code.splitlines()) < 40 and "mine.py:Mine" in recipe
    project.add_day(0)
    assert project.retrain().outcome == "promoted"
    project.add_day(1)
    second = project.retrain("retrain.replay=0")
    assert project.params(second)["start"] == "from version 1"
    file.write_text(code + "# edited\n")
    assert "model.network changed" in project.params(project.retrain())["start"]
    file.unlink()
    model = trainshed.load(second.model_uri)
    found = scores_elsewhere("custom", sys.executable, project.folder, model.folder)[0]
    np.testing.assert_allclose(found, model.predict(awkward_rows("custom")).probability, atol=1e-6)


@pytest.mark.parametrize(
    "override",
    [
        "model.network=other.py:Plain",
        "model={family: custom, network: 'other.py:Plain'}",
        "tune.space={model.network: ['other.py:Plain']}",
    ],
)
def test_an_override_cannot_name_code(project, override):
    saved(project.folder, "open(__file__ + '.ran', 'w')", "other.py")
    project.write_recipe("custom")
    project.add_day(0)
    with pytest.raises(trainshed.InputError, match="code can be named in the recipe alone"):
        trainshed.tune(project.recipe, [override])
    assert not list(project.folder.glob("*.ran"))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"options": {"hiden": "3"}}, "unexpected keyword argument 'hiden'"),
        ({"options": {"hidden": "many"}}, r"model\.options\.hidden: Input should be a valid integer"),
        ({"network": "flat.py:Flat"}, r"forward returns \[32\], where \[rows, outputs\] is \[32, 1\]"),
        ({"packages": ["no-such-package"]}, "no-such-package is not installed"),
    ],
)
def test_a_mistake_in_a_module_is_named(tmp_path, monkeypatch, model, message):
    monkeypatch.chdir(tmp_path)
    saved(
        tmp_path,
        (ROOT / "tests/networks/plain.py").read_text().replace("Plain", "Flat").rstrip() + "[:, 0]\n",
        "flat.py",
    )
    with pytest.raises(trainshed.InputError, match=message):
        trained("custom", prepared(tmp_path, planted(500)), tmp_path / "run", model)


def test_the_average_follows_a_modules_buffers_and_leaves_frozen_weights(tmp_path):
    learner, position = trained("custom", prepared(tmp_path, planted(500)), tmp_path / "run", epochs=1)
    assert learner.average.batches == position.updates and torch.equal(learner.average.gain, torch.ones(1))


@pytest.mark.slow
def test_a_family_from_another_package_trains_and_loads_without_it(project, monkeypatch):
    site = project.folder / "site"
    shutil.copytree(ROOT / "models/dcn", site / "crossed", ignore=shutil.ignore_patterns("__pycache__"))
    for file in (site / "crossed").iterdir():
        text = file.read_text().replace("trainshed.models.dcn", "crossed").replace('"dcn"', '"crossed"')
        file.write_text(re.sub(r"from trainshed\S+", "from trainshed.plugins", text))
    saved(site, "Name: crossed\nVersion: 1\n", "crossed-1.dist-info/METADATA")
    saved(
        site, "[trainshed.families]\ncrossed = crossed.settings:DcnSettings\n", "crossed-1.dist-info/entry_points.txt"
    )
    monkeypatch.syspath_prepend(site)
    project.add_day(0)
    assert project.train("model.family=crossed").outcome == "promoted"
    model = trainshed.load(project.name)
    found = scores_elsewhere("dcn", sys.executable, project.folder, model.folder)[0]
    pd.testing.assert_series_equal(
        pd.Series(found, name="probability"), model.predict(awkward_rows("dcn")).probability, atol=1e-6
    )
