"""Needs LightGBM as well."""

import numpy as np
import pytest
import torch

from tests.support import planted, predictor_of, prepared, trained
from trainshed.runtime.columns.frames import from_frame

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_the_blends_network_learns_on_the_gpu_as_on_the_cpu(task, tmp_path):
    frame, model = planted(6000, task=task), {"members": "network"}
    data = prepared(tmp_path, frame, time="at")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    learner, on_gpu = trained("auto", data, tmp_path / "gpu", model)
    assert torch.cuda.max_memory_allocated() > before
    _, on_cpu = trained("auto", data, tmp_path / "cpu", model, device="cpu")
    metric, expected = learner.stopping_metric.name, learner.scores("test")
    assert on_gpu.best_metrics[metric] == pytest.approx(on_cpu.best_metrics[metric], rel=0.05)
    scores = predictor_of("auto", learner, tmp_path / "model").scores(from_frame(frame[-len(expected) :]))
    np.testing.assert_allclose(scores, expected, atol=1e-5 * learner.target.scale)
