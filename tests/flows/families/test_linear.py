import json

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest

import trainshed
from tests.support import planted, saved

pytestmark = pytest.mark.usefixtures("direct")


def vowpal_day(day):
    rows = planted(day=day)
    words = rows.tags.fillna("").str.replace("|", " ")
    lines = (
        f"{2 * row.y - 1} '{at}|shop {row.shop} size:{row.size} |tags {words[at]}"
        for at, row in enumerate(rows.itertuples())
    )
    return "\n".join(lines)


def test_vowpal_text_trains_retrains_and_is_explained(project):
    project.write_recipe(data={"train": "data/*.vw", "label": "label", "time": None}, model={"shards": 2})
    saved(project.folder, vowpal_day(0), "data/0.vw")
    first = project.retrain()
    saved(project.folder, vowpal_day(1), "data/1.vw")
    saved(project.folder, vowpal_day(2).replace("|tags", "|labels"), "data/2.vw")
    second = project.retrain("retrain.replay=0")
    assert (first.outcome, second.outcome, project.params(second)["start"]) == (
        "promoted",
        "promoted",
        "from version 1",
    )
    assert "tags is empty" in project.status().set_aside[0].reason
    with open(project.mlflow.download_artifacts(second.run_id, "report.md", project.folder)) as report:  # noqa: PTH123
        assert "### Strongest weights" in (text := report.read()) and "| shop=size | +1." in text
    assert "plots/weights.png" in project.artifacts(second.run_id, "plots")

    saved(project.folder, "|shop s1 size:3\n|shop new |tags t0\n", "asked.txt")
    assert project.command("predict", project.name, "asked.txt", "-o", "out.csv", "--explain", 2).returncode == 0
    found = pd.read_csv(project.folder / "out.csv")
    assert (found.reason_1.tolist(), found.prediction[0], found.shape) == (["shop=size", "tags=t0"], 1, (2, 6))
    model = trainshed.load(project.name)
    records = [{"shop": {"s1": 1, "size": 3}, "tags": None}, {"shop": "new", "tags": ["t0"]}]
    through_mlflow = mlflow.pyfunc.load_model(model.folder).predict(pd.DataFrame(records))
    for answers in (pd.DataFrame(model.predict_records(records)), through_mlflow):
        np.testing.assert_allclose(answers.probability, found.probability, rtol=1e-6)
    assert json.loads((model.data / "linear.json").read_text())["fields"]["tags"]["ids"]["t0"] > 0.5
    with pytest.raises(trainshed.InputError, match="no column 'shop'"):
        model.predict_records([{"shoop": "s1"}])


def test_objects_in_a_frame_train_and_an_edited_strategy_retrains(project):
    code = "import trainshed\nclass Mine(trainshed.Strategy):\n    def post_process(self, model): model.weights *= {}"
    saved(project.folder, code.format(0.3), "mine.py")
    project.write_recipe(data={"sparse": "x", "time": None}, model={"strategy": "mine.py:Mine"})
    rows = planted()
    frame = pd.DataFrame({"y": rows.y, "x": rows[["shop", "size"]].to_dict("records")})
    assert [trainshed.retrain(project.recipe, data=frame).outcome for _ in range(2)] == ["promoted", "skipped"]
    saved(project.folder, code.format(1), "mine.py")
    assert trainshed.retrain(project.recipe, data=frame).outcome == "promoted"
    assert (trainshed.load(project.name).data / "strategy.py").read_text() == code.format(1)
    explained = trainshed.predict(project.name, frame[5:8], explain=3)
    assert explained.index.tolist() == [5, 6, 7] and explained.reason_2.str.startswith("x=s").all()
