import pytest
import torch

from tests.support import EVENTS, planted_events, prepared, trained

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]


@pytest.mark.parametrize("architecture", ["blend", "paddlerec"])
def test_a_recommender_learns_on_the_gpu_as_on_the_cpu(tmp_path, architecture):
    data, model = prepared(tmp_path, planted_events(), **EVENTS), {"architecture": architecture}
    (learner, on_gpu), (_, on_cpu) = (
        trained("recommender", data, tmp_path / at, model, device=at) for at in ("cuda", "cpu")
    )
    metric = learner.stopping_metric.name
    assert learner.device.type == "cuda"
    assert on_gpu.best_metrics[metric] == pytest.approx(on_cpu.best_metrics[metric], rel=0.2)
