import json
import time
from bisect import bisect_right

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import assert_same_arrays, learner_for, planted, predictor_of, prepared, saved, trained
from trainshed.evaluation.metrics import evaluate
from trainshed.models.linear import learner as learner_module
from trainshed.models.linear.explanation import LinearExplainer
from trainshed.models.linear.strategy import Strategy
from trainshed.recipe.loading import load_recipe
from trainshed.runtime import parallel
from trainshed.runtime.columns.frames import from_frame
from trainshed.runtime.errors import InputError
from trainshed.training.checkpoints import Checkpoints
from trainshed.training.loop import fit

VARIANTS = [
    {"optimizer": "sgd", "l2": 1e-4},
    {"optimizer": "ftrl", "l1": 0.5},
    {"l1": 1e-4},
    {"loss": "hinge"},
    {"loss": "perceptron"},
    {"loss": "squared"},
    {"optimizer": "passive_aggressive", "aggressiveness": 0.005},
    {"optimizer": "mira", "shards": 16},
    {"shards": 3, "truncation": {"period": 100, "threshold": 0.05, "alpha": 0.05}},
]


def with_words(frame, seed=0):
    """Named values: a price in large units that bears on the label, and words that do not."""
    random = np.random.default_rng(seed)
    words = random.zipf(1.3, (len(frame), 3)) % 500
    cells = [f"price:{1000 * size:g} w{a} w{b} w{c}:0.5" for size, (a, b, c) in zip(frame["size"], words, strict=True)]
    return frame.drop(columns="size").assign(words=cells)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return prepared(tmp_path_factory.mktemp("data"), with_words(planted(8000)), sparse="words", time="at")


def metrics(learner):
    labels = learner.data.rows("test").labels
    return evaluate(learner.target, learner.scores("test"), labels, np.ones(len(labels)))


def one_pass(learner, epoch=0):
    for position in range(learner.steps_per_epoch):
        learner.step(learner.batch(0, epoch, position), 0)
    return learner


@pytest.mark.parametrize("model", VARIANTS, ids=str)
@pytest.mark.parametrize(("task", "most"), [("binary", 0.55), ("multiclass", 0.93)])
def test_every_loss_and_optimizer_gives_calibrated_probabilities(tmp_path, model, task, most):
    data = prepared(tmp_path, with_words(planted(10_000, task=task)), sparse="words")
    learner, _ = trained("linear", data, tmp_path / "run", model)
    scores, labels = learner.scores("test"), data.rows("test").labels
    assert metrics(learner)["logloss"] < most
    chances, hits = (scores, labels) if task == "binary" else (scores.max(axis=1), scores.argmax(axis=1) == labels)
    for third in np.array_split(np.argsort(chances), 3):
        assert chances[third].mean() == pytest.approx(hits[third].mean(), abs=0.08)


@pytest.mark.parametrize("model", [{}, {"optimizer": "sgd"}, {"optimizer": "ftrl"}, VARIANTS[6]], ids=str)
def test_a_regression_learns_from_values_in_large_units(tmp_path, model):
    data = prepared(tmp_path, with_words(planted(6000, task="regression")), sparse="words")
    assert metrics(trained("linear", data, tmp_path / "run", model)[0])["rmse"] < 25


@pytest.mark.parametrize("model", VARIANTS, ids=str)
def test_it_resumes_exactly_and_a_warm_start_scores_as_its_parent(data, tmp_path, model):
    model, options = {**model, "keep": {"0": 0.5}}, {"epochs": 2, "batch_size": 3, "checkpoint": {"every": "7 updates"}}
    parent, _ = trained("linear", data, tmp_path / "unbroken", model, **options)

    def die(metrics, update):
        if update > 1.4 * parent.steps_per_epoch:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(*learner_for("linear", data, model, **options), Checkpoints(tmp_path / "broken", 2), die)
    assert_same_arrays(trained("linear", data, tmp_path / "broken", model, **options)[0].state(), parent.state())

    later = with_words(planted(day=1, shops=range(10, 40)), seed=1).replace("w1", "new", regex=True)
    rate = {} if model.get("optimizer") in ("mira", "passive_aggressive") else {"learning_rate": 0.2}
    child, _ = learner_for("linear", prepared(tmp_path, later, data.folder, sparse="words", time="at"), model, **rate)
    child.restore(parent.state())
    before, now = (
        predictor_of("linear", learner, tmp_path / name).scores(from_frame(later))
        for name, learner in (("a", parent), ("b", child))
    )
    np.testing.assert_allclose(now, before, atol=1e-5)


