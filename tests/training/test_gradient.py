import numpy as np
import pytest
import torch

from tests.support import learner_for, planted, prepared, trained
from trainshed.runtime.errors import InputError
from trainshed.training.torch import dense, trainer
from trainshed.training.torch.sparse import SparseOptimizer


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return prepared(tmp_path_factory.mktemp("data"), planted())


@pytest.mark.parametrize("form", ["step", "step_with_torch"])
def test_the_sparse_update_is_row_wise_adagrad_on_the_summed_gradient(form):
    torch.manual_seed(0)
    table, squares = torch.randn(9, 4), torch.zeros(9)
    optimizer = SparseOptimizer(table.clone())
    for _ in range(3):
        ids, gradients = torch.randint(6, (20,), dtype=torch.int32), torch.randn(20, 4)
        summed = torch.zeros(9, 4).index_add(0, ids, gradients)
        squares += summed.square().mean(dim=1)
        table -= 0.1 * summed / (squares.sqrt() + 1e-8)[:, None]
        getattr(optimizer, form)(ids, gradients, 0.1)
    torch.testing.assert_close(optimizer.table, table)


def test_lazy_adam_is_the_same_in_torch_as_in_its_kernel():
    torch.manual_seed(0)
    table = torch.randn(9, 4)
    kernel, plain = SparseOptimizer(table.clone(), "adam"), SparseOptimizer(table.clone(), "adam")
    for update in (1, 2, 3):
        ids, gradients = torch.randint(6, (8,), dtype=torch.int32), torch.randn(8, 4)
        plain.step_with_torch(ids, gradients, 0.1, update)
        kernel.step(ids, gradients, 0.1, update)
    torch.testing.assert_close(kernel.table, plain.table)
    assert not torch.equal(kernel.table[:6], table[:6]) and torch.equal(kernel.table[6:], table[6:])


def test_a_step_makes_nothing_of_the_tables_size(tmp_path):
    learner, _ = learner_for(
        "dlrm", prepared(tmp_path, planted(60_000, shops=range(60_000)), min_count=1), batch_size=8
    )
    batch = learner.batch(0, 0, 0)
    with torch.profiler.profile(profile_memory=True) as profile:
        learner.step(batch, 0)
    assert 0 < max(event.self_cpu_memory_usage for event in profile.events()) < learner.table.nbytes / 10


def test_a_step_never_reads_a_value_back_from_the_device(data, monkeypatch):
    """Tensors on the meta device have no values, so any wait for one raises."""
    monkeypatch.setattr(trainer, "choose_device", lambda name: torch.device("meta"))
    monkeypatch.setattr(dense, "adamw", lambda *arguments, **options: None)  # its fused form has no meta kernel
    learner, _ = learner_for("dlrm", data, {"clip_norm": 1.0})
    assert learner.step(learner.batch(0, 0, 3), 0).device.type == "meta"


@pytest.mark.parametrize(
    "setting",
    [
        {"precision": "bf16"},
        {"clip_norm": 0.1},
        {"warmup_updates": 50},
        {"weight_decay": 0.5},
        {"averaging": 0},
        {"optimizer": "adagrad"},
        {"number_encoding": "plain"},
        {"dropout": 0.3},
    ],
    ids=str,
)
def test_each_setting_has_an_effect_and_still_learns(data, tmp_path, setting):
    usual, changed = (trained("dlrm", data, tmp_path / str(model), model, epochs=2)[1] for model in ({}, setting))
    assert changed.best_metrics["logloss"] != usual.best_metrics["logloss"]
    assert changed.best_metrics["auc"] > 0.8


def test_an_absent_device_is_a_clear_error(data):
    with pytest.raises(InputError, match="cuda:99 is not available"):
        learner_for("dlrm", data, device="cuda:99")


def test_a_batch_of_one_class_trains(data):
    learner, _ = learner_for("dlrm", data)
    batch = learner.batch(0, 0, 0)
    batch.labels = torch.zeros_like(batch.labels)
    assert np.isfinite(float(learner.step(batch, 0)))
