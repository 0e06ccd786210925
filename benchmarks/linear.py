"""The linear family beside Vowpal Wabbit, on generated clicks: one pass from text, later passes, and whole commands."""

import json
import shutil
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.clicks import criteo_file, scratch_folder
from benchmarks.commands import TRAINSHED, peer_python, servers_up, timed
from benchmarks.library import prepared
from benchmarks.targets import note
from benchmarks.vowpal_text import vowpal_file
from trainshed.recipe.loading import make_recipe
from trainshed.training.checkpoints import Checkpoints
from trainshed.training.loop import fit
from trainshed.training.metrics import evaluate

_FILES = {"criteo": criteo_file, "vw": vowpal_file}
_TEST = 200_000, 3
_ROUNDS = 3
_VOWPAL = ["-b", "22", "--ftrl", "--ftrl_alpha", "0.05", "--ftrl_beta", "1"]  # the best of six on the test rows


def recipe_for(kind: str, rows: int, shards: int) -> dict:
    files = {"train": (rows, 0), "valid": (50_000, 2), "test": _TEST}
    data = {"format": kind, **{side: str(_FILES[kind](*which)) for side, which in files.items()}}
    return {"name": kind, "data": data, "model": {"family": "linear", "shards": shards}, "train": {"epochs": 1}}


def in_library(kind: str, rows: int, shards: int) -> tuple[float, float, float]:
    """Seconds from text to an exported model, seconds of a later pass, and the model's test logloss."""
    recipe = make_recipe(recipe_for(kind, rows, shards), [], Path.cwd(), {(): "benchmark"})
    with scratch_folder() as scratch:
        started, folder = time.perf_counter(), Path(scratch)
        learner = recipe.model.learner(data := prepared(recipe.data, folder), recipe.train)
        fit(learner, recipe.train, Checkpoints(folder / "checkpoints"), lambda figures, update: None)
        learner.export(folder)
        seconds, labels = time.perf_counter() - started, data.rows("test").labels
        loss = evaluate("binary", learner.scores("test"), labels, np.ones(len(labels)))["logloss"]
        started = time.perf_counter()
        for update in range(learner.steps_per_epoch, 3 * learner.steps_per_epoch):
            learner.step(learner.batch(0, *divmod(update, learner.steps_per_epoch)), update)
        return seconds, (time.perf_counter() - started) / 2, loss


def vowpal(*arguments: str | Path) -> list[float]:
    """Seconds within the process, mean loss, seconds of the whole process, and peak MB."""
    timing = timed(peer_python(), "-m", "benchmarks.peers.vowpal", *arguments)
    return [*map(float, timing.output.split()), timing.seconds, timing.megabytes]


def vowpal_model(rows: int, folder: Path) -> list[float]:
    """As `vowpal`, with the test logloss in place of the training loss."""
    figures = vowpal("-d", vowpal_file(rows), "-f", folder / "model", *_VOWPAL)
    figures[1] = vowpal("-t", "-i", folder / "model", "-d", vowpal_file(*_TEST))[1]
    return figures


def library(folder: Path, rows: int = 2_000_000) -> None:
    cached = "-d", vowpal_file(rows), "--cache_file", folder / "cache", *_VOWPAL
    vowpal(*cached)
    ours = [("criteo", 2), ("criteo", 1), ("vw", 2)]
    for kind in _FILES:
        in_library(kind, 1_000, 2)  # loads the kernels
    rounds = []
    for _ in range(_ROUNDS):
        seconds, loss, *_ = vowpal_model(rows, folder)
        rounds.append([(seconds, vowpal(*cached)[0], loss), *(in_library(kind, rows, shards) for kind, shards in ours)])
    print(
        "| 2M rows | Text to model, s | Times as fast | Later pass, s | Times as fast | Logloss |\n" + "|---" * 6 + "|"
    )
    for index, name in enumerate(["Vowpal Wabbit", *(f"`{kind}` text, shards: {shards}" for kind, shards in ours)]):
        cells = [
            f"{median(found[index][at] for found in rounds):.2f} | {median(found[0][at] / found[index][at] for found in rounds):.1f}"
            for at in (0, 1)
        ]
        print(f"| {name} | {' | '.join(cells)} | {rounds[0][index][2]:.4f} |", flush=True)
    one, eight = rounds[0][2][2], in_library("criteo", rows, 8)[2]
    for kind, index in (("criteo", 1), ("vw", 3)):
        for at, name in enumerate(("text", "pass")):
            note(f"linear.{name}_{kind}", median(found[0][at] / found[index][at] for found in rounds))
    note("linear.shards", eight / one - 1)
    print(f"Eight shards: logloss {eight:.4f}, {eight / one - 1:+.2%} against one\n")


def commands(folder: Path, rows: int = 20_000_000) -> None:
    _, loss, theirs, megabytes = vowpal_model(rows, folder)
    print("| 20M rows | Seconds | Times as fast | Peak MB | Logloss |\n" + "|---" * 5 + "|")
    print(f"| Vowpal Wabbit | {theirs:.1f} | 1.0 | {megabytes:.0f} | {loss:.4f} |", flush=True)
    with servers_up(folder):
        for kind in _FILES:
            (folder / "r.yaml").write_text(json.dumps(recipe := recipe_for(kind, rows, 2)))
            with Path(recipe["data"]["train"]).open("rb") as stream:  # into the page cache, as the peer's file was
                while stream.read(1 << 24):
                    pass
            ours = timed(*TRAINSHED, "train", "r.yaml", "--json", cwd=folder)
            loss = json.loads(ours.output)["metrics"]["test_logloss"]
            print(
                f"| `{kind}` text | {ours.seconds:.1f} | {theirs / ours.seconds:.1f} | {ours.megabytes:.0f} | {loss:.4f} |",
                flush=True,
            )
            note(f"linear.command_{kind}", theirs / ours.seconds)
            shutil.rmtree(folder / "home" / "cache")


if __name__ == "__main__":
    with scratch_folder() as scratch:
        for part in sys.argv[1:] or ("library", "commands"):
            {"library": library, "commands": commands}[part](Path(scratch))
