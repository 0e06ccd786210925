"""What a run inherits, what it leaves to a person, and what it says that it did not use."""

import json
import logging

import numpy as np
import pytest

import trainshed
from tests.project import WARM
from tests.support import planted, saved
from trainshed.tracking.downloads import fetch_run_artifacts

pytestmark = pytest.mark.usefixtures("direct")


def visitors(day, share, names, rows=3000):
    """The first name has this share of the rows."""
    frame = planted(rows, day=day, task="regression")
    return frame.assign(y=np.where(frame.y > frame.y.quantile(1 - share), *names))


@pytest.mark.parametrize("names", [("bot", "human"), ("stayed", "left")])
def test_a_rebuild_keeps_the_positive_class_and_only_a_person_changes_it(project, names):
    project.write_recipe(gate={"margin": 0.5})
    project.add_day(0, visitors(0, 0.45, names))
    project.train()
    asked = visitors(9, 0.45, names).query("size > 2").query("y == @names[0]")
    project.add_day(1, visitors(1, 0.6, names, 9000))
    assert project.train().outcome == "promoted"
    assert trainshed.predict(project.name, asked).probability.mean() > 0.9
    if names[0] == "bot":
        turned = project.retrain("data.positive=human")
        assert turned.outcome == "rejected" and "that of 'human', and the champion's that of 'bot'" in turned.reason
        trainshed.promote(project.name, turned.version)
        assert trainshed.predict(project.name, asked).probability.mean() < 0.1


@pytest.mark.parametrize(
    ("column", "role"),
    [
        (lambda rows: np.where(rows.y, rows.shop, None), "categorical"),
        (lambda rows: np.where(rows.y & (rows.visits > 1), rows["size"].abs(), np.nan), "numeric"),
    ],
    ids=["always filled in afterwards", "mostly"],
)
def test_a_column_that_gives_the_label_away_waits_for_the_recipe(project, column, role):
    project.add_day(0, planted().assign(refund=column))
    first = project.train()
    assert (first.outcome, project.status().champion) == ("rejected", None)
    assert f"'refund' alone gives away the label; list it under data.ignore, or under data.{role}" in first.reason
    assert project.retrain(f"data.{role}=refund" if role == "numeric" else "data.ignore=refund").outcome == "promoted"
    if role == "numeric":  # the champion uses it now
        project.add_day(1, planted(day=1).assign(refund=column))
        assert "gives away" not in project.train().reason


def test_the_log_and_the_report_name_all_that_was_not_used(project, caplog):
    caplog.set_level(logging.INFO)
    constants = {f"same{number}": 1 for number in range(15)}
    project.write_recipe(data={"ignore": "visits", "bad_rows": "skip", "weight": "w"}, retrain=WARM)
    project.add_day(0, planted().assign(w=1, **constants))
    project.train()
    rows = planted(day=1).assign(w=1, colour="red", **constants).astype({"size": object, "y": "Int64"})
    rows.loc[:1, "y"], rows.loc[2:4, "size"], rows.loc[5:8, "w"] = None, "big", 0
    path = project.add_day(1, rows.to_csv(index=False) + "," * (rows.shape[1] - 1) + "\n")
    saved(project.folder, path.read_text(), "data/twin.csv")
    caplog.clear()
    report = fetch_run_artifacts(project.retrain().run_id, "report.md").read_text()
    for fact in [
        "visits (is under data.ignore)",
        "colour (is new, and joins at the next",
        f"{', '.join(constants)} (never changes)",
        "rows without a label: 2",
        "bad rows: 3",
        "rows of weight zero: 4",
        "empty rows: 1",
        "rows that the champion has had: 3,000",
        "copies of another file (twin.csv): 1",
    ]:
        assert fact in caplog.text and fact in report


@pytest.mark.parametrize("family", ["linear", "recommender"])
def test_a_models_input_example_is_made_up(project, family):
    project.write_recipe(family, train={"epochs": 1})
    project.add_day(0, rows=None)
    model = trainshed.load(project.train().model_uri)
    example = json.loads((model.folder / "input_example.json").read_text())
    assert example["columns"] == model.features.columns
    assert set(example["data"][0]) <= {0.0, "example", "2000-01-01 00:00:00"}
    assert len(model.predict_records([dict(zip(example["columns"], example["data"][0], strict=True))])) == 1
