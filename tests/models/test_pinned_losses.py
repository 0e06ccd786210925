"""Small seeded runs give the losses that they always gave. Change a figure here only with the learning itself."""

import pytest

from tests.support import example_for, learner_for, prepared
from trainshed.training.checkpoints import Checkpoints
from trainshed.training.loop import fit

FP32 = {"precision": "fp32"}
# The family, its rows and its settings.
CASES = {
    "linear": ("linear", {}, {}),
    "linear, multiclass": ("linear", {"task": "multiclass"}, {"optimizer": "ftrl", "shards": 2}),
    "linear, regression": ("linear", {"task": "regression"}, {}),
    "linear, hinge": ("linear", {}, {"loss": "hinge"}),
    "dlrm": ("dlrm", {}, {}),
    "dlrm, regression": ("dlrm", {"task": "regression"}, {}),
    "dcn, multiclass": ("dcn", {"task": "multiclass"}, {}),
    "dcn, regression": ("dcn", {"task": "regression"}, {}),
    "custom": ("custom", {}, {}),
    "recommender": ("recommender", {}, FP32),
    "paddlerec": ("recommender", {}, FP32 | {"architecture": "paddlerec", "layers": [16]}),
    "transformer": ("transformer", {}, {"valid_metrics": ["cross_entropy"]}),
}
# The first and the last training loss, and a validation metric.
PINNED = {
    "linear": [0.687035, 0.52845, 0.592353],
    "linear, multiclass": [1.11831, 0.905934, 0.783565],
    "linear, regression": [0.31534, 0.0340748, 26.1442],
    "linear, hinge": [0.935535, 0.555623, 0.602384],
    "dlrm": [0.715694, 0.388796, 0.584671],
    "dlrm, regression": [0.404066, 0.0484875, 27.8001],
    "dcn, multiclass": [1.11182, 0.786579, 0.654515],
    "dcn, regression": [0.405011, 0.0478889, 27.3554],
    "custom": [0.673653, 0.448753, 0.579908],
    "recommender": [5.00441, 1.36592, 0.691656],
    "paddlerec": [4.18305, 1.09984, 1.08346],
    "transformer": [5.18553, 2.97906, 2.70229],
}


def losses_of(case, folder):
    family, plant, model = CASES[case]
    rows, settings = example_for(family, rows=1000, **plant)
    learner, train = learner_for(family, prepared(folder, rows, **settings), model, epochs=2)
    reports = []
    fit(learner, train, Checkpoints(folder / "checkpoints"), lambda metrics, update: reports.append(metrics))
    losses = [value for report in reports for name, value in report.items() if name.endswith("train_loss")]
    valid = learner.validate()
    return [losses[0], losses[-1], valid.get("rmse") or next(iter(valid.values()))]


@pytest.mark.parametrize("case", CASES)
def test_a_seeded_run_has_its_pinned_losses(case, tmp_path):
    # Another processor sums in another order.
    assert losses_of(case, tmp_path) == pytest.approx(PINNED[case], rel=2e-3)
