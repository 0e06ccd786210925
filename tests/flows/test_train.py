import json

import numpy as np
import pandas as pd
import pytest
import yaml
from prefect.exceptions import ParameterTypeError

import trainshed
from tests.project import until
from tests.support import planted
from trainshed.evaluation.agreement import ExportMismatch
from trainshed.flows import deployed
from trainshed.home import Home
from trainshed.recipe.tester import load_tester
from trainshed.runs.reports.markdown import escape
from trainshed.servers.prefect_api import connected, find_api
from trainshed.training.tabular import TabularLearner


def test_a_run_leaves_everything_in_mlflow_and_prefect(project):
    project.add_day(0)
    result = project.train("train.checkpoint.every=5 updates", "train.checkpoint.keep=1")
    (run,) = project.runs()
    assert (result.outcome, result.version, run.info.status) == ("promoted", 1, "FINISHED")
    assert run.data.params.items() >= {"train.epochs": "4", "model.family": "linear", "rows.train": "2400"}.items()
    assert run.data.metrics["test_auc"] == result.metrics["test_auc"] > 0.8
    assert {"examples_per_second", "system/cpu_utilization_percentage"} <= run.data.metrics.keys()
    assert len(project.curve(run.info.run_id, "train_loss")) > 20
    assert len(project.curve(run.info.run_id, "valid_logloss")) == 4
    assert len(run.inputs.dataset_inputs[0].dataset.digest) == 32
    assert project.artifacts(result.run_id, "plots") == [
        f"plots/{name}.png" for name in ("calibration", "confusion", "importance", "precision-recall", "roc", "weights")
    ]
    kept = {"checkpoints/refit", "checkpoints/step-000000080", f"checkpoints/{run.data.tags['best_checkpoint']}"}
    assert set(project.artifacts(result.run_id, "checkpoints")) == kept

    folder = Home.current().root / "artifacts" / project.name / result.run_id / "artifacts"
    assert yaml.safe_load((folder / "recipe.yaml").read_text())["train"]["checkpoint"]["keep"] == 1
    assert json.loads((folder / "data-files.json").read_text())[0]["path"].endswith("day-00.csv")
    flow_run = run.data.tags["prefect.flow_run_id"]
    (report,) = project.prefect("/artifacts/filter", {"artifacts": {"flow_run_id": {"any_": [flow_run]}}})
    assert result.run_url in report["data"] and flow_run in run.data.tags["mlflow.note.content"]
    assert report["data"] == (folder / "report.md").read_text()
    assert project.prefect(f"/flow_runs/{flow_run}")["state_name"] == "Promoted"
    logs = {"logs": {"flow_run_id": {"any_": [flow_run]}}}
    until(lambda: any("Epoch 1.00: valid" in line["message"] for line in project.prefect("/logs/filter", logs)))
    until(lambda: "trainshed.model.promoted" in project.events())
    assert not list(Home.current().jobs(project.name).glob("*/checkpoints"))


@pytest.mark.parametrize(
    ("task", "plots"), [("multiclass", ["calibration", "confusion"]), ("regression", ["residuals"])]
)
def test_python_takes_and_returns_data_frames(project, task, plots):
    frame = planted(task=task)
    recipe = {"name": project.name, "data": {"label": "y"}, "model": {"family": "dlrm"}}
    result = trainshed.train(recipe, {"train.epochs": 3, "data.ignore": ["visits"]}, data=frame)
    assert project.artifacts(result.run_id, "plots") == sorted(f"plots/{name}.png" for name in [*plots, "importance"])
    rows = frame.drop(columns=["y", "visits"]).sample(200, random_state=0)
    predictions = trainshed.predict(project.name, rows)
    assert predictions.index.equals(rows.index)
    truth = frame.y[rows.index]
    assert (
        (predictions.prediction == truth).mean() > 0.55
        if task == "multiclass"
        else predictions.prediction.corr(truth) > 0.9
    )
    version = project.mlflow.get_model_version(project.name, "1")
    for reference in (
        result.model_uri,
        f"runs:/{result.run_id}/model",
        version.source,
        version.source.removeprefix("file://"),
    ):
        pd.testing.assert_frame_equal(trainshed.predict(reference, rows), predictions)


