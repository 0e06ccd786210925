"""The networks against plain autograd versions of the published ones, and their ONNX forms."""

import importlib.resources

import numpy as np
import pytest
import torch
from torch import nn

from benchmarks.support.clicks import clicks
from tests.support import learner_for, planted, predictor_of, prepared, trained
from trainshed.evaluation.onnx_runtime import OnnxScorer
from trainshed.recipe.loading import load_recipe
from trainshed.training.torch.learner import GradientLearner

CONFIGS = importlib.resources.files("trainshed.configs")


class Published(nn.Module):
    """One table with a dense gradient, and each operation as the papers write it."""

    def __init__(self, learner):
        super().__init__()
        self.table = nn.Parameter(learner.table.clone())
        self.weights = nn.ParameterDict(
            {name.replace(".", "_"): value.clone() for name, value in learner.network.named_parameters()}
        )

    def mlp(self, name, values):
        layer = 0
        while f"{name}_{layer}_weight" in self.weights:
            values = torch.relu(
                values @ self.weights[f"{name}_{layer}_weight"].T + self.weights[f"{name}_{layer}_bias"]
            )
            layer += 1
        return values

    def forward(self, numbers, ids):
        dense = self.mlp("bottom", numbers)
        vectors = [dense, *(self.table[ids[:, field]] for field in range(26))]
        if "crosses_0_0_weight" in self.weights:
            features = first = torch.cat(vectors, dim=1)
            for layer in range(3):
                v, w, b = (self.weights[f"crosses_{layer}_{name}"] for name in ("0_weight", "1_weight", "1_bias"))
                features = first * (features @ v.T @ w.T + b) + features
        else:
            products = [(vectors[i] * vectors[j]).sum(dim=1, keepdim=True) for i in range(27) for j in range(i)]
            features = torch.cat([dense, *products], dim=1)
        return torch.sigmoid(self.mlp("top", features) @ self.weights["output_weight"].T + self.weights["output_bias"])[
            :, 0
        ]


@pytest.fixture(scope="module")
def click_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("clicks") / "train.txt"
    clicks(1400, 0).to_pandas(integer_object_nulls=True).to_csv(path, sep="\t", header=False, index=False)
    return path


def learner_of(name, file, *overrides):
    recipe = load_recipe(CONFIGS / name, [f"data.train={file}", "data.split.days=7", *overrides])
    return recipe.model.learner(prepared(file.parent, **recipe.data.model_dump()), recipe.train)


@pytest.mark.parametrize(
    "overrides", [[], ["model.family=dcn", "model.cross_layers=3", "model.cross_rank=8"]], ids=["dlrm", "dcn"]
)
def test_the_forward_pass_and_an_update_are_the_published_ones(click_file, overrides):
    learner = learner_of("criteo-kaggle.yaml", click_file, *overrides)
    learner.table *= 30  # so that the products matter
    reference, rows = Published(learner), learner.data.rows("test")
    raw = clicks(1400, 0).to_pandas()[1200:1300].filter(like="I").fillna(0).clip(lower=0)
    numbers = torch.tensor(np.log1p(raw[sorted(raw, key=str.casefold)].to_numpy("float32")))
    np.testing.assert_allclose(learner.scores("test"), reference(numbers, torch.tensor(rows.ids)).detach(), atol=1e-6)

    batch = learner.batch(0, 0, 0)
    loss = nn.functional.binary_cross_entropy(reference(batch.numbers, batch.ids), batch.labels)
    loss.backward()
    torch.optim.SGD(reference.parameters(), 0.1).step()
    assert float(learner.step(batch, 0)) == pytest.approx(loss.item(), abs=1e-6)
    torch.testing.assert_close(learner.table, reference.table, atol=1e-6, rtol=0)
    for name, value in learner.network.named_parameters():
        torch.testing.assert_close(value, reference.weights[name.replace(".", "_")], atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("name", "first_layers"),
    [
        ("criteo-kaggle.yaml", [(512, 13), (512, 367)]),
        ("criteo-terabyte.yaml", [(512, 13), (512, 415)]),
        ("criteo-mlperf.yaml", [(512, 13), (1024, 479)]),
        ("criteo-mlperf-dcn.yaml", [(512, 13), (1024, 3456)]),
    ],
)
def test_each_criteo_recipe_builds_its_published_shape_and_takes_a_step(click_file, name, first_layers):
    learner = learner_of(name, click_file, "train.batch_size=64")
    assert [tuple(mlp[0].weight.shape) for mlp in (learner.network.bottom, learner.network.top)] == first_layers
    assert np.isfinite(float(learner.step(learner.batch(0, 0, 0), 0)))


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize(
    ("ignored", "model"), [([], {}), (["size", "visits"], {"top": []}), (["shop", "at"], {"embedding_dim": 5})]
)
def test_the_written_out_gradient_is_autograds(tmp_path, task, ignored, model):
    frame = planted(600, task=task).assign(w=np.arange(600) % 3 + 1)
    learner, _ = learner_for("dlrm", prepared(tmp_path, frame, weight="w", ignore=["tags", *ignored]), model)
    learner.table *= 30
    batch = learner.batch(0, 0, 0)
    ours, autograds = learner.gradients(batch, 0), GradientLearner.gradients(learner, batch, 0)
    assert learner.is_written_out and ours.loss == pytest.approx(autograds.loss.item(), rel=1e-5)
    torch.testing.assert_close([ours.rows, *ours.dense], [autograds.rows, *autograds.dense], atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("optimizer", ["adamw", "adagrad"])
def test_dense_updates_are_torchs_own(tmp_path, optimizer):
    learner, _ = learner_for("dcn", prepared(tmp_path, planted(600)), {"optimizer": optimizer}, learning_rate=0.01)
    copies = [nn.Parameter(value.detach().clone()) for value in learner.network.parameters()]
    theirs = (
        torch.optim.AdamW(copies, 0.01, weight_decay=0)
        if optimizer == "adamw"
        else torch.optim.Adagrad(copies, 0.01, eps=1e-8)
    )
    for step in range(3):
        batch = learner.batch(0, 0, step)
        for value, gradient in zip(copies, learner.gradients(batch, 0).dense, strict=True):
            value.grad = gradient.clone()
        theirs.step()
        learner.step(batch, 0)
    torch.testing.assert_close(list(learner.network.parameters()), copies, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("family", "model", "task", "ignored"),
    [
        ("dlrm", {}, "binary", []),
        ("dlrm", {"number_encoding": "plain"}, "multiclass", ["tags"]),
        ("dlrm", {}, "binary", ["tags", "shop", "at"]),
        ("dcn", {"cross_rank": "full"}, "regression", ["size", "visits"]),
        ("dcn", {}, "binary", ["shop", "at"]),
    ],
)
def test_onnx_gives_the_same_answers_for_any_number_of_rows(tmp_path, family, model, task, ignored):
    learner, _ = trained(
        family, prepared(tmp_path, planted(task=task), ignore=ignored), tmp_path / "run", model, epochs=1
    )
    predictor_of(family, learner, tmp_path / "model")
    score, rows, expected = OnnxScorer(tmp_path / "model"), learner.data.rows("test"), learner.scores("test")
    np.testing.assert_allclose(score(rows), expected, atol=1e-5, rtol=1e-6)
    np.testing.assert_allclose(score(rows[0:1]), expected[:1], atol=1e-5, rtol=1e-6)