@settings(max_examples=15)
@given(st.integers(1, 300), st.integers(1, 9000), st.integers(0, 3))
def test_every_row_trains_once_a_pass_whatever_the_shards_and_batches(data, shards, batch, epoch):
    learner, _ = learner_for("linear", data, {"shards": shards}, batch_size=batch)
    rounds = [learner.batch(0, epoch, position) for position in range(learner.steps_per_epoch)]
    assert sorted(row for found in rounds for shard in found.shards for row in shard) == list(range(6400))


@settings(max_examples=15)
@given(st.integers(1, 40), st.integers(1, 700))
def test_the_update_of_every_row_reaches_the_model(data, shards, batch):
    """Far from its margin, the hinge gives the bias a gradient of 1 a row, whose square AdaGrad sums."""
    learner, _ = learner_for("linear", data, {"shards": shards, "loss": "hinge"}, batch_size=batch, learning_rate=1e-9)
    sizes = [[len(shard) for shard in learner.batch(0, 0, at).shards] for at in range(learner.steps_per_epoch)]
    steps = sum(np.average(np.ceil(np.divide(rows, batch)), weights=rows) for rows in sizes)
    assert one_pass(learner).state()["table"][0, 0, 1] == pytest.approx(1 + steps, rel=1e-4)


@given(st.lists(st.tuples(st.floats(-9, 9), st.integers(1, 1000)), min_size=1, max_size=9))
def test_the_merge_weighs_shards_by_their_rows(shards):
    weights, rows = zip(*shards, strict=True)
    merged = Strategy().merge((np.full((1, 1, 2), weight, np.float32) for weight in weights), rows)
    assert merged[0, 0, 0] == pytest.approx(np.average(weights, weights=rows), abs=1e-5)


@settings(max_examples=5)
@given(st.integers(2, 6), st.randoms(use_true_random=True))
def test_neither_the_threads_nor_the_order_in_which_shards_finish_changes_a_weight(data, shards, random):
    train_rows, states = learner_module.train_rows, []

    def late(*arguments):
        time.sleep(random.random() / 200)
        return train_rows(*arguments)

    for threads in (1, 2, 6):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(parallel, "cores", lambda threads=threads: threads)
            patch.setattr(learner_module, "train_rows", late if threads > 1 else train_rows)
            states.append(one_pass(learner_for("linear", data, {"shards": shards})[0]).state())
    assert_same_arrays(states[0], states[1])
    assert_same_arrays(states[0], states[2])


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    frame = planted(200_000, shops=range(2000))
    return prepared(tmp_path_factory.mktemp("large"), frame.assign(y=frame.y * (frame.visits > 2)))


@settings(max_examples=5)
@given(st.integers(0, 2**31))
def test_keeping_a_tenth_of_the_negatives_keeps_the_mean_prediction(large, tmp_path_factory, seed):
    learner, _ = trained("linear", large, tmp_path_factory.mktemp("run"), {"keep": {"no": 0.1}}, seed=seed, epochs=None)
    drawn = [np.concatenate(learner.batch(seed, epoch, 0).shards) for epoch in (0, 1)]
    rate = large.rows("train").labels.mean()
    assert len(drawn[0]) / len(learner.batch(seed, 0, 0)) == pytest.approx(rate + (1 - rate) / 10, rel=0.1)
    assert learner.scores("train").mean() == pytest.approx(rate, rel=0.02)


def test_eight_shards_are_as_good_as_one(large, tmp_path):
    one, eight = (trained("linear", large, tmp_path / str(n), {"shards": n}, epochs=None)[0] for n in (1, 8))
    assert metrics(eight)["logloss"] < 1.005 * metrics(one)["logloss"]


