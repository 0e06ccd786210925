import math

import numpy as np
import pytest
import torch

from tests.support import learner_for, planted, prepared
from tests.training.test_loop import Scripted, run
from trainshed.training.checkpoints import Position
from trainshed.training.learner import Group
from trainshed.training.schedules import averaging_decay, batches_in_update, rate_factor, rounded_up
from trainshed.training.settings import Accumulation, CostScaling, GradientScaling, GradientSettings
from trainshed.training.torch.scaling import CostScaler, NormTracker


@pytest.mark.parametrize(("finished", "factor"), [(0, 0), (1_000, 0.25), (4_000, 1), (16_000, 0.5)])
def test_the_rate_warms_up_and_falls_by_the_inverse_square_root(finished, factor):
    assert rate_factor(finished, GradientSettings(warmup_updates=4_000, decay_from_update=4_000)) == factor


@pytest.mark.parametrize("finished", [0, 50, 20_000])
def test_the_average_takes_marians_share(finished):
    assert 1 - averaging_decay(finished + 1, 0.999) == pytest.approx(max(0.001, 9 / (finished + 10)))


@pytest.mark.parametrize(
    ("ratio", "rounded"), [(0, 0), (0.3, 0.3), (1.2, 1.2), (3.3, 4), (4.5, 5), (9, 10), (104, 128), (100, 112)]
)
def test_rounding_up_takes_the_largest_power_of_two_within_a_quarter(ratio, rounded):
    assert rounded_up(ratio) == rounded


@pytest.mark.parametrize(("warmup", "batches"), [(None, 500), ("4K updates", 125), ("4M tokens", 250)])
def test_an_update_grows_to_its_size(warmup, batches):
    wanted = Accumulation(size="500000 tokens", warmup=warmup)
    assert batches_in_update(wanted, Position(updates=1_000, tokens=1_000_000, usual_batch_size=1_000)) == batches
    assert batches_in_update(wanted, Position(usual_batch_size=1_000)) == (1 if warmup else 500)


@pytest.mark.parametrize(
    ("settings", "updates"),
    [
        ({"stop_after": ["1K updates", "55 tokens"], "validate_every": "20 tokens"}, [2, 4, 6]),
        ({"epoch_size": "30 tokens", "stop_after": "2 epochs"}, [3, 6]),
        ({"epochs": 3, "accumulate": {"size": "20 examples"}}, [1, 2, 3]),
    ],
)
def test_limits_and_periods_count_tokens_logical_epochs_and_accumulated_batches(tmp_path, settings, updates):
    reports = []
    run(Scripted([0.1, 0.2, 0.3, 0.4, 0.5]), tmp_path, reports, **{"epochs": None} | settings)
    assert [update for metrics, update in reports if "valid_auc" in metrics] == updates


@pytest.mark.parametrize("family", ["dlrm", "dcn"])
@pytest.mark.parametrize("model", [{}, {"cost_scaling": {}}])
def test_accumulated_batches_update_as_one_large_batch(tmp_path, family, model):
    data = prepared(tmp_path, planted().drop(columns="tags"))
    whole, parts = (learner_for(family, data, {"optimizer": "sgd"} | own, batch_size=96)[0] for own in ({}, model))
    batch = whole.batch(0, 0, 0)
    assert float(parts.step(Group([batch[0:64], batch[64:96]]), 0)) == pytest.approx(float(whole.step(batch, 0)))
    for name, array in whole.weights().items():
        np.testing.assert_allclose(parts.weights()[name], array, atol=1e-6)


def test_an_outlying_gradient_is_scaled_to_the_mean_after_a_hundred_updates():
    tracker, mean, variance = NormTracker(GradientScaling(), torch.device("cpu")), 0, 0
    norms = np.random.default_rng(0).lognormal(1, 0.2, 130)
    norms[[60, 120]] = 50
    for count, norm in enumerate(norms, 1):
        tracker.rein_in(gradients := [torch.tensor([0.6, 0.8]) * norm * 7], 7)
        judged = mean if count > 100 and math.log(norm) - mean > 2 * variance**0.5 else math.log(norm)
        assert float(gradients[0].norm()) == pytest.approx(7 * math.exp(judged), rel=1e-4)
        assert (float(gradients[0].norm()) > 300) == (count == 61)
        rate, gap = 2 / (min(count, 100) + 1), judged - mean
        mean, variance = mean + rate * gap, (1 - rate) * (variance + rate * gap**2)


def test_the_cost_scale_grows_shrinks_and_clamps_at_its_minimum():
    scaler = CostScaler(CostScaling(factor=8, period=2, minimum=8))
    assert scaler.unscale(gradients := [torch.tensor([16.0])]) and gradients[0] == 2
    assert scaler.unscale(gradients) and scaler.factor == 16
    assert not scaler.unscale([torch.tensor([math.nan])]) and scaler.factor == 8
    assert scaler.unscale(gradients := [torch.tensor([math.nan, math.inf, 8])]) and gradients[0].tolist() == [
        0,
        8188,
        1,
    ]
