from importlib.util import find_spec

import numpy as np
import pytest
import torch

from tests.support import TEXT, learner_for, planted_text, predictor_of, prepared, trained

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device"),
    pytest.mark.skipif(not (find_spec("sentencepiece") and find_spec("sacrebleu")), reason="no text libraries"),
]


@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_it_learns_on_the_gpu_and_continues_on_the_cpu(tmp_path, precision):
    data, new = prepared(tmp_path, planted_text(), **TEXT), planted_text(100, seed=9)
    learner, _ = trained("transformer", data, tmp_path / "run", {"precision": precision}, epochs=10, learning_rate=0.01)
    assert learner.device.type == "cuda"
    assert (
        predictor_of("transformer", learner, tmp_path / "model").predict(new).translation == new.target
    ).mean() > 0.9
    on_cpu, _ = learner_for("transformer", data, device="cpu")
    on_cpu.restore(learner.state())
    np.testing.assert_allclose(on_cpu.scores("test"), learner.scores("test"), atol=1e-2)