def test_a_cross_learns_what_its_members_cannot(tmp_path):
    frame = planted(6000)
    frame["y"] = 1 * ((frame["size"] > 0) ^ frame.shop.str.len().eq(2))
    plain, crossed = (
        metrics(trained("linear", prepared(tmp_path, frame, crosses=crosses), tmp_path / str(len(crosses)))[0])["auc"]
        for crosses in ([], [["Size", "shop"]])
    )
    assert plain < 0.6 < 0.98 < crossed


def score_from_json(model, row):
    """As docs/linear-models.md describes it."""
    margin, ids = np.array(model["bias"], float), {"shop": [(row["shop"], 1)]}
    for name, column in model["numeric"].items():
        assert not column["log"]
        if row[name] is None:
            margin += column["missing"]
        else:
            margin += np.multiply(column["weight"], (row[name] - column["mean"]) / column["scale"])
            margin += column["bins"][bisect_right(column["edges"], row[name])]
    ids["words"] = list(row["words"].items())
    ids["shop & words"] = [(f"{row['shop']} & {name}", value) for name, value in ids["words"]]
    for name, field in model["fields"].items():
        margin += sum(np.multiply(field["ids"].get(found, field["unknown"]), value) for found, value in ids[name])
        margin += np.multiply(field["missing"], not ids[name])
    return margin


@pytest.mark.parametrize(("task", "model"), [("binary", {"optimizer": "ftrl", "l1": 10}), ("multiclass", VARIANTS[3])])
def test_the_json_model_is_pruned_and_enough_to_score_with(tmp_path, task, model):
    frame = with_words(planted(task=task))[["y", "shop", "visits", "words"]].replace({"shop": {"s1": 'é "1"\\'}})
    data = prepared(tmp_path, frame, sparse="words", crosses=[["shop", "words"]])
    predictor = predictor_of("linear", trained("linear", data, tmp_path / "run", model)[0], tmp_path / "model")
    readable = json.loads((tmp_path / "model/linear.json").read_bytes())
    rows = [
        {"shop": shop, "visits": visits, "words": words}
        for shop in ('é "1"\\', "s2", "new")
        for visits in (None, 0, 3)
        for words in ({}, {"price": -700, "w1": 1, "w77": 2, "new": 1})
    ]
    expected = predictor.encoder.features.target.scores(np.vstack([score_from_json(readable, row) for row in rows]))
    np.testing.assert_allclose(predictor.scores(predictor.table_of(pd.DataFrame(rows))), expected, atol=1e-5)
    assert predictor.predict_records(rows[1:2])[0] == pytest.approx(predictor.predict_records(rows * 4)[1])
    if "l1" in model:
        assert sum(len(field["ids"]) for field in readable["fields"].values()) < len(data.encoder.vocabulary) / 4


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_contributions_come_by_size_and_add_up_to_the_margin(tmp_path, task):
    frame = with_words(planted(task=task))
    predictor_of(
        "linear", trained("linear", prepared(tmp_path, frame, sparse="words"), tmp_path / "r")[0], tmp_path / "m"
    )
    explainer, rows = LinearExplainer(tmp_path / "m"), frame[:50].assign(words=["price:9000", *frame.words[1:50]])
    found, logits = explainer.explain(rows, 15), explainer.logits(explainer.encoded(from_frame(rows)))
    sizes, scale = found.filter(like="contribution"), explainer.encoder.features.target.scale
    bias = explainer.weights["weights"][0][logits.argmax(axis=1)]
    np.testing.assert_allclose(sizes.sum(axis=1) / scale + bias, logits.max(axis=1), atol=1e-4)
    assert not (sizes.abs().diff(axis=1) > 0).any(axis=None) and found.reason_15.isna().all()
    assert found.reason_1[0] == "words=price" and f"shop={rows.shop[0]}" in found.loc[0].tolist()
    assert any(name.startswith("shop=s") for name in explainer.strongest(5))


