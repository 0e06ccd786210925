"""Several workers train what one would. All cases share a launch, which takes longer than any of them."""

import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from tests.distributed.cases import run_case
from tests.support import example_for, prepared
from trainshed.models.registry import FAMILIES
from trainshed.training.checkpoints import Checkpoints, read_state
from trainshed.training.distributed.launch import launched
from trainshed.training.settings import TrainSettings

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("workers")]

MEDIAN = f"{Path(__file__).parent}/median.py:Median"
# Narrower towers give some users a vector of zeros, whose items all tie.
PADDLE = {"architecture": "paddlerec", "layers": [32, 32], "precision": "fp32"}
SHARDED, WHOLE = {"shard_table": True, "shard_optimizer": "global"}, {"shard_optimizer": "none"}
CASES = {
    **{family: (family, {}, {}) for family in FAMILIES if family not in ("auto", "trees")},
    "custom": ("custom", {"options": {"dropout": 0}}, {}),
    "linear": ("linear", {"shards": 5}, {}),
    "linear with a merge of its own": ("linear", {"shards": 5, "strategy": MEDIAN}, {}),
    "dlrm without lists": ("dlrm", {"clip_norm": 0.1}, WHOLE),
    "dlrm sharded": ("dlrm", {"embedding_dim": 5, "clip_norm": 0.1}, SHARDED),
    "dcn sharded with adam": ("dcn", {"optimizer": "adam", "cost_scaling": {}}, SHARDED),
    "dcn accumulating": ("dcn", {"optimizer": "sgd"}, {"accumulate": {"size": "300 examples"}, **SHARDED}),
    "recommender sharded": ("recommender", {}, SHARDED),
    "paddlerec": ("recommender", PADDLE, {}),
    "paddlerec sharded": ("recommender", PADDLE, SHARDED),
    "transformer accumulating": ("transformer", {"clip_norm": 1}, {"accumulate": {"size": "900 tokens"}, **WHOLE}),
}
RESUMED = ["linear", "dlrm sharded", "dcn", "dcn sharded with adam", "custom", "recommender sharded", "transformer"]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder, found = tmp_path_factory.mktemp("data"), {}
    for name, (family, model, train) in CASES.items():
        rows, settings = example_for(family)
        settings = settings | ({"ignore": ["tags"]} if "lists" in name else {})
        data = prepared(folder / FAMILIES[family].TAKES, rows, **{"time": "at"} | settings)
        train = {"epochs": 2, "checkpoint": {"every": "5 updates"}, **train}
        if family != "linear" and FAMILIES[family].TAKES == "table":  # the last batch has one row, for two workers
            assert len(data.rows("train")) == 2400
            train["batch_size"] = 2399 if family == "custom" else 109
            train["epochs"] = 12 if family == "custom" else 2
        found[name] = {"family": family, "data": str(data.folder), "model": model, "train": train}
    return found


@pytest.fixture(scope="module")
def alone(cases, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    for name, case in cases.items():
        run_case(case, folder / name)
    return folder


def launch(cases, folder, workers, nodes=1):
    (folder / "cases.json").write_text(json.dumps(cases))
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        settings = TrainSettings(workers=workers, nodes=nodes)
        launchers = [stack.enter_context(launched("tests.distributed.cases", folder, settings)) for _ in range(nodes)]
        codes = [launcher.wait(400) for launcher in launchers]
    assert not any(codes), next(folder.glob("*.log")).read_text()
    return folder


@pytest.fixture(scope="module")
def together(cases, tmp_path_factory):
    folder, further = tmp_path_factory.mktemp("together"), {}
    for name in RESUMED:
        further[f"{name}, begun"] = cases[name] | {"stop_after": 12}
        run_case(further[f"{name}, begun"], folder / f"{name}, ended")
        further[f"{name}, ended"] = cases[name]
    train = cases["dcn"]["train"] | {"check_replicas_every": 11, **WHOLE}
    further["spoilt"] = cases["dcn"] | {"spoil_at": 10, "train": train}
    return launch(cases | further, folder, 2)


def assert_alike(ours, theirs, workers):
    expected = json.loads((theirs / "figures-0.json").read_text())
    for rank in range(workers):
        metrics = json.loads((ours / f"figures-{rank}.json").read_text())
        assert metrics == pytest.approx({name: expected[name] for name in metrics}, rel=2e-3, abs=1e-4)
        assert any(name.startswith("valid_") for name in metrics)
        scores = np.load(ours / f"scores-{rank}.npy")
        np.testing.assert_allclose(scores, np.load(theirs / "scores-0.npy"), rtol=1e-3, atol=1e-3)


def assert_replicas_agree(folder):
    first, second = (np.load(folder / f"weights-{rank}.npz") for rank in (0, 1))
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], name)


@pytest.mark.parametrize("name", CASES)
def test_two_workers_match_one(name, alone, together):
    assert_alike(together / name, alone / name, 2)
    assert_replicas_agree(together / name)


@pytest.mark.parametrize("name", RESUMED)
def test_one_workers_checkpoint_resumes_on_two(name, alone, together):
    assert_alike(together / f"{name}, ended", alone / name, 2)


@pytest.mark.parametrize("name", RESUMED)
def test_two_workers_checkpoint_resumes_on_one(name, cases, alone, together, tmp_path):
    folder = shutil.copytree(together / f"{name}, begun", tmp_path / "run")
    assert Checkpoints(folder).latest()
    run_case(cases[name], folder)
    assert_alike(folder, alone / name, 1)


def test_each_worker_saves_its_own_columns_of_a_sharded_table(together):
    checkpoint = Checkpoints(together / "dlrm sharded").latest()
    assert {file.name for file in checkpoint.glob("worker-*")} == {"worker-0.safetensors", "worker-1.safetensors"}
    widths = {name: array.shape[1] for name, array in read_state(checkpoint).items() if name.startswith("table@")}
    assert widths == {"table@0": 3, "table@3": 2}


def test_a_replica_that_strays_is_put_right(together):
    assert_replicas_agree(together / "spoilt")
    assert next(together.glob("*.log")).read_text().count("weights differed at update") == 2  # once by each


def test_two_nodes_of_two_workers_match_one_worker(cases, alone, tmp_path):
    """Here local sharding differs from global, and one of the four has no column of the table."""
    chosen = {name: cases[name] for name in ("dlrm sharded", "dcn", "linear")}
    launch(chosen, tmp_path, 2, 2)
    for name in chosen:
        assert_alike(tmp_path / name, alone / name, 4)
