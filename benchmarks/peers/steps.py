"""Training steps of the Kaggle network with AdaGrad: Trainshed, TorchRec, and the matrix products alone."""

import tempfile
from itertools import cycle
from pathlib import Path
from statistics import median

import numba
import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks.peers.torchrec_dlrm import CONFIGURATIONS, Trainer
from benchmarks.support.clicks import criteo_file
from benchmarks.support.library import calls_per_second, prepared, stepper
from benchmarks.support.targets import note
from trainshed.recipe.loading import load_recipe

_LAYERS = [(13, 512), (512, 256), (256, 64), (64, 16), (367, 512), (512, 256), (256, 1)]
_ROUNDS = 7


def products(batch: int):
    """Each layer's forward product and its two backward ones, in NumPy, into buffers."""
    random = np.random.default_rng(0)
    layers = [[random.random(shape, np.float32) for shape in ((batch, i), (o, i), (batch, o)) * 2] for i, o in _LAYERS]

    def run() -> None:
        for inputs, weight, gradients, input_gradients, gradient, output in layers:
            np.matmul(inputs, weight.T, out=output)
            np.matmul(gradients.T, inputs, out=gradient)
            np.matmul(gradients, weight, out=input_gradients)

    return run


def torchrec_stepper(data, batch: int):
    rows = data.rows("train")[:500_000]
    own_ids = np.column_stack([np.unique(column, return_inverse=True)[1] for column in rows.ids.T])
    trainer = Trainer((own_ids.max(axis=0) + 1).tolist(), **CONFIGURATIONS["kaggle"])
    arrays = (torch.from_numpy(array).split(batch) for array in (rows.numbers, own_ids, rows.labels.astype("float32")))
    batches = cycle(list(zip(*arrays, strict=True))[:-1])
    return lambda: trainer.step(*next(batches))


def main() -> None:
    print(
        "| Batch | Threads | Ours | TorchRec | Products alone | Times TorchRec | Share of the floor |\n"
        + "|---" * 7
        + "|"
    )
    shares = []
    with tempfile.TemporaryDirectory() as scratch:
        for batch in (128, 2_048):
            overrides = [f"data.train={criteo_file(2_000_000)}", f"train.batch_size={batch}", "model.optimizer=adagrad"]
            recipe = load_recipe("configs/criteo-kaggle.yaml", [*overrides, "train.learning_rate=0.01"])
            data = prepared(recipe.data, Path(scratch))
            sides = stepper(recipe.model.learner(data, recipe.train)), torchrec_stepper(data, batch), products(batch)
            for threads in (1, 2):
                torch.set_num_threads(threads)
                numba.set_num_threads(threads)
                with threadpool_limits(threads):
                    # The first fifth of a second lets the other side's threads stop spinning.
                    rounds = [
                        [calls_per_second(side, 0.2) and batch * calls_per_second(side, 0.5) for side in sides]
                        for _ in range(_ROUNDS)
                    ]
                rates = " | ".join(f"{median(rates):,.0f}" for rates in zip(*rounds, strict=True))
                ratios = [median(found[0] / found[rival] for found in rounds) for rival in (1, 2)]
                print(f"| {batch} | {threads} | {rates} | {ratios[0]:.2f} | {ratios[1]:.0%} |", flush=True)
                note(f"steps.torchrec_{batch}_{threads}", ratios[0])
                if batch == 2_048:
                    shares.append(ratios[1])
    note("steps.floor", min(shares))


if __name__ == "__main__":
    main()
