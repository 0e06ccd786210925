"""A model is judged, then refitted; and a retrain chooses how it starts."""

import numpy as np
import pandas as pd
import pytest

import trainshed
from tests.support import assert_same_arrays, planted, saved
from trainshed.runs import effort, fitting
from trainshed.runtime.arrays import map_arrays
from trainshed.tracking.downloads import fetch_run_artifacts
from trainshed.training.loop import _Loop

pytestmark = pytest.mark.usefixtures("direct")


def with_a_new_shop(day=0, rows=3000):
    """It opens in the last tenth of the day, and always sells."""
    frame = planted(rows, day=day)
    is_new = (frame.index > 0.9 * rows) & (frame.index % 6 == 0)
    return frame.assign(shop=frame.shop.mask(is_new, "new"), y=frame.y.mask(is_new, 1))


def lift_of_the_new_shop(result):
    asked = planted(200, day=1)
    means = [
        trainshed.predict(result.model_uri, asked.assign(shop=shop)).probability.mean() for shop in ("new", "other")
    ]
    return means[0] - means[1]


def report_of(result):
    return fetch_run_artifacts(result.run_id, "report.md").read_text()


@pytest.mark.parametrize(("family", "is_dear"), [("trees", False), ("linear", False), ("linear", True)])
def test_the_live_model_knows_the_newest_rows_and_the_figures_are_the_judged_ones(
    project, monkeypatch, family, is_dear
):
    if is_dear:
        monkeypatch.setattr(effort, "_MOST_CHEAP_CELLS", 0)
    project.write_recipe(family)
    project.add_day(0, with_a_new_shop().assign(at=lambda rows: rows.index))  # which is no trend
    refitted, judged = project.train(), project.train("train.refit=false")
    assert refitted.outcome == "promoted", refitted.reason
    assert refitted.metrics == judged.metrics
    assert lift_of_the_new_shop(judged) == 0 and lift_of_the_new_shop(refitted) > 0.02
    assert ("one pass over 600 held-out rows" if is_dear else "from scratch on all 3,000 rows") in report_of(refitted)
    # The gate has the champion's scores from before it learnt the test rows.
    metrics = project.mlflow.get_run(judged.run_id).data.metrics
    assert metrics["champion_test_logloss"] == pytest.approx(metrics["test_logloss"], abs=1e-6)


@pytest.mark.parametrize(
    "data",
    [
        {"test": "held/*.csv"},
        {"valid": "held/*.csv"},
        {"split": {"valid_from": "2024-01-01 18:00:00", "test_from": "2024-01-01 20:00:00"}},
    ],
)
def test_the_users_own_held_out_rows_are_never_learnt(project, data):
    project.write_recipe(data=data)
    project.add_day(0, with_a_new_shop() if "split" in data else planted())
    saved(project.folder, with_a_new_shop(1), "held/rows.csv")
    assert lift_of_the_new_shop(project.train()) == 0


def test_a_refit_that_goes_wrong_leaves_the_judged_model(project, monkeypatch):
    refit = fitting.refit

    def spoilt(learner, *arguments):
        learner.training_rows.labels[:] = 1 - learner.training_rows.labels
        return refit(learner, *arguments)

    monkeypatch.setattr(fitting, "refit", spoilt)
    project.add_day(0)
    result = project.train()
    assert result.outcome == "promoted" and "The refit was clearly worse" in report_of(result)
    assert (trainshed.predict(project.name, rows := planted(day=1)).prediction == rows.y).mean() > 0.7


@pytest.mark.parametrize("family", ["dlrm", "auto"])
def test_a_refit_that_is_interrupted_resumes_exactly(project, monkeypatch, family):
    project.write_recipe(family, train={"epochs": 2, "checkpoint": {"every": "9 updates"}})
    project.add_day(0, rows=planted(1500))
    whole, step, steps = project.train(), _Loop._step, []

    def killed(loop, progress):
        steps.extend([] if loop._validates else [loop._position.updates])
        if len(steps) == 25:
            steps.append(None)
            raise MemoryError
        step(loop, progress)

    monkeypatch.setattr(_Loop, "_step", killed)
    with pytest.raises(MemoryError):
        project.train(f"name={project.name}-killed")
    resumed = project.train(f"name={project.name}-killed")
    assert steps[26] > 0
    assert_same_arrays(
        *(map_arrays(trainshed.load(run.model_uri).data / "weights.safetensors") for run in (whole, resumed))
    )


@pytest.mark.parametrize("replay", [None, 0.5], ids=["rebuilt", "continued"])
@pytest.mark.parametrize("time", [None, "at"])
def test_corrected_labels_improve_the_model(project, time, replay):
    project.write_recipe(data={"time": time}, retrain={"replay": replay})
    truth, asked = planted(6000), planted(day=2)
    project.add_day(0, truth.assign(y=truth.y.mask(truth.index % 4 == 0, 0)))
    before = project.retrain()
    project.add_day(0, pd.concat([truth, planted(600, day=1)]))
    after = project.retrain()
    errors = [
        abs(trainshed.predict(run.model_uri, asked).probability.mean() - asked.y.mean()) for run in (before, after)
    ]
    assert after.outcome == "promoted" and errors[1] < 0.04 < errors[0]


@pytest.mark.parametrize("replay", [None, 0.5], ids=["rebuilt", "continued"])
def test_files_of_one_date_each_keep_the_model_fresh(project, replay):
    project.write_recipe(retrain={"replay": replay})
    for day in range(4):
        project.add_day(day, planted(500, day=day).assign(at=f"2024-01-0{day + 1}"))
    project.retrain()
    project.add_day(4, with_a_new_shop(4).assign(at="2024-01-05"))
    result = project.retrain()
    assert result.outcome == "promoted" and lift_of_the_new_shop(result) > 0.02
    assert project.params(result)["start"].startswith("from version" if replay else "from scratch")


def growing(day):
    rows = planted(1200, day=day, task="regression")
    return rows.assign(y=rows.y + 150 * (day + rows.index / 1200), year=2020 + day // 2)


@pytest.mark.slow
def test_a_blend_follows_a_trend_and_weighs_its_members_by_their_record(project):
    project.write_recipe("auto", train={"epochs": 8})
    for day in range(3):
        project.add_day(day, growing(day))
    first = project.retrain()
    project.add_day(3, growing(3).assign(colour=lambda rows: rows.shop))
    second = project.retrain()
    features, coming = trainshed.load(project.name).features, growing(4)[:100]
    assert "On 840 rows of past arrivals" in report_of(second) and "past arrivals" not in report_of(first)
    assert (features.trend, "year" in features.columns, "colour" in features.columns) == ("at", True, False)
    assert "colour (is not among the champion's columns" in report_of(second)
    assert abs(trainshed.predict(project.name, coming).prediction.mean() - coming.y.mean()) < 60
    one = trainshed.load(project.name).predict_records(coming[:1].replace({np.nan: None}).to_dict("records"))
    assert one[0]["prediction"] == pytest.approx(trainshed.predict(project.name, coming).prediction[0], rel=1e-5)


def test_a_refit_keeps_the_width_of_its_intervals(project):
    project.write_recipe(data={"time": None}, model={"quantiles": [0.1, 0.9]})
    project.add_day(0, task="regression")
    asked = planted(day=1, task="regression")
    answers = [trainshed.predict(project.train(f"train.refit={refit}").model_uri, asked) for refit in ("true", "false")]
    refitted, judged = ((found["quantile_0.9"] - found["quantile_0.1"]).mean() for found in answers)
    assert refitted == pytest.approx(judged, rel=0.03)
