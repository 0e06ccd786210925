import numpy as np
import pytest

from benchmarks.gate import evidence_for
from trainshed.evaluation.gate import judge
from trainshed.evaluation.metrics import METRICS
from trainshed.evaluation.settings import GateSettings


def verdict(gain=0.0, rows=5000, is_newer=True, settings=None, **changes):
    evidence = evidence_for(rows, gain, is_newer, np.random.default_rng(0))
    for name, change in changes.items():
        setattr(evidence, name, change(evidence))
    return judge(evidence, METRICS["auc"], GateSettings(**settings or {}))


def test_an_equal_model_passes_only_with_newer_data():
    assert verdict(challenger=lambda evidence: evidence.champion).passed
    assert "no newer data" in verdict(is_newer=False, challenger=lambda evidence: evidence.champion).reason


def test_a_better_model_passes_and_a_worse_one_does_not():
    assert verdict(0.03, is_newer=False).passed
    assert verdict(-0.03).reason.startswith("worse than the champion")


def test_even_a_first_model_has_to_beat_a_constant():
    assert verdict(champion=lambda evidence: None).passed
    noise = verdict(champion=lambda evidence: None, challenger=lambda evidence: evidence.challenger[::-1])
    assert not noise.passed and "constant" in noise.reason


@pytest.mark.parametrize(
    "case",
    [
        {"rows": 20},
        {"labels": lambda evidence: evidence.labels * 0},
        {"challenger": lambda evidence: evidence.challenger * np.nan},
        {"champion": lambda evidence: evidence.champion * np.nan},
        {"champion_fault": lambda evidence: "the champion cannot score"},
    ],
    ids=["few rows", "one class", "no scores", "champion saw them", "champion fails"],
)
def test_no_verdict_means_no_promotion_and_says_how_to_go_on(case):
    found = verdict(0.05, **case)
    assert not found.passed
    assert found.reason.startswith("no verdict") and "trainshed promote" in found.reason


def test_a_floor_holds_back_a_better_model():
    def measured(evidence):
        return {"auc": 0.8, "logloss": 0.5}

    assert "misses the floor of 0.99" in verdict(0.05, settings={"floors": {"auc": 0.99}}, metrics=measured).reason
    assert verdict(0.05, settings={"floors": {"logloss": 0.7}}, metrics=measured).passed


def test_a_slice_that_gets_clearly_worse_holds_back_a_better_model():
    small = np.arange(5000) < 300
    slices = {"slices": lambda evidence: {"shop is a": small, "shop is b": ~small}}
    assert verdict(0.1, **slices).passed
    harmed = verdict(
        0.1, challenger=lambda evidence: np.where(small, 1 - evidence.challenger, evidence.challenger), **slices
    )
    assert "where shop is a" in harmed.reason
