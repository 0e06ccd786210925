import numpy as np
import pytest
from sklearn import metrics as sklearn

from trainshed.evaluation.metrics import describe, evaluate
from trainshed.runtime.encoding.target import Target

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.random(500) + 0.1


def target(task, **fields):
    return Target(column="y", task=task, **fields)


def test_binary_metrics_match_scikit_learn_with_ties_and_weights():
    scores = RANDOM.uniform(0.05, 0.95, 500).round(1).clip(0.01, 0.99)
    labels = (RANDOM.random(500) < scores).astype(float)
    assert evaluate(target("binary", threshold=0.3), scores, labels, WEIGHTS) == pytest.approx(
        {
            "logloss": sklearn.log_loss(labels, scores, sample_weight=WEIGHTS),
            "auc": sklearn.roc_auc_score(labels, scores, sample_weight=WEIGHTS),
            "pr_auc": sklearn.average_precision_score(labels, scores, sample_weight=WEIGHTS),
        }
        | {
            name: getattr(sklearn, f"{name}_score")(labels, scores >= 0.3, sample_weight=WEIGHTS)
            for name in ("accuracy", "precision", "recall", "f1")
        }
    )


def test_multiclass_metrics_match_scikit_learn():
    scores, labels = RANDOM.dirichlet(np.ones(4), 500), RANDOM.integers(4, size=500).astype(float)
    assert evaluate(target("multiclass"), scores, labels, WEIGHTS) == pytest.approx(
        {
            "logloss": sklearn.log_loss(labels, scores, sample_weight=WEIGHTS),
            "accuracy": sklearn.accuracy_score(labels, scores.argmax(axis=1), sample_weight=WEIGHTS),
        }
    )


def test_regression_metrics_match_scikit_learn():
    scores, labels = RANDOM.normal(size=(2, 500))
    assert evaluate(target("regression"), scores, labels, WEIGHTS) == pytest.approx(
        {
            "rmse": sklearn.root_mean_squared_error(labels, scores, sample_weight=WEIGHTS),
            "mae": sklearn.mean_absolute_error(labels, scores, sample_weight=WEIGHTS),
        }
    )


@pytest.mark.parametrize(("loss", "power"), [("poisson", 1.0), ("tweedie", 1.3)])
def test_deviances_and_the_pinball_loss_match_scikit_learn(loss, power):
    scores, labels = np.sort(RANDOM.uniform(0.1, 4, (500, 3)))[:, [1, 0, 2]], RANDOM.poisson(1, 500).astype(float)
    found = evaluate(target("regression", loss=loss, power=power, quantiles=(0.1, 0.8)), scores, labels, WEIGHTS)
    deviance = sklearn.mean_tweedie_deviance(labels, scores[:, 0], power=power, sample_weight=WEIGHTS)
    pinballs = [
        sklearn.mean_pinball_loss(labels, scores[:, at], alpha=level, sample_weight=WEIGHTS)
        for at, level in ((1, 0.1), (2, 0.8))
    ]
    covered = np.average((scores[:, 1] <= labels) & (labels <= scores[:, 2]), weights=WEIGHTS)
    assert [found[f"{loss}_deviance"], found["pinball"], found["coverage"]] == pytest.approx(
        [deviance, np.mean(pinballs), covered]
    )


def test_auc_of_one_class_is_undefined():
    assert "auc undefined" in describe(evaluate(target("binary"), np.array([0.2, 0.4]), np.zeros(2), np.ones(2)))
