import numpy as np
import pytest

from benchmarks.gate import evidence_for
from trainshed.evaluation.gate import Anchor, judge
from trainshed.evaluation.metrics import METRICS
from trainshed.evaluation.settings import GateSettings
from trainshed.evaluation.track_record import Step, TrackRecord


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


def record_of(*gains, rows=500, error=0.01, is_refresh=True):
    steps = [Step(rows=rows, gain=gain, error=error, is_refresh=is_refresh) for gain in gains]
    return lambda evidence: TrackRecord(metric="auc", steps=steps)


REFRESH = {"is_refresh": lambda evidence: True}


def test_a_refresh_that_its_own_rows_cannot_judge_goes_by_the_last_arrivals():
    assert not verdict(rows=500, **REFRESH).passed
    assert "of the last 4 arrivals" in verdict(rows=500, record=record_of(0.01, 0.02, 0.01), **REFRESH).reason
    assert not verdict(rows=500, record=record_of(-0.02, -0.02, -0.02, error=0.03), **REFRESH).passed


def test_no_record_speaks_for_another_recipe_or_for_a_model_that_is_clearly_worse():
    good = record_of(0.05, 0.05, 0.05)
    assert not verdict(rows=500, record=good).passed
    assert not verdict(rows=500, record=record_of(0.05, is_refresh=False), **REFRESH).passed
    assert not verdict(-0.06, rows=500, record=good, **REFRESH).passed


def test_steps_within_the_margin_do_not_add_up():
    small = {"gain": -0.02, "rows": 20_000, "settings": {"margin": 0.04}}
    assert verdict(**small).passed
    assert verdict(**small, record=record_of(-0.03, 0.04, error=0.002)).passed
    assert "2 steps add up" in verdict(**small, record=record_of(0.1, -0.01, -0.03, error=0.004)).reason


def anchored(gain, is_contradicted=False):
    older = evidence_for(5000, gain, True, np.random.default_rng(1))
    return lambda evidence: Anchor(older.labels, older.weights, older.challenger, older.champion, is_contradicted)


def test_older_rows_can_only_reject():
    equal = {"challenger": lambda evidence: evidence.champion}
    assert not verdict(-0.03, anchor=anchored(0.1)).passed
    assert verdict(anchor=anchored(0.01), **equal).passed
    assert "on 5,000 older rows" in verdict(anchor=anchored(-0.05), **equal).reason
    assert verdict(0.05, anchor=anchored(-0.05)).passed  # a drift
    assert "contradicts" in verdict(0.05, anchor=anchored(-0.2, is_contradicted=True)).reason


def test_a_first_model_may_call_on_its_validation_rows():
    def first(gain):
        validated = evidence_for(3000, gain, True, np.random.default_rng(1))
        return verdict(-0.23, 200, champion=lambda evidence: None, validated=lambda evidence: lambda: validated)

    assert "with the validation rows" in first(0).reason
    assert not first(-0.249).passed
