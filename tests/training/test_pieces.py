"""A batch that goes through in pieces gives the update that it would whole."""

import numpy as np
import pytest
import torch

from tests.support import example_for, learner_for, prepared
from trainshed.runtime.errors import InputError
from trainshed.training.shuffle import Shuffler
from trainshed.training.torch import trainer

NEURAL = {
    "dlrm": ("dlrm", {}),
    "dcn": ("dcn", {}),
    "custom": ("custom", {"options": {"dropout": 0}}),
    "towers": ("recommender", {}),
    "paddlerec": ("recommender", {"architecture": "paddlerec", "layers": [16], "precision": "fp32"}),
    "transformer": ("transformer", {"warmup_updates": 0}),
}
for_each = pytest.mark.parametrize("name", NEURAL)


def learner_of(name, folder, optimizer="sgd", **train):
    family, model = NEURAL[name]
    rows, settings = example_for(family, rows=1500)
    data = prepared(folder, rows, **{"time": "at"} | settings)
    learner, _ = learner_for(family, data, model | {"optimizer": optimizer, "cost": "mean"}, **train)
    return [*learner.earlier_stages(), learner][0]


def with_room_for(learner, examples):
    """Stands in for a small device, which tests/gpu has for real."""
    gradients = learner.gradients

    def limited(batch, *arguments):
        if len(batch) > examples:
            raise torch.OutOfMemoryError
        return gradients(batch, *arguments)

    learner.gradients = limited
    return learner


def losses_of(learner):
    return [float(learner.step(learner.batch(0, 0, step), step)) for step in range(3)]


@for_each
def test_running_out_of_memory_shrinks_the_pieces_and_keeps_the_update(name, tmp_path, caplog):
    whole = learner_of(name, tmp_path)
    cramped = with_room_for(learner_of(name, tmp_path), len(whole.batch(0, 0, 0)) // 5)
    assert losses_of(cramped) == pytest.approx(losses_of(whole), rel=1e-4)
    assert cramped.microbatches >= 4 and "Out of device memory" in caplog.text
    for key, array in whole.state().items():
        if array.dtype.kind == "f":
            np.testing.assert_allclose(cramped.state()[key], array, rtol=1e-3, atol=1e-5, err_msg=key)


def test_a_device_without_room_for_one_row_is_an_error(tmp_path):
    with pytest.raises(InputError, match="too little memory"):
        losses_of(with_room_for(learner_of("dcn", tmp_path), 0))


@pytest.mark.parametrize("name", [name for name in NEURAL if name != "transformer"])  # its loss asks about autocast
def test_a_step_keeps_to_its_device_and_reads_nothing_back(name, tmp_path, monkeypatch):
    """torch's meta device has no values to read, and refuses to mix with the host's."""
    monkeypatch.setattr(trainer, "choose_device", lambda name: torch.device("meta"))
    learner = learner_of(name, tmp_path, "adagrad")
    assert learner.step(learner.batch(0, 0, 0), 0).device.type == "meta"


def test_windows_that_are_readied_ahead_are_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr("trainshed.training.shuffle._WINDOW_BYTES", 20_000)
    rows = learner_of("dcn", tmp_path).training_rows
    plain, ahead = (Shuffler(rows, 100, np.asarray, [len(rows)], is_ahead) for is_ahead in (False, True))
    for place in [(epoch, step) for epoch in (0, 1, 0) for step in range(plain.steps_per_epoch)]:
        np.testing.assert_array_equal(ahead.locate(1, *place)[0], plain.locate(1, *place)[0])


@pytest.mark.slow
def test_a_compiled_loss_trains_as_the_plain_one(tmp_path):
    name = "dlrm"
    before = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    assert losses_of(learner_of(name, tmp_path, compile=True)) == pytest.approx(
        losses_of(learner_of(name, tmp_path)), rel=1e-4
    )
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > before
