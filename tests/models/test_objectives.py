"""What every family for tables can be asked: other losses, quantiles, and a threshold that meets a target."""

import numpy as np
import pandas as pd
import pytest
import torch

from tests.support import SMALL, learner_for, planted, predictor_of, prepared, trained
from trainshed.evaluation.calibration import calibrated
from trainshed.models.registry import FAMILIES, TABULAR
from trainshed.runtime.decision import Decision
from trainshed.runtime.encoding.objectives import OBJECTIVES, objective_of
from trainshed.runtime.encoding.target import Target
from trainshed.runtime.errors import InputError
from trainshed.training.checkpoints import Checkpoints
from trainshed.training.loop import fit
from trainshed.training.losses import mean_loss
from trainshed.training.settings import TrainSettings

for_tables = pytest.mark.parametrize("family", [name for name in TABULAR if name != "dcn"])  # which is as `custom`


def claims(rows, seed=0):
    """Skewed amounts, with their mean and median."""
    random = np.random.default_rng(seed)
    size, shop = random.uniform(-2, 2, rows).round(3), random.integers(4, size=rows)
    mean = 40 * np.exp(0.7 * size + 0.3 * shop)
    frame = pd.DataFrame({"y": random.exponential(mean).round(2), "size": size, "shop": [f"s{at}" for at in shop]})
    return frame, mean, mean * np.log(2)


@pytest.fixture(scope="module")
def amounts(tmp_path_factory):
    return prepared(tmp_path_factory.mktemp("amounts"), claims(6_000)[0], split={"valid": 0.3})


@pytest.mark.parametrize("name", [name for name, found in OBJECTIVES.items() if not found.has_classes])
def test_the_compiled_loss_and_torchs_agree(name):
    objective = objective_of(name, (0.2, 0.9), 1.4 if name == "tweedie" else 1.0)
    logits, labels, weights = (torch.rand(*shape, dtype=torch.float64) * 3 for shape in ([50, 3], [50], [50]))
    logits[0, 0] = 40  # beyond where a log link is cut off
    (loss := objective.loss(logits.requires_grad_(), labels, weights)).backward()
    found, gradients = mean_loss(objective, logits.detach().numpy(), labels.numpy(), weights.numpy())
    assert found == pytest.approx(loss.item())
    np.testing.assert_allclose(gradients, logits.grad)


@pytest.mark.parametrize(("objective", "metric"), [("absolute", "mae"), ("tweedie", "tweedie_deviance")])
@for_tables
def test_an_objective_learns_its_own_centre_with_calibrated_quantiles(family, amounts, tmp_path, objective, metric):
    asked = {"objective": objective, "quantiles": [0.9, 0.1]}
    learner, position = trained(family, amounts, tmp_path / "run", asked, epochs=4)
    fresh, mean, median = claims(5_000, seed=1)
    answers = predictor_of(family, learner, tmp_path / "model").predict(fresh)
    assert list(answers) == ["prediction", "quantile_0.1", "quantile_0.9"]
    assert (learner.stopping_metric.name, "pinball" in position.best_metrics) == (metric, True)
    assert answers.prediction.sum() / (median if objective == "absolute" else mean).sum() == pytest.approx(1, abs=0.15)
    assert fresh.y.between(answers["quantile_0.1"], answers["quantile_0.9"]).mean() == pytest.approx(0.8, abs=0.03)
    assert (answers["quantile_0.1"] <= answers["quantile_0.9"]).all() and (answers >= 0).all(axis=None)
    assert np.corrcoef(answers["quantile_0.9"], mean)[0, 1] > 0.8


def test_a_label_that_is_never_negative_gets_no_negative_prediction(amounts, tmp_path):
    learner, _ = trained("linear", amounts, tmp_path / "run", epochs=2)
    far = pd.DataFrame({"size": [-20.0], "shop": "s0"})
    assert predictor_of("linear", learner, tmp_path / "model").predict(far).prediction[0] == 0
    signed = prepared(tmp_path, claims(2_000)[0].assign(y=lambda rows: rows.y - 1))
    learner, _ = trained("linear", signed, tmp_path / "signed", epochs=2)
    assert predictor_of("linear", learner, tmp_path / "other").predict(far).prediction[0] < 0
    with pytest.raises(InputError, match="poisson needs labels of zero or more"):
        learner_for("linear", signed, {"objective": "poisson"})


def test_quantiles_never_cross_and_a_median_lies_among_them():
    target = Target(column="y", task="regression", loss="quantile", quantiles=(0.1, 0.4, 0.9))
    low, next_up, median, high = target.scores(np.random.default_rng(0).normal(size=(200, 4))).T[[1, 2, 0, 3]]
    assert (np.diff([low, next_up, median, high], axis=0) >= 0).all()


@for_tables
def test_the_threshold_is_set_on_held_out_rows_and_travels_in_the_model(family, tmp_path):
    model = FAMILIES[family](**SMALL.get(family, {})).serving(Decision(precision=0.9), None)
    learner = model.learner(
        prepared(tmp_path, planted(5_000), split={"valid": 0.3}), settings := TrainSettings(epochs=3)
    )
    fit(learner, settings, Checkpoints(tmp_path / "run"), lambda metrics, update: None)
    fresh = planted(5_000, seed=1)
    flags = predictor_of(family, learner, tmp_path / "model").predict(fresh).prediction
    assert 0.865 < fresh.y[flags == 1].mean() < 0.95  # two standard errors of both samples


@pytest.mark.parametrize(("rule", "level"), [("precision", 0.5), ("recall", 0.8)])
def test_on_rare_events_a_target_is_met_on_fresh_rows_on_average(rule, level):
    random, target = np.random.default_rng(0), Target(column="y", task="binary", decision={rule: level})
    chances = 1 / (1 + np.exp(-(logits := random.normal(-4.5, 2, 100_000))))
    reached = []
    for rows in np.split(np.arange(len(logits)), 40):
        labels = 1.0 * (random.random(len(rows)) < chances[rows])
        is_flagged = chances >= calibrated(target, logits[rows, None], labels, np.ones(len(rows))).threshold
        reached.append(chances[is_flagged].sum() / (is_flagged.sum() if rule == "precision" else chances.sum()))
    assert level - 0.005 < np.mean(reached) < level + 0.1


def test_the_best_f1_is_found():
    scores, labels = np.array([0.9, 0.4, 0.3, 0.2, 0.1, 0.05]), np.array([1.0, 0, 1, 1, 0, 0])
    target = Target(column="y", task="binary", decision={"metric": "f1"})
    assert calibrated(target, np.log(scores / (1 - scores))[:, None], labels, np.ones(6)).threshold == pytest.approx(
        0.15
    )
