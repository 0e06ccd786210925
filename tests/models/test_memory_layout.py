from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support import learner_for, planted, predictor_of, prepared
from trainshed.runtime.arrays import map_arrays, save_arrays
from trainshed.runtime.errors import InputError
from trainshed.training.checkpoints import Position, read_state, write_checkpoint

NETWORKS = Path(__file__).parents[1] / "networks/layouts.py"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return prepared(tmp_path_factory.mktemp("data"), planted(600))


def after_some_updates(data, network, **model):
    learner, _ = learner_for("custom", data, {"network": f"{NETWORKS}:{network}", **model}, device="cpu")
    for position in range(5):
        learner.step(learner.batch(0, 0, position), position)
    return learner


def test_an_array_of_any_layout_is_read_back_as_it_was(tmp_path):
    cube = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    arrays = {"transposed": cube.T, "sliced": cube[:, ::2, 1], "reversed": cube[::-1], "scalar": np.array(3)}
    arrays["repeated"] = np.broadcast_to(cube[0, 0], (3, 4))
    save_arrays(arrays, tmp_path / "arrays")
    for name, found in map_arrays(tmp_path / "arrays").items():
        np.testing.assert_array_equal(found, arrays[name], strict=True)


@pytest.mark.parametrize("network", ["Layouts", "Tied"])
def test_a_network_is_equal_after_a_restore_and_in_the_export(data, tmp_path, network):
    learner = after_some_updates(data, network)
    write_checkpoint(learner.state(), Position(), tmp_path / "checkpoint")
    restored, _ = learner_for("custom", data, {"network": f"{NETWORKS}:{network}"}, device="cpu", seed=1)
    restored.restore(read_state(tmp_path / "checkpoint"))
    for own in (learner, restored):
        own.step(own.batch(0, 0, 5), 5)
    torch.testing.assert_close(restored.network.state_dict(), learner.network.state_dict(), rtol=0, atol=0)
    exported = predictor_of("custom", learner, tmp_path / "model").network
    torch.testing.assert_close(exported.state_dict(), learner.average.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("optimizer", ["adamw", "adagrad", "sgd"])
def test_each_weight_gets_its_own_gradient(data, optimizer):
    odd, plain = (
        after_some_updates(data, "Layouts", optimizer=optimizer, options={"is_plain": is_plain})
        for is_plain in (False, True)
    )
    assert not odd.network.transposed.is_contiguous()
    torch.testing.assert_close(odd.network.state_dict(), plain.network.state_dict(), rtol=0, atol=1e-4)


def test_a_tie_that_several_workers_would_cut_is_refused(data):
    with pytest.raises(InputError, match=r"encoder\.weight and decoder\.weight are two parameters over the same"):
        learner_for("custom", data, {"network": f"{NETWORKS}:Tied"}, device="cpu", workers=2)
