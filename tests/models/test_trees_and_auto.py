import lightgbm
import numpy as np
import pandas as pd
import pytest

from tests.support import assert_same_arrays, learner_for, planted, predictor_of, prepared, trained
from trainshed.evaluation.settings import LatencyBound
from trainshed.models.auto import effort
from trainshed.models.auto.leaderboard import Leaderboard
from trainshed.models.auto.learner import AutoLearner
from trainshed.models.auto.settings import AutoSettings
from trainshed.models.dlrm.learner import DlrmLearner
from trainshed.models.trees.folds import Folds
from trainshed.runtime.columns.frames import from_frame
from trainshed.training.checkpoints import Checkpoints
from trainshed.training.loop import fit
from trainshed.training.settings import TrainSettings


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return prepared(tmp_path_factory.mktemp("data"), planted(2_000, shops=range(60)))


def test_trees_tell_apart_what_scaling_cuts_off_and_are_lightgbms_text(tmp_path):
    random = np.random.default_rng(0)
    amount = np.where(random.random(3_000) < 0.1, random.choice([99_998, 99_999], 3_000), random.normal(size=3_000))
    data = prepared(tmp_path, pd.DataFrame({"y": 1 * (amount == 99_999), "amount": amount, "row": range(3_000)}))
    predictor = predictor_of("trees", trained("trees", data, tmp_path / "run")[0], tmp_path / "model")
    asked = [{"amount": 99_998}, {"amount": 99_999}]
    assert data.encoder.features.clipped == ["amount"]
    assert [row["prediction"] for row in predictor.predict_records(asked)] == [0, 1]
    assert predictor.predict(pd.DataFrame(asked * 50)).prediction[:2].tolist() == [0, 1]
    assert lightgbm.Booster(model_file=tmp_path / "model/trees.txt").num_trees() == 150


def test_trees_know_how_old_a_date_is(tmp_path):
    random = np.random.default_rng(0)
    days = random.integers(3_000, size=3_000)
    joined = pd.Timestamp("2015-01-01") + pd.to_timedelta(days, "D")
    data = prepared(tmp_path, pd.DataFrame({"y": days / 100 + random.normal(size=3_000), "joined": joined}))
    predictor = predictor_of("trees", trained("trees", data, tmp_path / "run")[0], tmp_path / "model")
    found = predictor.predict_records([{"joined": "2016-01-01"}, {"joined": "1 Jan 2022"}])
    assert [row["prediction"] for row in found] == pytest.approx([3.65, 25.6], abs=1.5)


@pytest.mark.parametrize(("spread", "least", "most"), [(1.5, 0.7, 1), (0, 0.45, 0.55)])
def test_trees_learn_from_thousands_of_ids_and_no_row_sees_its_own_label(tmp_path, spread, least, most):
    random = np.random.default_rng(0)
    ids = random.integers(2_000, size=20_000)
    labels = random.normal(0, spread, 2_000)[ids] + random.logistic(size=len(ids)) > 0
    rows = pd.DataFrame({"y": 1 * labels, "shop": [f"s{at}" for at in ids], "noise": random.normal(size=len(ids))})
    learner, position = trained("trees", prepared(tmp_path, rows), tmp_path / "run", epochs=3)
    assert least < position.best_metrics["auc"] < most
    assert learner.step(learner.batch(0, 0, 0), 0) > position.best_metrics["logloss"] - 0.08


def test_held_out_figures_find_nothing_in_random_labels(tmp_path):
    random = np.random.default_rng(0)
    tags = ["|".join(f"t{at}" for at in random.integers(800, size=20)) for _ in range(2_000)]
    rows = pd.DataFrame({"y": random.integers(2, size=2_000), "tags": tags, "shop": random.integers(300, size=2_000)})
    data = prepared(tmp_path, rows, categorical="shop")
    assert trained("auto", data, tmp_path / "run", {"members": "trees", "folds": 5})[1].best_metrics["auc"] < 0.54


def test_a_fold_without_any_count_trains(tmp_path):
    data = prepared(tmp_path, planted(80).assign(y=[3] + [0] * 79), task="regression")
    learner, _ = trained("auto", data, tmp_path / "run", {"members": "trees", "objective": "poisson"}, epochs=2)
    assert 0 < learner.scores("test").max() < 3


