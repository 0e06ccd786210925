"""The linear family beside Vowpal Wabbit and scikit-learn, on generated clicks: passes and whole commands."""

import json
import math
import shutil
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.support.clicks import criteo_file, scratch_folder
from benchmarks.support.commands import TRAINSHED, peer_python, servers_up, timed
from benchmarks.support.library import prepared
from benchmarks.support.targets import note
from benchmarks.support.vowpal_text import vowpal_file
from trainshed.evaluation.metrics import evaluate
from trainshed.recipe.loading import make_recipe
from trainshed.training.checkpoints import Checkpoints
from trainshed.training.loop import fit

_FILES = {"criteo": criteo_file, "vw": vowpal_file}
_TEST = 200_000, 3
_ROUNDS = 3
# Chosen on the validation rows, where each is within 0.25% of the best logloss. Plain SGD is not.
_VOWPAL = {
    "AdaGrad": ["-b", "18", "--adaptive", "-l", "0.03"],
    "FTRL": ["-b", "18", "--ftrl", "--ftrl_alpha", "0.05", "--ftrl_beta", "1"],
}
_SKLEARN_RATE = "0.01"


def recipe_for(kind: str, rows: int, shards: int) -> dict:
    files = {"train": (rows, 0), "valid": (50_000, 2), "test": _TEST}
    data = {"format": kind, **{split: str(_FILES[kind](*which)) for split, which in files.items()}}
    return {"name": kind, "data": data, "model": {"family": "linear", "shards": shards}, "train": {"epochs": 1}}


def in_library(kind: str, rows: int, shards: int) -> tuple[float, float, float]:
    """Seconds from text to an exported model, seconds of a later pass, and the model's test logloss."""
    recipe = make_recipe(recipe_for(kind, rows, shards), [], Path.cwd(), {(): "benchmark"})
    with scratch_folder() as scratch:
        started, folder = time.perf_counter(), Path(scratch)
        learner = recipe.model.learner(data := prepared(recipe.data, folder), recipe.train)
        fit(learner, recipe.train, Checkpoints(folder / "checkpoints"), lambda metrics, update: None)
        learner.export(folder)
        seconds, labels = time.perf_counter() - started, data.rows("test").labels
        loss = evaluate(learner.target, learner.scores("test"), labels, np.ones(len(labels)))["logloss"]
        started = time.perf_counter()
        for update in range(learner.steps_per_epoch, 3 * learner.steps_per_epoch):
            learner.step(learner.batch(0, *divmod(update, learner.steps_per_epoch)), update)
        return seconds, (time.perf_counter() - started) / 2, loss


def vowpal(*arguments: str | Path) -> list[float]:
    """Seconds within the process, mean loss, seconds of the whole process, and peak MB."""
    timing = timed(peer_python(), "-m", "benchmarks.peers.vowpal", *arguments)
    return [*map(float, timing.output.split()), timing.seconds, timing.megabytes]


def vowpal_model(optimizer: str, rows: int, folder: Path) -> list[float]:
    """As `vowpal`, with the test logloss in place of the training loss."""
    metrics = vowpal("-d", vowpal_file(rows), "-f", folder / "model", "--predict_only_model", *_VOWPAL[optimizer])
    metrics[1] = vowpal("-t", "-i", folder / "model", "-d", vowpal_file(*_TEST))[1]
    return metrics


def vowpal_passes(optimizer: str, rows: int, folder: Path) -> tuple[float, float, float]:
    """As `in_library`. The first pass does not pay for writing the cache that the later one reads."""
    cached = "-d", vowpal_file(rows), "--cache_file", folder / "cache", *_VOWPAL[optimizer]
    if not (folder / "cache").exists():
        vowpal(*cached)
    seconds, loss, *_ = vowpal_model(optimizer, rows, folder)
    return seconds, vowpal(*cached)[0], loss


def sklearn_passes(rows: int) -> tuple[float, float, float]:
    """As `in_library`. It reads no text itself, so it competes in later passes alone."""
    files = criteo_file(rows), criteo_file(*_TEST)
    seconds, loss = timed(peer_python(), "-m", "benchmarks.peers.sklearn_sgd", *files, _SKLEARN_RATE).output.split()
    return math.inf, float(seconds), float(loss)


def library(folder: Path, rows: int = 2_000_000) -> None:
    peers = {f"Vowpal Wabbit, {name}": partial(vowpal_passes, name, rows, folder) for name in _VOWPAL}
    peers["scikit-learn"] = partial(sklearn_passes, rows)
    ours = {
        f"`{kind}` text, shards: {shards}": partial(in_library, kind, rows, shards)
        for kind, shards in (("criteo", 2), ("criteo", 1), ("vw", 2))
    }
    for kind in _FILES:
        in_library(kind, 1_000, 2)  # loads the kernels
    rounds = [{name: run() for name, run in (peers | ours).items()} for _ in range(_ROUNDS)]

    def ratio(name: str, at: int) -> float:
        return median(min(found[peer][at] for peer in peers) / found[name][at] for found in rounds)

    print(
        "| 2M rows | Text to model, s | Times the fastest peer | Later pass, s | The same | Logloss |\n"
        + "|---" * 6
        + "|"
    )
    for name, (_, _, loss) in rounds[0].items():
        cells = [f"{median(found[name][at] for found in rounds):.2f} | {ratio(name, at):.2f}" for at in (0, 1)]
        print(f"| {name} | {' | '.join(cells)} | {loss:.4f} |", flush=True)
    for kind in _FILES:
        for at, figure in enumerate(("text", "pass")):
            note(f"linear.{figure}_{kind}", ratio(f"`{kind}` text, shards: 2", at))
    one, eight = rounds[0]["`criteo` text, shards: 1"][2], in_library("criteo", rows, 8)[2]
    note("linear.shards", eight / one - 1)
    print(f"Eight shards: logloss {eight:.4f}, {eight / one - 1:+.2%} against one\n")


def _into_page_cache(path: Path) -> None:
    with path.open("rb") as stream:
        while stream.read(1 << 24):
            pass


def commands(folder: Path, rows: int = 20_000_000) -> None:
    _into_page_cache(vowpal_file(rows))
    peers = {name: vowpal_model(name, rows, folder) for name in _VOWPAL}
    theirs = min(seconds for _, _, seconds, _ in peers.values())
    print("| 20M rows | Seconds | Times the faster peer | Peak MB | Logloss |\n" + "|---" * 5 + "|")
    for name, (_, loss, seconds, megabytes) in peers.items():
        print(f"| Vowpal Wabbit, {name} | {seconds:.1f} | {theirs / seconds:.2f} | {megabytes:.0f} | {loss:.4f} |")
    with servers_up(folder):
        for kind in _FILES:
            (folder / "r.yaml").write_text(json.dumps(recipe := recipe_for(kind, rows, 2)))
            _into_page_cache(Path(recipe["data"]["train"]))
            ours = timed(*TRAINSHED, "train", "r.yaml", "--json", cwd=folder)
            loss = json.loads(ours.output)["metrics"]["test_logloss"]
            print(
                f"| `{kind}` text | {ours.seconds:.1f} | {theirs / ours.seconds:.2f} | {ours.megabytes:.0f} | {loss:.4f} |",
                flush=True,
            )
            note(f"linear.command_{kind}", theirs / ours.seconds)
            shutil.rmtree(folder / "home" / "cache")


if __name__ == "__main__":
    with scratch_folder() as scratch:
        for part in sys.argv[1:] or ("library", "commands"):
            {"library": library, "commands": commands}[part](Path(scratch))
