import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import trainshed
from tests.project import until
from tests.support import example_for, planted, saved
from trainshed.cli.arguments import main
from trainshed.home import Home
from trainshed.runs.followers import arrivals, following, hand_over
from trainshed.scoring import require_registered
from trainshed.training.checkpoints import Checkpoints, Position

pytestmark = pytest.mark.usefixtures("direct")


def test_models_are_compared_with_predictions_progress_and_a_plot(project, capsys):
    project.add_day(0)
    uris = [project.train(f"train.epochs={epochs}").model_uri for epochs in (1, 3)]
    rows, out = planted(500, day=3), project.folder / "out"
    arguments = [uris[0], "--model-list", saved(project.folder, f"\n{uris[1]}\n", "list.txt"), "--log-period", 200]
    capsys.readouterr()
    assert (
        main(
            [
                "test",
                *map(str, arguments),
                "--data",
                str(saved(project.folder, rows, "rows.csv")),
                "-o",
                str(out),
                "--json",
            ]
        )
        == 0
    )
    printed = capsys.readouterr()
    result = json.loads(printed.out)
    assert [own["model"] for own in result["tested"]] == uris and printed.err.count("00 of 500 rows") == 4
    for own, file in zip(result["tested"], sorted(out.glob("predictions/*/worker-0.parquet")), strict=True):
        expected = trainshed.predict(own["model"], rows).probability
        np.testing.assert_allclose(pd.read_parquet(file).probability, expected)
        assert own["metrics"]["test_logloss"] == pytest.approx(log_loss(rows.y, expected))
    assert project.artifacts(result["run_id"]) == ["comparison.csv", "plots", "predictions"]
    assert len(project.curve(result["run_id"], "test_auc")) == len(pd.read_csv(out / "comparison.csv")) == 2


@pytest.mark.parametrize(
    ("family", "field", "known"),
    [("linear", "shop", "s3"), ("dcn", "tags", "t1"), ("recommender", "item", "7"), ("transformer", "target", "▁tacu")],
)
@pytest.mark.slow
def test_every_familys_checkpoints_are_tested_as_its_trainer_and_its_export_were(project, family, field, known):
    held_out = saved(project.folder, example_for(family, rows=200, seed=7)[0], "held-out.csv")
    if family == "recommender":
        events = example_for(family)[0].drop_duplicates(["user", "item"])
        saved(project.folder, events[:500], "held-out.csv")
    project.write_recipe(family, data={"test": str(held_out)}, train={"epochs": 1})
    project.add_day(0, events[500:] if family == "recommender" else None)
    trained = project.train()
    (tested,) = trainshed.test(run=trained.run_id, data=held_out, embeddings=True, output=project.folder / "out").tested
    assert tested.metrics == pytest.approx(trained.metrics, abs=1e-5)
    vectors = pd.read_parquet(next(project.folder.glob("out/embeddings/*"))).set_index(["field", "id"]).vector
    assert vectors.index.is_unique and np.abs(vectors[field, known]).max() > 0


def test_passes_are_chosen_by_range_and_period_also_once_the_cache_is_gone(project):
    project.write_recipe(train={"epochs": 6, "checkpoint": {"every": "1 epoch", "keep": 9}})
    file, trained = project.add_day(0, seed=41), project.train()
    job = json.loads(Path(project.mlflow.download_artifacts(trained.run_id, "job.json")).read_text())
    shutil.rmtree(job["prepared"])
    tested = trainshed.test(run=project.recipe, from_pass=1, to_pass=4, period=2).tested
    curve = dict(project.curve(trained.run_id, "valid_logloss"))
    assert [(own.epoch, own.metrics["valid_logloss"]) for own in tested] == [(2, curve[40]), (4, curve[80])]
    with pytest.raises(trainshed.InputError, match="pass 6 has no checkpoint, only 0, 1, 2, 3, 4, 5"):
        trainshed.test(run=project.name, to_pass=7)
    shutil.rmtree(job["prepared"])
    file.write_text("y\n1\n")
    with pytest.raises(trainshed.InputError, match="has changed since"):
        trainshed.test(run=project.name)


def test_a_follower_scores_every_checkpoint_once_though_the_run_keeps_one(project):
    train = {"epochs": 5, "validate_every": "5 updates", "checkpoint": {"every": "5 updates", "keep": 1}}
    project.write_recipe(train=train | {"early_stopping": {"patience": 99}})
    project.add_day(0)
    with ThreadPoolExecutor(1) as pool:
        following = pool.submit(project.outcome_of, "test", "--run", project.name, "--wait", "--timeout", "60 seconds")
        until(lambda: following.done() or list(Home.current().root.glob(f"followers/{project.name}/*")))
        trained, result = project.train(), following.result()
    curve = project.curve(trained.run_id, "valid_logloss")
    assert [(own["updates"], own["metrics"]["valid_logloss"]) for own in result["tested"]] == curve and len(curve) == 20
    assert project.curve(result["run_id"], "valid_logloss") == curve
    assert len(project.artifacts(trained.run_id, "checkpoints")) <= 2
    assert not list(Home.current().root.glob(f"followers/{project.name}/*"))


def test_a_follower_never_sees_half_a_checkpoint_and_gives_up_in_time(project):
    description = saved(project.folder, "{}", "job.json")
    with following(project.name) as inbox:
        checkpoints = Checkpoints(project.folder / "run", 1, lambda own: hand_over(project.name, "t", description, own))
        checkpoints.save({"a": np.zeros(1)}, Position(updates=1))
        saved(project.folder, "half", "run/step-000000002/state.safetensors")
        hand_over(project.name, "t", description, project.folder / "run/step-000000002")
        found = arrivals(inbox, None, 0.3)
        assert next(found).name == "step-000000001"
        with pytest.raises(TimeoutError, match=r"no checkpoint came in 0\.3 seconds"):
            next(found)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["m"], "models needs data"),
        (["m", "--data", "x", "--wait"], "wait needs run"),
        ([], "either models or a run"),
        (["--run", "never-ran"], "no training run"),
    ],
)
def test_what_cannot_be_tested_is_refused(project, capsys, arguments, message):
    assert main(["test", *arguments]) == 2 and message in capsys.readouterr().err


@pytest.mark.parametrize(
    "reference", ["/tmp/model", "file:///tmp/model", "s3://bucket/model", "../model", "runs:/1/../x"]
)
def test_a_run_form_can_name_only_registered_models(reference):
    for registered in ("sales", "models:/sales/3", "models:/sales@champion"):
        require_registered(registered)
    with pytest.raises(trainshed.InputError, match="a deployed run takes"):
        require_registered(reference)
