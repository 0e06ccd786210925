import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import trainshed
from tests.support import planted
from trainshed.tasks import folds

pytestmark = pytest.mark.usefixtures("direct")


@pytest.mark.parametrize("family", ["linear", "dlrm", "dcn"])
def test_each_row_is_scored_once_and_mlflow_has_the_figures(project, family, monkeypatch):
    monkeypatch.setattr(folds, "_CELLS_AT_ONCE", 5_000)  # several blocks
    project.write_recipe(family, data={"time": None}, train={"epochs": 2})
    rows = pd.concat([pd.read_csv(project.add_day(day, rows=planted(1000, day=day))) for day in (0, 1)])
    result = trainshed.crossvalidate(project.recipe, folds=3, output=project.folder / "out.csv")
    found = pd.read_csv(project.folder / "out.csv")
    assert found.label.tolist() == rows.y.tolist() and found.row.tolist() == [*range(1, 1001)] * 2
    losses = [log_loss(fold.label, fold.probability) for _, fold in found.groupby("fold")]
    logged = project.mlflow.get_run(result.run_id).data.metrics
    assert (logged["cv_mean_logloss"], logged["cv_std_logloss"]) == pytest.approx(
        (np.mean(losses), np.std(losses, ddof=1))
    )
    assert [value for _, value in project.curve(result.run_id, "fold_logloss")] == pytest.approx(losses)
    assert result.mean["auc"] > 0.7 and project.artifacts(result.run_id) == ["out-of-fold.parquet"]
    assert not project.mlflow.search_model_versions(f"name = '{project.name}'")


def test_an_id_keeps_its_fold_and_no_fold_learns_its_own_rows(project):
    """Labels go by a user's chance alone, so a model that had seen the user would beat a constant."""
    project.write_recipe(data={"time": None, "id": "user"}, train={"learning_rate": 0.5})
    users = np.arange(3000) % 300
    rows = planted().assign(
        user=users, shop=[f"u{user}" for user in users], y=np.random.default_rng(0).integers(2, size=300)[users]
    )
    seen = []
    for frame in (rows[:2000], rows[::-1]):
        project.add_day(0, frame)
        result = project.outcome_of("crossvalidate", project.recipe, "-o", "out.parquet") if seen else None
        result = result or trainshed.crossvalidate(project.recipe, output=project.folder / "out.parquet").model_dump()
        seen.append(pd.read_parquet(project.folder / "out.parquet").groupby("id").fold.agg(set).to_dict())
        assert result["mean"]["auc"] < 0.6
    assert seen[0] == seen[1] and all(len(found) == 1 for found in seen[0].values())


def test_an_interrupted_run_keeps_its_finished_folds(project, monkeypatch):
    project.add_day(0, task="regression")
    fit, fitted = folds.fitted, []

    def fit_unless_third(*arguments):
        fitted.append(arguments)
        if len(fitted) == 3:
            raise OSError("power cut")
        return fit(*arguments)

    monkeypatch.setattr(folds, "fitted", fit_unless_third)
    with pytest.raises(OSError, match="power cut"):
        trainshed.crossvalidate(project.recipe, folds=4)
    assert (trainshed.crossvalidate(project.recipe, folds=4).rows, len(fitted)) == (3000, 5)


def test_bad_arguments_are_refused_before_any_training(project):
    project.add_day(0)
    for arguments, message in (({"folds": 1}, "from 2 to 100"), ({"output": "out.xlsx"}, "name the output file")):
        with pytest.raises(trainshed.InputError, match=message):
            trainshed.crossvalidate(project.recipe, **arguments)