@pytest.mark.usefixtures("direct")
def test_a_model_that_beats_no_constant_is_registered_but_not_live(project):
    project.add_day(0, planted().assign(y=np.random.default_rng(99).integers(2, size=3000)))
    result = project.train()
    assert (result.outcome, result.version, project.status().champion) == ("rejected", 1, None)
    with pytest.raises(trainshed.InputError, match="has no champion"):
        trainshed.predict(project.name, planted(5))
    until(lambda: "trainshed.model.rejected" in project.events())


@pytest.mark.usefixtures("direct")
def test_on_the_same_data_a_challenger_has_to_be_better_and_reuses_the_prepared_rows(project):
    project.add_day(0)
    project.train("train.learning_rate=0.001")
    prepared = set(Home.current().cache("prepared").glob("*/prepared.json"))
    written = {path: path.stat().st_mtime_ns for path in prepared}
    assert project.train().outcome == "promoted"
    assert {
        path: path.stat().st_mtime_ns for path in Home.current().cache("prepared").glob("*/prepared.json")
    } == written
    assert project.train().reason.startswith("not clearly better than the champion")
    assert project.status().champion == 2


@pytest.mark.usefixtures("direct")
def test_an_export_that_answers_differently_is_never_registered(project, monkeypatch):
    scores = TabularLearner.scores
    monkeypatch.setattr(TabularLearner, "scores", lambda self, split: scores(self, split) * 0.999)
    project.add_day(0)
    with pytest.raises(ExportMismatch):
        project.train()
    assert project.runs()[0].info.status == "FAILED"
    assert not project.mlflow.search_model_versions(f"name = '{project.name}'")
    until(lambda: "trainshed.run.failed" in project.events())


@pytest.mark.usefixtures("direct")
def test_train_stops_at_an_emptied_column_and_the_champion_stays(project):
    project.add_day(0)
    project.train()
    project.add_day(1, planted(day=1).assign(size=None))
    with pytest.raises(trainshed.InputError, match=r"day-01.csv: size is empty"):
        project.train()
    assert (len(project.runs()), project.status().champion) == (1, 1)


@pytest.mark.parametrize(
    ("override", "message"),
    [("train.early_stopping.metric=rmse", "does not suit a binary task"), ("gate.slices=[shp]", "did you mean 'shop'")],
)
@pytest.mark.usefixtures("direct")
def test_a_setting_that_does_not_suit_the_data_is_refused_before_training(project, override, message):
    project.add_day(0)
    with pytest.raises(trainshed.InputError, match=message):
        project.train(override)
    assert not project.runs()


@pytest.mark.usefixtures("direct")
def test_a_champion_that_cannot_score_the_rows_gives_no_verdict(project):
    project.add_day(0)
    project.train()
    project.add_day(0, planted().assign(visits=lambda rows: "v" + rows.visits.astype(str)))
    assert project.train().reason.startswith("no verdict: the champion cannot score")
    trainshed.promote(project.name, 2)
    assert project.status().champion == 2


@pytest.mark.usefixtures("direct")
def test_names_stay_text_in_a_report():
    text = escape("<img src=x> | [a](http://b) _c_ *d* snake_case\n# e")
    assert not set("<>|[]*\n") & set(text)
    assert "://" not in text and " _c" not in text and "snake_case" in text


@pytest.mark.usefixtures("direct")
def test_names_and_values_stay_text_in_parameters_paths_and_filters(project):
    rows, odd = planted(), "a' OR '1'='1 ../<b>"
    project.write_recipe(model={"keep": {"<=50K": 0.5}}, data={"label": odd}, gate={"slices": ["shop"]})
    project.add_day(0, rows.assign(**{odd: rows.pop("y").map({0: "<=50K", 1: ">50K"})}, shop=rows["shop"] + odd))
    assert json.loads(project.params(project.train())["model.keep"]) == {"<=50K": 0.5}
    with pytest.raises(trainshed.InputError, match="not a recipe's name"):
        trainshed.load("models:/x' or name like '%/latest")
    with connected(find_api()), pytest.raises(ParameterTypeError):
        deployed.rollback("../../outside")
    with pytest.raises(trainshed.InputError, match="run: should be letters"):
        load_tester({"run": "../../outside", "wait": True})