STRATEGY = """
import numpy as np
import trainshed

class Mine(trainshed.Strategy):
    def initial_model(self, model): model["shop=s3"] = 7
    def iterations(self): return 2
    def keep_probability(self, label): return 0.5 if label == "0" else 1
    def mini_batch_size(self): return 4
    def merge(self, models, rows): return np.median(list(models), axis=0)
    def end_iteration(self, model, iteration): model["shop=s4"] = 10 * iteration
    def post_process(self, model): model["shop=s5"] = model["shop=s4"] + 1
"""


def recipe_with(folder, code, *overrides):
    saved(folder, code, "mine.py")
    text = "name: a\ndata: {train: a.csv, label: y}\nmodel: {family: linear, shards: 3, strategy: 'mine.py:Mine'}"
    return load_recipe(saved(folder, text, "r.yaml"), overrides)


@pytest.mark.parametrize("optimizer", ["adagrad", "ftrl"])
def test_a_strategy_overrides_every_choice(data, tmp_path, optimizer):
    recipe = recipe_with(tmp_path, STRATEGY, f"model.optimizer={optimizer}")
    learner = recipe.model.learner(data, recipe.train)

    def weight(name):
        return learner_module.Model(learner.weights()["weights"], learner.encoder)[name].item()

    first = learner.batch(0, 0, 0)
    assert (weight("shop=s3"), learner.default_epochs, learner.optimizer.rule.batch) == (pytest.approx(7), 2, 4)
    assert 0.6 < sum(map(len, first.shards)) / len(first) < 0.9
    plain, _ = learner_for("linear", data, {"shards": 3, "optimizer": optimizer, "keep": {0: 0.5}}, batch_size=4)
    assert learner.step(first, 0) != plain.step(first, 0) and weight("bias") != plain.weights()["weights"][0]
    one_pass(learner, epoch=1)
    assert (weight("shop=s4"), weight("shop=s5")) == pytest.approx((20, 21))
    assert abs(learner_module.Model(learner.optimizer.weights(), learner.encoder)["shop=s5"]) < 2


def test_editing_a_strategy_changes_the_recipe_and_an_override_cannot_name_one(tmp_path):
    assert recipe_with(tmp_path, STRATEGY).learning_key != recipe_with(tmp_path, STRATEGY + "\n").learning_key
    assert recipe_with(tmp_path, STRATEGY, "model.strategy=null").model.strategy is None
    for override in ("model.strategy=other.py:Mine", "model={family: linear, strategy: 'other.py:Mine'}"):
        with pytest.raises(InputError, match="in the recipe alone"):
            recipe_with(tmp_path, STRATEGY, override)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("\nclass Mine(:", r"mine.py, line 2: SyntaxError"),
        ("\n\nimport nothing_here", r"mine.py, line 3: ModuleNotFoundError"),
        ("class Mine: pass", "no class Mine that derives from Strategy"),
        (STRATEGY.replace("return 4", "return 0"), "mini_batch_size should be"),
        (STRATEGY.replace("0.5", "0"), "keep_probability should be"),
        (STRATEGY.replace("def merge", "def merger"), "merger is none of Strategy's methods .*'merge'"),
        (STRATEGY.replace("shop=s3", "shop:s3"), "no feature 'shop:s3'"),
    ],
)
def test_a_faulty_strategy_is_explained(data, tmp_path, code, message):
    recipe = recipe_with(tmp_path, code)
    with pytest.raises(InputError, match=message):
        recipe.model.learner(data, recipe.train)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model.beta=2", "beta does not apply to adagrad"),
        ("model.optimizer=mira model.l1=1", "l1 does not apply to mira"),
        ("model.optimizer=mira model.loss=logistic", "a loss of its own"),
        ("model.optimizer=mira train.learning_rate=1", "sizes each step itself"),
        ("model.l1=1 model.schedule=inverse", "schedule does not apply to adagrad with l1"),
        ("model.schedule_rows=5", "needs a schedule"),
        ("model={family:_dlrm} data.sparse=a", "dlrm takes no named values"),
    ],
)
def test_a_setting_that_would_have_no_effect_is_refused(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        recipe_with(tmp_path, STRATEGY, *(word.replace(":_", ": ") for word in overrides.split()))
