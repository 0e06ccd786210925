"""What every family owes the pipeline, checked without Prefect or MLflow."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import assert_same_arrays, example_for, learner_for, planted, predictor_of, prepared, trained
from trainshed.evaluation.metrics import evaluate
from trainshed.models.registry import FAMILIES, TABULAR
from trainshed.runtime.columns.frames import from_frame
from trainshed.training.checkpoints import Checkpoints
from trainshed.training.loop import fit

for_tables = pytest.mark.parametrize("family", TABULAR)
for_all = pytest.mark.parametrize("family", FAMILIES)


@pytest.fixture
def data(family, tmp_path):
    rows, settings = example_for(family)
    return prepared(tmp_path / "data", rows, **{"time": "at"} | settings)


@pytest.mark.parametrize(
    ("task", "metric", "share"),
    [("binary", "logloss", 0.7), ("multiclass", "logloss", 0.8), ("regression", "rmse", 0.3)],
)
@for_tables
def test_it_learns_a_planted_signal(family, tmp_path, task, metric, share):
    data = prepared(tmp_path, planted(6000, task=task))
    learner, _ = trained(family, data, tmp_path / "run")
    labels = data.rows("test").labels
    ours, constant = (
        evaluate(learner.target, scores, labels, np.ones(len(labels)))[metric]
        for scores in (learner.scores("test"), learner.target.constant_scores(len(labels)))
    )
    assert learner.target.task == task
    assert ours < share * constant


@pytest.mark.parametrize("column", ["size", "shop", "tags"])
@for_tables
def test_one_column_of_any_role_is_enough(family, tmp_path, column):
    _, position = trained(
        family, prepared(tmp_path, planted(6000)[["y", column]].assign(row=range(6000))), tmp_path / "run", epochs=2
    )
    assert position.best_metrics["auc"] > 0.55


@for_all
def test_the_same_seed_gives_the_same_weights(family, data, tmp_path):
    first, again, other = (
        trained(family, data, tmp_path / str(run), epochs=2, seed=seed)[0].weights()
        for run, seed in enumerate([1, 1, 2])
    )
    assert_same_arrays(first, again)
    assert any(not np.array_equal(first[name], other[name]) for name in first)


@for_all
def test_a_run_resumed_in_mid_epoch_ends_exactly_as_an_unbroken_one(family, data, tmp_path):
    model = {"dropout": 0.2, "warmup_updates": 150} if "dropout" in FAMILIES[family].model_fields else {}
    options = {"epochs": 3, "checkpoint": {"every": "7 updates"}}
    unbroken, position = trained(family, data, tmp_path / "unbroken", model, **options)

    steps, loss = unbroken.steps_per_epoch, "train_loss"
    if family == "auto":  # whose last stage is a single update
        steps, loss = learner_for(family, data)[0].members["network"].steps_per_epoch, "network/train_loss"

    def die_in_mid_epoch(metrics, update):
        if update > 1.4 * steps and loss in metrics:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(*learner_for(family, data, model, **options), Checkpoints(tmp_path / "broken", 2), die_in_mid_epoch)
    resumed, resumed_position = trained(family, data, tmp_path / "broken", model, **options)
    assert resumed_position == position
    assert_same_arrays(resumed.state(), unbroken.state())


@for_all
def test_validation_leaves_the_state_alone(family, data):
    learner, _ = learner_for(family, data)
    learner.step(learner.batch(0, 0, 0), 0)
    before = {name: array.copy() for name, array in learner.state().items()}
    learner.validate()
    assert_same_arrays(learner.state(), before)


@for_tables
def test_row_weights_count(family, tmp_path):
    frame = planted(8000).assign(y=np.arange(8000) % 2, weight=1 + 3 * (np.arange(8000) % 2))
    learner, _ = trained(family, prepared(tmp_path, frame, weight="weight"), tmp_path / "run", epochs=2)
    assert learner.scores("test").mean() == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@for_tables
def test_the_export_scores_raw_rows_as_the_trainer_did(family, tmp_path, task):
    frame = planted(task=task)
    learner, _ = trained(family, prepared(tmp_path, frame, time="at"), tmp_path / "run", epochs=1)
    predictor, expected = predictor_of(family, learner, tmp_path / "model"), learner.scores("test")
    rows = frame[-len(expected) :]
    np.testing.assert_allclose(predictor.scores(from_frame(rows[rows.columns[::-1]])), expected, rtol=1e-6, atol=1e-6)
    assert predictor.predict(rows).index.equals(rows.index)
    assert predictor.predict(rows[:0]).columns.equals(predictor.predict(rows).columns)
    odd = rows[:3].assign(
        shop=["new", None, 7], visits=[None, 1, 2], tags=np.nan, at=[None, pd.Timestamp(0), "2024-03-01"]
    )
    assert predictor.predict(odd).notna().all(axis=None)


@pytest.mark.parametrize("family", [name for name in TABULAR if FAMILIES[name].CONTINUES])
def test_a_warm_start_scores_as_its_parent_and_keeps_its_optimizer_state(family, data, tmp_path):
    parent, _ = trained(family, data, tmp_path / "run", epochs=2)
    later = planted(day=1, shops=range(10, 40)).assign(size=lambda rows: rows["size"] * 2)
    child, _ = learner_for(family, prepared(tmp_path, later, parent=data.folder, time="at"), seed=5)
    child.restore(parent.state())
    assert len(child.encoder.vocabulary) > len(parent.encoder.vocabulary)
    for name, array in parent.state().items():
        np.testing.assert_array_equal(child.state()[name][: len(array)] if array.ndim else child.state()[name], array)
    scores = [
        predictor_of(family, learner, tmp_path / name).scores(from_frame(later))
        for name, learner in (("a", parent), ("b", child))
    ]
    np.testing.assert_array_equal(*scores)


@for_tables
def test_it_learns_from_real_criteo_rows(family, outside_data, tmp_path):
    data = prepared(tmp_path, train=str(outside_data / "criteo/kaggle_head_10k.tsv.gz"), label="label", format="criteo")
    assert trained(family, data, tmp_path / "run", epochs=2)[1].best_metrics["auc"] > 0.68


CELLS = {
    "shop": st.sampled_from(["s1", " s2 ", "", "new", "TRUE", 7, 7.0, 7.5, None, float("nan")]),
    "size": st.sampled_from([0, -1.5, 1e30, float("inf"), True, None, "0.25", "n/a"]),
    "tags": st.sampled_from(["t1|t2", "", None]),
    "at": st.sampled_from(["2024-01-01 13:00:00", "5 Mar 2024", None]),
}


@for_tables
def test_a_few_rows_score_as_they_would_among_many(family, data, tmp_path):
    predictor = predictor_of(family, trained(family, data, tmp_path / "run", epochs=1)[0], tmp_path / "model")

    @given(st.lists(st.fixed_dictionaries({**CELLS, "visits": st.integers(0, 9)}), min_size=1, max_size=3))
    def check(rows):
        among_many = predictor.predict_records(rows * 70)[: len(rows)]
        for found in (
            predictor.predict_records(rows),
            predictor.predict(pd.DataFrame(rows, dtype=object)).to_dict("records"),
        ):
            assert [row["probability"] for row in found] == pytest.approx(
                [row["probability"] for row in among_many], abs=1e-5
            )

    check()
