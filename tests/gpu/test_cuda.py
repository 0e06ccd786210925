"""Needs torch and the data libraries, but neither Prefect nor MLflow."""

import numpy as np
import pytest
import torch

from tests.support import learner_for, planted, predictor_of, prepared, trained
from trainshed.models.registry import FAMILIES, TABULAR
from trainshed.runtime.columns.frames import from_frame
from trainshed.training.settings import GradientSettings

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device"),
    pytest.mark.parametrize("family", [name for name in TABULAR if issubclass(FAMILIES[name], GradientSettings)]),
]


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_a_model_trained_on_the_gpu_learns_as_on_the_cpu_and_scores_the_same_there(family, task, tmp_path):
    frame = planted(6000, task=task)
    data = prepared(tmp_path, frame, time="at")
    learner, on_gpu = trained(family, data, tmp_path / "gpu")
    _, on_cpu = trained(family, data, tmp_path / "cpu", device="cpu")
    metric, expected = learner.stopping_metric.name, learner.scores("test")
    assert learner.device.type == "cuda"
    assert on_gpu.best_metrics[metric] == pytest.approx(on_cpu.best_metrics[metric], rel=0.15)
    scores = predictor_of(family, learner, tmp_path / "model").scores(from_frame(frame[-len(expected) :]))
    np.testing.assert_allclose(scores, expected, atol=1e-5 * learner.target.scale)


def test_steps_never_wait_for_the_gpu(family, tmp_path):
    learner, _ = learner_for(family, prepared(tmp_path, planted()), {"clip_norm": 1.0})
    learner.step(learner.batch(0, 0, 0), 0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = sum(learner.step(learner.batch(0, 0, step), step) for step in range(1, 10))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.isfinite(loss)


def test_a_gpu_checkpoint_continues_on_the_cpu(family, tmp_path):
    data = prepared(tmp_path, planted())
    on_gpu, on_cpu = trained(family, data, tmp_path / "run", epochs=1)[0], learner_for(family, data, device="cpu")[0]
    on_cpu.restore(on_gpu.state())
    assert on_cpu.validate() == pytest.approx(on_gpu.validate(), abs=1e-3)


def test_many_rows_are_predicted_on_the_gpu_as_few_are_on_the_cpu(family, tmp_path):
    learner, _ = trained(family, prepared(tmp_path, frame := planted()), tmp_path / "run", epochs=1)
    predictor = predictor_of(family, learner, tmp_path / "model")
    few = predictor.scores(from_frame(frame[:100]))
    np.testing.assert_allclose(predictor.scores(from_frame(frame))[:100], few, atol=1e-4)
    assert "_network_on_gpu" in vars(predictor)


def test_a_batch_too_large_for_the_memory_goes_through_in_pieces(family, tmp_path):
    wide = {"options": {"hidden": 8_192, "dropout": 0}} if family == "custom" else {"top": [8_192]}
    data, model = prepared(tmp_path, planted(100_000)), wide | {"precision": "fp32"}
    whole, cramped = (learner_for(family, data, model, batch_size=65_536)[0] for _ in range(2))
    expected = float(whole.step(whole.batch(0, 0, 0), 0))
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(2e9 / torch.cuda.get_device_properties(0).total_memory)
    try:
        assert float(cramped.step(cramped.batch(0, 0, 0), 0)) == pytest.approx(expected, rel=1e-4)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert cramped.microbatches > 1
