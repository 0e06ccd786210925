import json
import re

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from starlette.testclient import TestClient

import trainshed
from tests.support import planted_events, saved
from trainshed.cli.arguments import main
from trainshed.servers.serve import Champion, application

pytestmark = pytest.mark.usefixtures("direct")


def test_it_beats_popularity_recommends_everywhere_and_retrains_on_new_users_and_items(project):
    clubs = pd.DataFrame({"user": [f"u{n}" for n in range(400)], "club": [f"c{n % 4}" for n in range(400)]})
    project.write_recipe(
        "recommender",
        data={"users": str(saved(project.folder, clubs, "users.csv"))},
        gate={"latency": {"max_ms": 9000}},
    )
    project.add_day(0)
    first = project.retrain()
    logged = project.mlflow.get_run(first.run_id).data.metrics
    assert first.outcome == "promoted" and "clearly better than popularity" in first.reason
    assert (
        logged["test_ndcg_at_10"] > 1.5 * logged["popularity_test_ndcg_at_10"] > 0
        and "recall/valid_ndcg_at_10" in logged
    )
    assert project.retrain().outcome == "skipped"

    project.write_recipe("recommender", data={"users": "users.csv"})
    project.add_day(1, users=range(200, 400), items=range(80, 200))
    second = project.retrain()
    logged = project.mlflow.get_run(second.run_id).data.metrics
    assert (second.outcome, project.params(second)["start"]) == ("promoted", "from version 1")
    assert logged["test_ndcg_at_10"] > logged["champion_test_ndcg_at_10"] > 0

    asked = saved(project.folder, "user,club\nu399,\nnew,c1\n", "asked.csv")
    assert main(["predict", project.name, "--top", "3", str(asked), "-o", str(project.folder / "out.csv")]) == 0
    found = pd.read_csv(project.folder / "out.csv")
    assert found.user.tolist() == ["u399"] * 3 + ["new"] * 3 and found.item[:3].max() > 124
    model, records = trainshed.load(project.name), [{"user": "u399"}, {"user": "new", "club": "c1"}]
    served = TestClient(application(Champion(project.name))).post(
        "/invocations", json={"instances": records, "params": {"top": 3}}
    )
    for answers in (
        served.json()["predictions"],
        mlflow.pyfunc.load_model(model.folder).predict(pd.DataFrame(records), {"top": 3}),
    ):
        assert pd.DataFrame(answers).item.tolist() == found.item.tolist()


def test_a_model_that_is_no_better_than_popularity_is_rejected(project):
    project.write_recipe("recommender", data={"label": None})
    rows = planted_events()
    project.add_day(0, rows.assign(item=np.random.default_rng(0).zipf(1.5, len(rows)) % 120))
    result = project.train()
    assert result.outcome == "rejected" and "not clearly better than popularity" in result.reason


def test_the_rows_of_a_test_file_stay_out_of_the_model(project):
    rows = planted_events().drop_duplicates(["user", "item"])
    project.write_recipe(
        "recommender", data={"time": None, "test": str(saved(project.folder, rows[:1000], "test.csv"))}
    )
    project.add_day(0, rows[1000:])
    result = project.train()
    liked = rows[:1000][rows.y[:1000] >= 4]
    found = trainshed.predict(project.name, liked[["user"]].drop_duplicates())
    assert found.merge(rows[1000:]).empty
    recall = found.merge(liked).groupby("user").size().div(liked.groupby("user").size(), fill_value=0).mean()
    assert recall == pytest.approx(result.metrics["test_recall_at_10"])


CONFIG = """
workspace: "demo/movies"
dataset:
- {name: dataset_train, batch_size: 64, type: QueueDataset, data_path: "{workspace}/train",
   sparse_slots: &slots "SLOTS", dense_slots: ""}
- {name: dataset_infer, batch_size: 10, type: DataLoader, data_path: "{workspace}/test", sparse_slots: *slots}
hyper_parameters:
  optimizer: {class: Adam, learning_rate: 0.01, strategy: async}
  sparse_feature_number: 60000000
  sparse_feature_dim: 9
  fc_sizes: [32, 16]
mode: runner_train
runner:
- {name: runner_train, class: train, epochs: 3, device: cpu, print_interval: 50, save_checkpoint_interval: 2,
   save_checkpoint_path: increment, save_inference_interval: 1, save_inference_path: inference, colour: red}
- {name: runner_infer, class: infer, init_model_path: increment/2, print_interval: 100}
phase:
- {name: phase1, model: "{workspace}/model.py", dataset_name: dataset_train, thread_num: 12}
""".replace("SLOTS", "logid time userid gender age occupation movieid title genres label")
INFER = "mode: runner_infer\nphase:\n- {name: phase1, dataset_name: dataset_infer, save_path: ./infer_result}\n"


