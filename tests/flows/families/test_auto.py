"""A recipe that names no model."""

from pathlib import Path

import pytest
import yaml

import trainshed
from tests.support import planted, saved
from trainshed.models.auto import effort

pytestmark = pytest.mark.usefixtures("direct")


def report_of(project, result):
    return Path(project.mlflow.download_artifacts(result.run_id, "report.md", project.folder)).read_text()


def test_it_is_one_model_with_curves_a_leaderboard_a_decision_and_reasons(project):
    recipe = {"name": project.name, "data": {"train": "data/*.csv", "label": "y"}, "train": {"epochs": 3}}
    project.recipe.write_text(yaml.safe_dump(recipe | {"retrain": {"quiet_period": "0s"}, "gate": {"margin": 0.1}}))
    project.add_day(0, planted(2_000))
    first = project.train()
    assert (first.outcome, project.params(first)["model.family"]) == ("promoted", "auto")
    for member in ("linear", "trees", "extra_trees", "network"):
        assert len(project.curve(first.run_id, f"{member}/valid_logloss")) == 3
        assert f"| {member} | 0." in report_of(project, first)
    assert {"plots/importance.png", "plots/precision-recall.png"} < set(project.artifacts(first.run_id, "plots"))
    assert (
        "### Importance\n\n| Column | Mean change when shuffled, in log-odds |\n| --- | --- |\n| size |"
        in report_of(project, first)
    )

    # The same rows and the same model, but other answers.
    decided = project.retrain("decision.recall=0.97", "gate.floors={recall: 0.9}")
    assert (decided.outcome, "now asks for" in decided.reason) == ("promoted", True)
    assert "chosen on held-out rows for a recall of 0.97" in report_of(project, decided)
    answers = trainshed.predict(project.name, asked := planted(200, seed=1), explain=1)
    assert answers.prediction[asked.y == 1].mean() > 0.9 and answers.probability[answers.prediction == 1].min() < 0.3
    assert answers.reason_1.mode()[0] == "size"

    project.add_day(1, planted(2_000, day=1).assign(extra=lambda rows: rows.index % 3))
    again = project.retrain("decision.recall=0.97")
    assert "built anew from all rows" in project.params(again)["start"]
    assert int(project.params(again)["rows.train"]) > 3_000
    assert "extra" not in trainshed.load(again.model_uri).features.columns
    assert "extra (is not among the champion's columns" in report_of(project, again)


def test_large_data_goes_to_one_family_which_then_continues(project, monkeypatch):
    monkeypatch.setattr(effort, "_MOST_CELLS", 0)
    project.write_recipe("auto", model={"folds": None, "objective": "poisson", "quantiles": [0.1, 0.9]})
    for day in range(2):
        project.add_day(day, planted(day=day, task="regression").assign(y=lambda rows: (rows.y // 100 - 6).clip(0)))
        result = project.retrain()
        # Neither fewer rows nor the loss of the champion's files may turn a warm start into a blend.
        monkeypatch.setattr(effort, "_MOST_CELLS", 10**9)
        (project.folder / "data/day-00.csv").unlink(missing_ok=True)
    assert project.params(result)["start"] == "from version 1"
    assert result.metrics["test_coverage"] > 0.7 and "test_poisson_deviance" in result.metrics
    assert (trainshed.load(project.name).data / "model.onnx").exists()
    # The gate has to measure the champion by something that it answers.
    other = project.train("model={family: trees, objective: quantile, quantiles: [0.2, 0.8]}")
    assert "(mae " in other.reason


@pytest.mark.slow
def test_trees_are_tuned_tested_and_cross_validated(project):
    project.write_recipe("trees", tune={"space": {"model.leaves": [2, 16]}, "trials": 2}, decision={"metric": "f1"})
    project.add_day(0)
    with pytest.raises(trainshed.InputError, match="changes the metric"):
        trainshed.tune(project.recipe, ["tune.space={model.objective: [poisson, tweedie]}"])
    tuned = trainshed.tune(project.recipe)
    assert (tuned.outcome, tuned.metrics["test_f1"] > 0.7) == ("promoted", True)
    assert trainshed.crossvalidate(project.recipe, folds=2).mean["pr_auc"] > 0.8
    tested = trainshed.test(project.name, data=saved(project.folder, planted(day=3)))
    assert tested.tested[0].metrics["test_f1"] > 0.7
