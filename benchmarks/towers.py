"""PaddleRec's recall model on MovieLens slots, beside the same in Paddle and in PyTorch: five epochs, all in float32."""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.support.commands import older_peer_python, timed
from benchmarks.support.movielens import SLOTS, source, write_slots
from benchmarks.support.targets import note

_EPOCHS = 5
_SEEDS = {"Trainshed": 3, "torch": 3, "paddle": 1}


def ours(folder: Path, batch: int, epochs: int, seed: int) -> None:
    """Prints as the peers do."""
    from benchmarks.support.library import prepared
    from trainshed.recipe.loading import make_recipe

    data = {"format": "slots", "slots": SLOTS, "user": "userid", "item": "movieid", "label": "label", "min_count": 1}
    data |= {"users": {"multi_valued": SLOTS[3:6]}, "items": {"multi_valued": SLOTS[7:9]}}
    data |= {split: split for split in ("train", "valid", "test")}
    model = {"family": "recommender", "architecture": "paddlerec", "only": "recall", "precision": "fp32"}
    recipe = make_recipe(
        {"name": "towers", "data": data, "model": model, "train": {"batch_size": batch, "seed": seed}}, [], folder, {}
    )
    learner = recipe.model.learner(found := prepared(recipe.data, folder / "cache"), recipe.train)
    learner.step(learner.batch(seed, 0, 0), 0)  # loads the kernels
    started = time.perf_counter()
    for epoch in range(epochs):
        for position in range(learner.steps_per_epoch):
            learner.step(learner.batch(seed, epoch, position), position)
    rate = epochs * len(found.rows("train")) / (time.perf_counter() - started)
    print(rate, ((learner.scores("test") - found.rows("test").labels) ** 2).mean() ** 0.5)


def main() -> None:
    print("| Batch | Trainer | Samples/s | Ours is | Test RMSE | Peak MB |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        write_slots(source(), folder := Path(scratch))
        shutil.copytree(folder / "test", folder / "valid")
        for batch in ("128", "2048"):
            commands = {"Trainshed": [sys.executable, "-m", __spec__.name]}
            for name, python in (("torch", sys.executable), ("paddle", older_peer_python())):
                commands[name] = [python, "-m", "benchmarks.peers.towers", name]
            rates = []
            for name, command in commands.items():
                timings = [timed(*command, folder, batch, str(_EPOCHS), str(seed)) for seed in range(_SEEDS[name])]
                rate, rmse = np.mean([list(map(float, timing.output.split()[-2:])) for timing in timings], axis=0)
                rates.append(rate)
                peak = max(timing.megabytes for timing in timings)
                if (name, batch) == ("Trainshed", "128"):  # the run that parses
                    note("towers.memory", peak)
                print(
                    f"| {batch} | {name} | {rate:,.0f} | {rates[0] / rate:.2f} | {rmse:.4f} | {peak:.0f} |", flush=True
                )
            note(f"towers.{batch}", rates[0] / max(rates[1:]))


if __name__ == "__main__":
    ours(Path(sys.argv[1]), *map(int, sys.argv[2:])) if sys.argv[1:] else main()
