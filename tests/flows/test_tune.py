import pytest

import trainshed
from tests.project import Project, until
from trainshed.home import Home

pytestmark = pytest.mark.usefixtures("direct")

SPACE = {"train.learning_rate": {"low": 0.0001, "high": 1, "log": True}, "model.optimizer": ["adagrad", "ftrl"]}


def trials(project):
    runs = [run for run in project.runs() if "mlflow.parentRunId" in run.data.tags]
    return sorted(runs, key=lambda run: int(run.info.run_name.partition("-")[2]))


def test_the_winner_on_validation_rows_goes_through_the_gate(project):
    project.write_recipe(tune={"space": SPACE | {"model.shards": {"low": 1, "high": 2}}, "trials": 7})
    project.add_day(0, seed=77)
    before = set(Home.current().cache("prepared").glob("*"))
    result = trainshed.tune(project.recipe)
    found = trials(project)
    assert [run.data.tags["mlflow.parentRunId"] for run in found] == [result.search_run_id] * 7
    assert {run.data.tags["outcome"] for run in found} == {"complete", "pruned"}
    assert not [name for run in found for name in run.data.metrics if name.startswith("test_")]
    best = min(found, key=lambda run: run.data.metrics.get("best_valid_logloss", 9))
    assert (result.outcome, result.metrics["valid_logloss"]) == ("promoted", best.data.metrics["best_valid_logloss"])
    assert result.winner == [f"{key}={best.data.params[key]}" for key in sorted([*SPACE, "model.shards"])]
    assert len(set(Home.current().cache("prepared").glob("*")) - before) == 1
    assert project.artifacts(result.search_run_id) == ["search.png", "trials.csv"]
    assert (
        trainshed.tune(project.recipe, {"tune.trials": 8}).search_run_id == result.search_run_id
        and len(trials(project)) == 8
    )


@pytest.mark.slow
def test_a_killed_search_goes_on_as_an_unbroken_one_would(project, tmp_path_factory):
    twin = Project(tmp_path_factory.mktemp("twin"))
    for each in (project, twin):
        each.write_recipe(
            train={"epochs": 25, "checkpoint": {"every": "1 epoch"}},
            tune={"space": SPACE, "trials": 4, "pruning": False},
        )
        each.add_day(0)
    with project.started("tune", project.recipe) as process:
        until(
            lambda: list(Home.current().jobs(project.name).glob("tune-*/trial-[123]/checkpoints/step-*")),
            is_fleeting=True,
        )
        process.kill()
    finished = {run.info.run_id: run.info.end_time for run in trials(project) if run.info.status == "FINISHED"}
    assert trainshed.tune(project.recipe).winner == trainshed.tune(twin.recipe).winner
    assert finished and finished.items() < {run.info.run_id: run.info.end_time for run in trials(project)}.items()
    assert {run.info.status for run in project.runs()} == {"FINISHED"}
    curves = [[each.curve(run.info.run_id, "valid_logloss") for run in trials(each)] for each in (project, twin)]
    assert curves[0] == curves[1] and len(curves[0]) == 4


@pytest.mark.parametrize(
    ("family", "space"),
    [
        ("dlrm", {"model.top": [[8], [16, 8]]}),
        ("recommender", {"model.embedding_dim": {"low": 4, "high": 8}}),
        ("transformer", {"model.dropout": {"low": 0, "high": 0.2}}),
    ],
)
@pytest.mark.slow
def test_every_kind_of_family_can_be_searched(project, family, space):
    project.write_recipe(family, train={"epochs": 2}, tune={"space": space, "trials": 2})
    project.add_day(0)
    result = trainshed.tune(project.recipe)
    assert result.version == 1 and result.winner[0].startswith(next(iter(space))) and len(trials(project)) == 2


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"data.min_count": [1, 2]}, "data.min_count cannot be searched"),
        ({"model.l22": [1]}, r"tune\.space: unknown key model\.l22"),
        ({"train.learning_rate": {"low": -1, "high": 1}}, "train.learning_rate: should be greater than 0"),
        ({"train.seed": 3}, "should be a list of choices"),
    ],
)
def test_a_bad_space_is_refused_before_any_trial(project, space, message):
    project.write_recipe(tune={"space": space})
    project.add_day(0)
    with pytest.raises(trainshed.InputError, match=message):
        trainshed.tune(project.recipe)
    assert not project.runs()