def as_slots(rows):
    return "\n".join(
        f"logid:{at} time:{at} userid:{59_000_000 + (user := int(row.user[1:]))} gender:{user % 2} "
        f"age:{user % 3} occupation:{user % 5} "
        f"movieid:{row.item} title:7 title:{row.item % 9} genres:{row.item % 40 // 5} label:{row.y}"
        for at, row in enumerate(rows.itertuples())
    )


@pytest.fixture
def imported(project, monkeypatch, capsys):
    monkeypatch.chdir(project.folder)

    def run(config, *arguments):
        capsys.readouterr()
        assert (
            main(
                [
                    "import",
                    "paddlerec",
                    str(saved(project.folder, config, "config.yaml")),
                    f"name={project.name}",
                    *arguments,
                ]
            )
            == 0
        )
        project.recipe.write_text(text := capsys.readouterr().out)
        return text

    return run


def test_a_paddlerec_config_trains_saves_at_its_intervals_and_predicts(project, imported, caplog):
    saved(project.folder, as_slots(planted_events()), "demo/movies/train/part-0")
    saved(project.folder, as_slots(rows := planted_events(50, seed=1)), "demo/movies/test/deeper/part-0")
    text = imported(CONFIG, "--model", "recall")
    for key in (
        "dataset_train.type",
        "optimizer.strategy",
        "sparse_feature_number",
        "phase1.model",
        "runner_train.colour",
        "runner_infer",
    ):
        assert re.search(rf"^#.*{key}: \w", text, re.MULTILINE)
    saved(project.folder, "Paddle's own", "increment/1/emb")
    result = project.train()
    assert (result.outcome, project.params(result)["train.batch_size"]) == ("promoted", "64")
    assert (project.folder / "increment/before-trainshed/1/emb").read_text() == "Paddle's own"
    assert project.curve(result.run_id, "train_loss")[0][0] == 50
    assert [sorted(path.name for path in (project.folder / name).glob("?")) for name in ("increment", "inference")] == [
        ["1", "2"],
        ["0", "1", "2"],
    ]

    imported(CONFIG + INFER, "--model", "recall")
    assert main(["predict", str(project.recipe)]) == 0
    found = [
        json.loads(line)["prediction"] for line in (project.folder / "infer_result.jsonl").read_text().splitlines()
    ]
    assert np.sqrt(np.mean((found - rows.y) ** 2)) < 0.7

    imported(
        CONFIG.replace("colour: red", "init_model_path: increment/2").replace("epochs: 3", "epochs: 1"),
        "--model",
        "recall",
    )
    again = project.train()
    assert project.curve(again.run_id, "valid_rmse")[0] == (
        0,
        pytest.approx(project.curve(result.run_id, "valid_rmse")[-1][1]),
    )
    with pytest.raises(trainshed.InputError, match=r"trained with another model\.only"):
        project.train("model.only=rank")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("mode: runner_train", "mode: other", "line 12: mode names 'other'"),
        ("class: Adam", "class: Lamb", "line 8: hyper_parameters.optimizer.class should be one of"),
        ("epochs: 3", "epochs: many", "line 14: runner.0.epochs should be a whole number"),
        ("logid time userid", "userid", "too few slots"),
        ('dense_slots: ""', "dense_slots: x:3", "take no dense slots"),
    ],
)
def test_a_config_that_cannot_be_imported_says_where(tmp_path, capsys, old, new, message):
    assert main(["import", "paddlerec", str(saved(tmp_path, CONFIG.replace(old, new), "c.yaml"))]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_paddlerecs_own_config_runs_unchanged_on_movielens(project, imported, outside_data):
    from benchmarks.support.movielens import write_slots

    config = (outside_data.parent / "formats/paddlerec-movie.yaml").read_text()
    write_slots(outside_data / "movielens", project.folder / "models/demo/movie_recommand/data", training_rows=30_000)
    imported(config)
    assert project.train().metrics["test_rmse"] < 1.1
    assert [len(list(project.folder.glob(f"{name}/*/"))) for name in ("increment", "inference")] == [10, 10]
    body, offline, online = config.replace("#mode: runner_infer", "mode: runner_infer").split("##offline infer")
    for variant, rows in ((offline, 20_000), (online, 2 * 1_682)):
        imported(body + re.sub("(?m)^#", "", variant))
        assert main(["predict", str(project.recipe)]) == 0
        assert pd.read_json("infer_result.jsonl", lines=True).prediction.between(0, 5).sum() == rows