def test_folds_keep_an_ids_rows_together_and_times_in_stretches(tmp_path):
    rows = planted(2_000, shops=range(200)).assign(size=lambda rows: rows.shop.str[1:].astype(int) / 7)
    folds = Folds(prepared(tmp_path / "grouped", rows, id="shop"), 5)
    for learnt, held in zip(folds.trained, folds.held, strict=True):
        assert not set(folds.rows.numbers[learnt, 0]) & set(folds.rows.numbers[held, 0])
    assert sorted(np.concatenate(folds.held)) == list(range(len(folds.rows)))
    folds = Folds(prepared(tmp_path / "timed", rows, time="at"), 5)
    assert len(folds.held_rows) == 1_800 and all((np.diff(held) > 1).sum() == 4 for held in folds.held)
    cuts = {"valid_from": "2024-01-01 18:00:00", "test_from": "2024-01-01 21:00:00"}
    folds = Folds(data := prepared(tmp_path / "fixed", rows, time="at", split=cuts), 5)
    assert (len(folds.rows), len(folds.held_rows)) == (len(data.rows("train")), len(data.rows("valid")))


def test_the_blend_beats_each_member_and_a_kill_between_two_changes_nothing(data, tmp_path):
    unbroken, position = trained("auto", data, tmp_path / "unbroken")
    predictor_of("auto", unbroken, tmp_path / "model")
    board = Leaderboard.read(tmp_path / "model")
    assert set(board.members) == {"linear", "trees", "extra_trees", "network"}
    assert board.figure == position.best_metrics["logloss"] < min(found.figure for found in board.members.values())

    def die_in_the_third(metrics, update):
        if "extra_trees/train_loss" in metrics:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(*learner_for("auto", data), Checkpoints(tmp_path / "broken"), die_in_the_third)
    (resumed, settings), reported = learner_for("auto", data), set()
    fit(resumed, settings, Checkpoints(tmp_path / "broken"), lambda metrics, update: reported.update(metrics))
    assert {name.partition("/")[0] for name in reported if "/" in name} == {"extra_trees", "network"}
    assert_same_arrays(resumed.state(), unbroken.state())


def test_a_latency_bound_leaves_out_what_is_too_slow(data, tmp_path, monkeypatch):
    costs = {"weight.linear": 100, "weight.network": 300, "weight.trees": 1_000, "weight.extra_trees": 1_000}
    timed = AutoLearner._milliseconds

    def milliseconds(learner, arrays, bound):
        assert timed(learner, arrays, bound) > 0
        return sum(cost for name, cost in costs.items() if name in arrays)

    monkeypatch.setattr(AutoLearner, "_milliseconds", milliseconds)
    learner = (
        AutoSettings(folds=2).serving(None, LatencyBound(max_ms=300, rows=20)).learner(data, TrainSettings(epochs=2))
    )
    fit(learner, TrainSettings(epochs=2), Checkpoints(tmp_path / "run"), lambda metrics, update: None)
    predictor_of("auto", learner, tmp_path / "model")
    members = Leaderboard.read(tmp_path / "model").members
    assert [name for name, found in members.items() if found.weight] == ["linear"]
    assert any(found.is_too_slow for found in members.values()) and not list(tmp_path.glob("model/*.txt"))


def test_many_rows_with_many_ids_go_to_dlrm_unless_the_recipe_asks_for_a_blend(data, tmp_path, monkeypatch):
    monkeypatch.setattr(effort, "_MANY_ROWS", 1_000)
    assert isinstance(AutoSettings().learner(data, TrainSettings()), AutoLearner)
    monkeypatch.setattr(effort, "_MANY_IDS", 50)
    learner = AutoSettings().learner(data, TrainSettings())
    assert isinstance(learner, DlrmLearner)
    learner.export(tmp_path)
    assert AutoSettings().as_exported(tmp_path).family == "dlrm"
    assert isinstance(AutoSettings(folds=2).learner(data, TrainSettings()), AutoLearner)


def test_the_single_family_suits_the_columns(tmp_path):
    rows = planted(200)
    wide = pd.concat([rows, pd.DataFrame({f"c{at}": np.roll(rows["shop"], at) for at in range(101)})], axis=1)
    assert AutoSettings().as_exported(prepared(tmp_path, wide).folder).family == "dcn"
    named = prepared(tmp_path, rows, sparse="shop")
    assert type(AutoSettings().learner(named, TrainSettings())).__name__ == "LinearLearner"


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_a_tiny_table_trains(tmp_path, task):
    rows = planted(40, task=task)
    learner, _ = trained("auto", prepared(tmp_path, rows), tmp_path / "run", {"folds": None}, epochs=2)
    assert np.isfinite(predictor_of("auto", learner, tmp_path / "model").scores(from_frame(rows))).all()
