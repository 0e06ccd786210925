"""Each optimizer against its formula, worked by hand on rows of two named values."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from tests.support import learner_for, prepared
from trainshed.models.linear.kernel import Examples, train_rows
from trainshed.models.linear.optimizer import Optimizer, make_rule
from trainshed.models.linear.settings import LinearSettings
from trainshed.runtime.encoding.objectives import OBJECTIVES

ROW = {"a": 2.0}  # beside the bias, whose value is 1


def after(rows, rate=0.5, batch=1, task="binary", outputs=1, weights=None, **model):
    """The weights of the bias, a and b after one pass over (label, values) pairs."""
    settings = LinearSettings(**model)
    optimizer = Optimizer(settings, make_rule(settings, OBJECTIVES[task], rate, batch), 3, outputs)
    count, sizes = len(rows), [len(values) for _, values in rows]
    examples = Examples(
        *(np.zeros((count, 0), kind) for kind in (np.float32, np.uint8, np.int32)),
        np.cumsum(sizes),
        np.array(["ab".index(name) for _, values in rows for name in values], np.int32),
        np.array([value for _, values in rows for value in values.values()], np.float32),
        np.array([label for label, _ in rows], np.float64),
        np.array(weights or [1] * count, np.float32),
        *(np.ones(2, np.float32), np.ones(1), 0.0, 1.0, np.ones(1), max(sizes), 0),
    )
    train_rows(optimizer.table, examples, np.arange(count), optimizer.rule, 0.0)
    optimizer.advance(-(-count // batch))
    return optimizer.weights().squeeze()


SGD = {"optimizer": "sgd", "schedule": "constant"}
SQUARED = {**SGD, "task": "regression"}


@pytest.mark.parametrize(
    ("rows", "settings", "expected"),
    [
        # The logistic gradient at zero is -x/2: -0.5 for the bias and -1 for a.
        ([(1, ROW)], SGD, [0.25, 0.5, 0]),
        ([(1, ROW)], {**SGD, "weights": [3]}, [0.75, 1.5, 0]),
        # a: soft(0.5 * 0.9, 0.05) = 0.4, and once more while b trains: 0.31. The bias is spared.
        ([(1, ROW), (0, {"b": 1})], {**SGD, "l1": 0.1, "l2": 0.2}, [-0.031088, 0.31, -0.202979]),
        ([(1, ROW)], {}, [0.25 / 1.25**0.5, 0.5 / 2**0.5, 0]),
        ([(1, ROW)], {"l1": 0.4}, [0.25 / 1.25**0.5, 0.5 * 0.6 / 2**0.5, 0]),
        # The second row's slope is -0.282780; a's gradient is twice that, plus 0.1 * 0.353553.
        ([(1, ROW)] * 2, {"l2": 0.1}, [0.346209, 0.529079, 0]),
        # z = -1 and n = 1 for a, so its weight is 0.8 / ((1 + 1) / 0.5 + 1).
        ([(1, ROW)], {"optimizer": "ftrl", "l1": 0.2, "l2": 1}, [0.5 / 3, 0.16, 0]),
        # From 1/6 and 1/4 the slope is -0.339244; z becomes -0.873985 and -1.782712.
        ([(1, ROW)] * 2, {"optimizer": "ftrl"}, [0.272402, 0.403613, 0]),
        ([(1, ROW)], {"optimizer": "passive_aggressive"}, [1 / 5.25, 2 / 5.25, 0]),
        ([(-3, ROW)], {"optimizer": "passive_aggressive", "task": "regression"}, [-3 / 5.25, -6 / 5.25, 0]),
        ([(0, ROW)] * 2, {"optimizer": "mira"}, [-0.2, -0.4, 0]),
        # After one step the margin is 0.5: enough for the perceptron, and not for the hinge.
        ([(1, ROW)] * 2, {**SGD, "loss": "perceptron", "rate": 0.1}, [0.1, 0.2, 0]),
        ([(1, ROW)] * 2, {**SGD, "loss": "hinge", "rate": 0.1}, [0.2, 0.4, 0]),
        ([(0, ROW)], {**SGD, "loss": "squared", "rate": 0.1}, [-0.1, -0.2, 0]),
        ([(3, ROW)], {**SQUARED, "rate": 0.1}, [0.3, 0.6, 0]),
        # Two rows from one model, averaged; the third is left over, and has the error 0.25 + 0.1 - 1.
        ([(3, ROW), (2, {"b": 1}), (1, {"b": 1})], {**SQUARED, "rate": 0.1, "batch": 2}, [0.315, 0.3, 0.165]),
        # The second row's error is -0.5, at the rate of the time 2.
        ([(1, ROW), (1, {"b": 1})], {**SQUARED, "schedule": "inverse", "schedule_rows": 1}, [0.625, 1, 0.125]),
        ([(1, ROW), (1, {"b": 1})], {**SQUARED, "schedule": None, "schedule_rows": 1}, [0.676777, 1, 0.176777]),
        (
            [(1, ROW), (1, {"b": 1})],
            {**SQUARED, "schedule": "exponential", "schedule_rows": 1, "schedule_base": 0.5},
            [0.34375, 0.5, 0.09375],
        ),
        (
            [(1, ROW), (1, {"b": 1})],
            {**SQUARED, "truncation": {"period": 2, "threshold": 0.3, "alpha": 0.2}},
            [0.75, 1, 0.15],
        ),
        ([(2, ROW)], {**SGD, "task": "multiclass", "outputs": 3}, np.outer([0.5, 1, 0], [-1 / 3, -1 / 3, 2 / 3])),
        (
            [(2, ROW)],
            {"loss": "hinge", "task": "multiclass", "outputs": 3},
            np.outer([0.5 / 2**0.5, 1 / 5**0.5, 0], [-1, -1, 1]),
        ),
    ],
)
def test_an_optimizer_follows_its_formula(rows, settings, expected):
    np.testing.assert_allclose(after(rows, **settings), expected, atol=2e-6)


@given(st.lists(st.tuples(st.integers(0, 1), st.sampled_from(["a", "b"])), min_size=1, max_size=30))
def test_lazy_penalties_equal_shrinking_every_weight_at_every_step(rows):
    weights = np.zeros(3)
    for step, (label, name) in enumerate(rows):
        rate, values = 0.5 / max(1, (step + 1) / 4), np.array([1, name == "a", name == "b"])
        weights -= rate * (1 / (1 + np.exp(-weights @ values)) - label) * values
        weights[1:] = np.sign(weights[1:]) * (np.abs(weights[1:]) * (1 - rate * 0.1) - rate * 0.05).clip(0)
    settings = {"optimizer": "sgd", "l1": 0.05, "l2": 0.1, "schedule": "inverse", "schedule_rows": 4}
    np.testing.assert_allclose(after([(label, {name: 1}) for label, name in rows], **settings), weights, atol=1e-5)


@pytest.mark.parametrize(("l1", "l2"), [(0, 0.01), (0.01, 0.01)])
def test_a_converged_logistic_model_is_that_of_scikit_learn(tmp_path, l1, l2):
    random = np.random.default_rng(0)
    values = random.normal(size=(2500, 6)).round(3)
    labels = 1 * (values @ [1.5, -1, 0.5, 0, 0, 0.2] + 0.3 + random.logistic(size=2500) > 0)
    lines = [
        f"{y} | {' '.join(f'x{at}:{x}' for at, x in enumerate(row))}" for y, row in zip(labels, values, strict=True)
    ]
    for split in ("train", "valid", "test"):
        (tmp_path / f"{split}.vw").write_text("\n".join(lines[:2000] if split == "train" else lines[2000:]))
    data = prepared(
        tmp_path, label="label", **{split: str(tmp_path / f"{split}.vw") for split in ("train", "valid", "test")}
    )
    model = {"optimizer": "sgd", "l1": l1, "l2": l2, "schedule": "inverse", "schedule_rows": 1000, "prune": 0}
    learner, _ = learner_for("linear", data, model, learning_rate=0.02)
    for update in range(100 * learner.steps_per_epoch):
        learner.step(learner.batch(0, *divmod(update, learner.steps_per_epoch)), 0)
    theirs = LogisticRegression(alpha=2000 * (l1 + l2), l1_ratio=l1 / (l1 + l2), solver="saga", tol=1e-8)
    np.testing.assert_allclose(
        learner.scores("test"), theirs.fit(values[:2000], labels[:2000]).predict_proba(values[2000:])[:, 1], atol=5e-3
    )
