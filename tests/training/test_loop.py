import errno
from math import nan

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainshed.evaluation.metrics import METRICS
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.errors import Diverged, InputError
from trainshed.training import checkpoints as checkpoints_module
from trainshed.training import shuffle
from trainshed.training.checkpoints import Checkpoints, Position
from trainshed.training.learner import Learner
from trainshed.training.loop import fit
from trainshed.training.settings import Period, TrainSettings


class Killed(BaseException):
    pass


class Scripted(Learner):
    """Two updates an epoch, and the validation AUC of each epoch, from the start's on."""

    steps_per_epoch = 2
    stopping_metric = METRICS["auc"]
    default_patience = 3
    stops_on_relapse = False
    default_validation_period = Period(1, "epoch")

    def __init__(self, scores, dies_at=None, loss=0.5):
        self.scores, self.dies_at, self.loss, self.updates = scores, dies_at, loss, 0

    def batch(self, seed, epoch, position):
        return range(10)

    def step(self, batch, seed):
        if self.updates == self.dies_at:
            raise Killed
        self.updates += 1
        return self.loss

    def validate(self):
        return {"auc": self.scores[self.updates // 2]}

    def state(self):
        return {"updates": np.array(self.updates)}

    def restore(self, state):
        self.updates = int(state["updates"])


def run(learner, folder, reports=None, parent=None, **settings):
    settings = TrainSettings(**{"epochs": len(learner.scores) - 1, "checkpoint": {"every": "1 epoch"}, **settings})
    reports = [] if reports is None else reports
    return fit(learner, settings, Checkpoints(folder, 2), lambda *report: reports.append(report), parent)


def test_an_undefined_score_is_never_the_best(tmp_path):
    learner = Scripted([None, nan, 0.6, 0.7])
    assert run(learner, tmp_path).best_updates == learner.updates == 6


def test_a_metric_that_is_never_defined_is_an_error(tmp_path):
    with pytest.raises(InputError, match="auc was never defined"):
        run(Scripted([None, nan, nan]), tmp_path)


def test_a_nan_loss_fails_the_run_and_is_never_saved(tmp_path):
    with pytest.raises(Diverged, match="loss is nan at update 1"):
        run(Scripted([None, 0.5], loss=nan), tmp_path)
    assert not list(tmp_path.iterdir())


def test_patience_and_the_best_survive_a_crash(tmp_path):
    scores = [None, 0.8, 0.7, 0.7, 0.7, 0.9]
    with pytest.raises(Killed):
        run(Scripted(scores, dies_at=7), tmp_path)
    position = run(learner := Scripted(scores), tmp_path)
    assert (position.updates, position.best_updates, learner.updates) == (8, 2, 2)
    assert run(Scripted(scores, dies_at=8), tmp_path) == position  # a finished run takes no further step


def test_fine_tuning_has_to_beat_its_start(tmp_path):
    position = run(Scripted([0.80, 0.78, 0.77]), tmp_path, parent=lambda: {"updates": np.array(0)})
    assert (position.best_updates, position.best_metrics) == (0, {"auc": 0.80})


def test_a_gain_below_min_delta_is_no_new_best(tmp_path):
    assert run(Scripted([None, 0.7, 0.701]), tmp_path, early_stopping={"min_delta": 0.01}).best_updates == 2


def test_the_best_and_latest_checkpoints_are_kept_and_others_files_untouched(tmp_path):
    run(Scripted([None, 0.5, 0.6]), tmp_path / "other")
    run(Scripted([None, 0.9] + [0.5] * 9), tmp_path / "run", early_stopping={"patience": 99})
    assert [Position.read(path).updates for path in Checkpoints(tmp_path / "run").all()] == [2, 18, 20]
    assert len(Checkpoints(tmp_path / "other").all()) == 2


@pytest.mark.parametrize("fault", [Killed(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_fault_while_saving_leaves_the_previous_checkpoint(tmp_path, monkeypatch, fault):
    save = checkpoints_module.save_arrays

    def save_half(state, path):
        if state["updates"] < 4:
            return save(state, path)
        path.write_bytes(b"half")
        raise fault

    with monkeypatch.context() as patch, pytest.raises(type(fault)):
        patch.setattr(checkpoints_module, "save_arrays", save_half)
        run(Scripted([None, 0.5, 0.6, 0.7]), tmp_path)
    reports = []
    assert run(Scripted([None, 0.5, 0.6, 0.7]), tmp_path, reports).best_updates == 6
    assert reports[0][1] == 3


@pytest.mark.parametrize(
    ("period", "updates"),
    [("3 updates", [3, 6, 8]), ("25 examples", [3, 5, 8]), ("1.5 epochs", [3, 6, 8]), ("2e", [4, 8])],
)
def test_periods_in_each_unit_and_the_last_update_are_validated(tmp_path, period, updates):
    reports = []
    run(Scripted([0.1, 0.2, 0.3, 0.4, 0.5]), tmp_path, reports, validate_every=period)
    assert [update for metrics, update in reports if "valid_auc" in metrics] == updates


@given(st.integers(1, 1500), st.integers(1, 300), st.integers(100, 20_000))
def test_an_epoch_has_each_row_once_and_any_batch_can_be_drawn_alone(count, batch_size, window_bytes):
    empty = np.zeros((count, 0))
    rows = Rows(empty, empty, empty, empty, np.zeros(count), np.zeros(0), np.arange(count), np.ones(count))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shuffle, "_WINDOW_BYTES", window_bytes)
        unbroken, resumed = (
            shuffle.Shuffler(rows, batch_size, rows.labels.take, sorted({count // 3, count} - {0})) for _ in range(2)
        )
    batches = [
        np.take(window, range(at.start, at.stop))
        for step in range(unbroken.steps_per_epoch)
        for window, at in [unbroken.locate(1, 2, step)]
    ]
    assert sorted(np.concatenate(batches)) == list(range(count))
    window, at = resumed.locate(1, 2, len(batches) - 1)
    assert window[at].tolist() == batches[-1].tolist()


@pytest.mark.parametrize(("settings", "updates"), [({}, 8), ({"early_stopping": {"patience": 3}}, 10)])
def test_losing_all_that_was_gained_stops_a_large_run_at_once_unless_patience_is_set(tmp_path, settings, updates):
    learner = Scripted([None, 0.6, 0.7, 0.65, 0.55, 0.5, 0.5])
    learner.stops_on_relapse = True
    position = run(learner, tmp_path, **settings)
    assert (position.best_updates, position.updates) == (4, updates)


def test_a_warm_start_sees_every_new_row_before_it_can_be_the_best(tmp_path):
    learner, reports = Scripted([0.5, 0.6, 0.7]), []
    learner.default_validation_period = Period(1, "update")
    run(learner, tmp_path, reports, lambda: {"updates": np.array(0)})
    assert [update for metrics, update in reports if "valid_auc" in metrics] == [0, 2, 3, 4]
