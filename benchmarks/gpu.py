"""The neural families on a GPU, on generated data. Needs neither Prefect nor MLflow.

Without one, it runs on the CPU at a small size, which only shows that it works.
"""

import tempfile
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.support.clicks import criteo_file
from benchmarks.support.library import calls_per_second, prepared, stepper
from benchmarks.support.targets import note
from trainshed.data.settings import DataSettings
from trainshed.models.registry import FAMILIES
from trainshed.models.transformer.network import Dropouts, Transformer
from trainshed.models.transformer.pairs import Pairs
from trainshed.training.settings import TrainSettings

_HAS_GPU = torch.cuda.is_available()
_SECONDS, _ROWS, _BATCHES = (5, 1_000_000, (2_048, 16_384)) if _HAS_GPU else (0.2, 20_000, (512,))
_KAGGLE = {"bottom": [512, 256, 64], "top": [512, 256], "number_encoding": "plain", "optimizer": "adagrad"}
_TEACHER = {"embedding_dim": 1_024, "encoder_depth": 6, "decoder_depth": 6, "heads": 8, "ffn_dim": 8_192}
_PIECES, _LENGTH = 32_000, 32


def eager_stepper(learner):
    """A baseline that we wrote: the same network, batches and precision, a sparse `nn.Embedding` and torch's AdaGrad."""
    table, updates = torch.nn.Embedding.from_pretrained(learner.table.clone(), freeze=False, sparse=True), count()
    optimizer = torch.optim.Adagrad([*learner.network.parameters(), table.weight], lr=0.01)

    def step() -> torch.Tensor:
        batch = learner.batch(0, *divmod(next(updates), learner.steps_per_epoch))
        optimizer.zero_grad()
        (loss := learner.loss(batch, table(batch.all_ids()))).backward()
        optimizer.step()
        return loss.detach()

    return step


def _rate(step) -> float:
    for _ in range(5):  # compiles
        loss = step()
    float(loss)
    return calls_per_second(step, _SECONDS)


def beside_eager(folder: Path) -> None:
    random = np.random.default_rng(0)
    events = {"user": random.zipf(1.2, _ROWS) % 50_000, "item": random.zipf(1.2, _ROWS) % 20_000}
    pd.DataFrame(events).assign(rating=random.integers(1, 6, _ROWS)).to_csv(folder / "events.csv", index=False)
    settings = {
        "dlrm": (DataSettings(train=str(criteo_file(_ROWS)), format="criteo"), _KAGGLE),
        "recommender": (
            DataSettings(train=str(folder / "events.csv"), user="user", item="item", label="rating"),
            {"architecture": "paddlerec", "only": "recall", "optimizer": "adagrad"},
        ),
    }
    print("| Family | Batch | Eager, examples/s | Ours | Ratio | With `train.compile` | Ratio |\n" + "|---" * 7 + "|")
    for name, (data_settings, model) in settings.items():
        data, family, ratios = prepared(data_settings, folder), FAMILIES[name](**model, precision="fp32"), []
        for size in _BATCHES:
            eager = _rate(eager_stepper(family.learner(data, TrainSettings(batch_size=size))))
            plain, compiled = (
                _rate(stepper(family.learner(data, TrainSettings(batch_size=size, compile=compiles))))
                for compiles in (False, True)
            )
            cells = " | ".join(f"{size * rate:,.0f} | {rate / eager:.1f}" for rate in (plain, compiled))
            print(f"| {name} | {size:,} | {size * eager:,.0f} | {cells} |", flush=True)
            ratios.append(plain / eager)
        if _HAS_GPU:
            note(f"gpu.{name}", min(ratios))


def teacher() -> None:
    """Marian's teacher on random pieces. Its work counts as six operations for each weight and piece."""
    from trainshed.models.transformer.learner import TransformerLearner  # needs sentencepiece
    from trainshed.models.transformer.shape import Layout
    from trainshed.training.torch.table import TablePlan

    shape = _TEACHER if _HAS_GPU else {"embedding_dim": 64}
    learner, layout = object.__new__(TransformerLearner), Layout(**shape, tied="all")
    learner.model = FAMILIES["transformer"](**shape, precision="bf16")

    def build() -> Transformer:
        return Transformer.random(layout, [_PIECES] * 2, Dropouts(0.1, 0.1), True)

    learner.start(TrainSettings(), learner.model, build, TablePlan())
    sentences, side = (1_024, 8_192) if _HAS_GPU else (8, 256)
    pieces = np.random.default_rng(0).integers(2, _PIECES, sentences * (_LENGTH - 1), np.int32)
    batch = Pairs.of(*[(pieces, np.full(sentences, _LENGTH - 1, np.int32))] * 2, device=learner.device)
    tokens = batch.tokens * _rate(lambda: learner.step(batch, 0))
    matrix = torch.randn(side, side, dtype=torch.bfloat16, device=learner.device)
    peak = 2 * side**3 * _rate(lambda: (matrix @ matrix)[0, 0])
    share = 6 * tokens * sum(value.numel() for value in learner.network.parameters()) / peak
    print(
        f"\nThe teacher: {tokens:,.0f} target pieces/s, {share:.0%} of the bf16 matrix rate of {peak / 1e12:.1f} TFLOP/s"
    )
    if _HAS_GPU:
        note("gpu.teacher", share)


if __name__ == "__main__":
    print(
        torch.cuda.get_device_name() if _HAS_GPU else "No CUDA device: a trial on the CPU, whose figures mean nothing"
    )
    with tempfile.TemporaryDirectory() as scratch:
        beside_eager(Path(scratch))
    teacher()
