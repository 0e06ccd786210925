import numpy as np
import pytest
from sklearn import metrics as sklearn

from trainshed.evaluation.metrics import describe, evaluate

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.random(500) + 0.1


def test_binary_metrics_match_scikit_learn_with_ties_and_weights():
    scores = RANDOM.uniform(0.05, 0.95, 500).round(1).clip(0.01, 0.99)
    labels = (RANDOM.random(500) < scores).astype(float)
    assert evaluate("binary", scores, labels, WEIGHTS) == pytest.approx(
        {
            "logloss": sklearn.log_loss(labels, scores, sample_weight=WEIGHTS),
            "auc": sklearn.roc_auc_score(labels, scores, sample_weight=WEIGHTS),
            "accuracy": sklearn.accuracy_score(labels, scores >= 0.5, sample_weight=WEIGHTS),
        }
    )


def test_multiclass_metrics_match_scikit_learn():
    scores, labels = RANDOM.dirichlet(np.ones(4), 500), RANDOM.integers(4, size=500).astype(float)
    assert evaluate("multiclass", scores, labels, WEIGHTS) == pytest.approx(
        {
            "logloss": sklearn.log_loss(labels, scores, sample_weight=WEIGHTS),
            "accuracy": sklearn.accuracy_score(labels, scores.argmax(axis=1), sample_weight=WEIGHTS),
        }
    )


def test_regression_metrics_match_scikit_learn():
    scores, labels = RANDOM.normal(size=(2, 500))
    assert evaluate("regression", scores, labels, WEIGHTS) == pytest.approx(
        {
            "rmse": sklearn.root_mean_squared_error(labels, scores, sample_weight=WEIGHTS),
            "mae": sklearn.mean_absolute_error(labels, scores, sample_weight=WEIGHTS),
        }
    )


def test_auc_of_one_class_is_undefined():
    assert "auc undefined" in describe(evaluate("binary", np.array([0.2, 0.4]), np.zeros(2), np.ones(2)))
