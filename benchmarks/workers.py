"""Two single-thread workers beside one at the same batch, what they exchange, and what a row takes on disk."""

import json
import os
import shutil
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path
from statistics import median

import psutil
import torch

from benchmarks.support.clicks import FOLDER, criteo_file, scratch_folder
from benchmarks.support.library import prepared, stepper
from benchmarks.support.targets import note
from benchmarks.translation import THREE_AND_THREE
from trainshed.recipe.loading import load_recipe
from trainshed.training.distributed.launch import launched
from trainshed.training.distributed.process_group import current_process_group
from trainshed.training.distributed.torch_group import work_in_process_group
from trainshed.training.settings import TrainSettings

_ROUNDS = 3
_CLICKS = [f"data.train={FOLDER}/clicks-500000-0.tsv", "data.split.days=7"]
_LARGER = ["data.vocabulary.size=8000", *(f"model.{own}" for own in THREE_AND_THREE)]
# The recipe, its overrides, and the updates to time.
_CASES = {
    "tiny": ("translation-tiny.yaml", [], 30),
    "larger": ("translation-tiny.yaml", _LARGER, 9),
    "larger_batch": ("translation-tiny.yaml", [*_LARGER, "model.batch_tokens=8000"], 3),
    "larger_fp32": ("translation-tiny.yaml", [*_LARGER, "model.precision=fp32"], 3),
    "terabyte": ("criteo-terabyte.yaml", _CLICKS, 15),
    "terabyte_sharded": ("criteo-terabyte.yaml", [*_CLICKS, "train.shard_table=true"], 15),
}


def _load(folder: Path, name: str):
    recipe = load_recipe(folder / _CASES[name][0], _CASES[name][1])
    return recipe, prepared(recipe.data, folder / "cache")


def measure(folder: Path) -> None:
    """Writes each case's seconds, bytes sent by a worker, and dense parameters, for an update."""
    process_group, found = current_process_group(), {}
    torch.set_num_threads(1)
    for name, (_, _, updates) in _CASES.items():
        recipe, data = _load(folder, name)
        step = stepper(learner := recipe.model.learner(data, recipe.train))
        for _ in range(updates // 3):
            step()
        process_group.agreed("ready")
        sent, started = psutil.net_io_counters(pernic=True)["lo"].bytes_sent, time.perf_counter()
        for _ in range(updates):
            step()
        seconds, sent = time.perf_counter() - started, psutil.net_io_counters(pernic=True)["lo"].bytes_sent - sent
        parameters = sum(value.numel() for value in learner.network.parameters())
        found[name] = seconds / updates, sent / updates / process_group.size, parameters
    if process_group.is_leader:
        (folder / "found.json").write_text(json.dumps(found))


def _round(folder: Path, workers: int) -> dict:
    launch = Path(tempfile.mkdtemp(dir=folder))
    with launched(__spec__.name, launch, TrainSettings(workers=workers, threads=workers)) as launcher:
        assert not launcher.wait(), next(launch.glob("*.log")).read_text()
    return json.loads((folder / "found.json").read_text())


def _bytes_in(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def main() -> None:
    os.environ["PYTHONPATH"] = str(Path.cwd())
    with scratch_folder() as scratch:
        folder, clicks = Path(scratch), criteo_file(500_000)
        (folder / "multi30k").symlink_to(Path(os.environ["TRAINSHED_TEST_DATA"]).absolute() / "multi30k")
        shutil.copytree("configs", folder, dirs_exist_ok=True)
        data = _load(folder, "terabyte")[1]
        rows = data.rows("train")
        encoded = sum(array.nbytes for array in rows.arrays().values()) / len(rows)
        parsed = _bytes_in(folder / "cache/ingested") / 500_000
        print(
            f"Bytes for a click: {clicks.stat().st_size / 500_000:.0f} raw, {parsed:.0f} parsed, {encoded:.0f} encoded"
        )
        before, rows = _bytes_in(folder / "cache/ingested"), _load(folder, "larger")[1].rows("train")
        pieces = rows.bag_sizes[:, 1].sum() + len(rows)
        parsed, encoded = (
            _bytes_in(folder / "cache/ingested") - before,
            sum(own.nbytes for own in rows.arrays().values()),
        )
        print(
            f"Bytes for a target piece, with its source: {parsed / pieces:.1f} parsed, {encoded / pieces:.1f} encoded"
        )
        _load(folder, "tiny")
        rounds = [(_round(folder, 1), _round(folder, 2)) for _ in range(_ROUNDS)]
    print("| Model | Dense parameters | One worker, ms | Two, ms | Ratio | MB sent by each |\n" + "|---" * 6 + "|")
    for name in _CASES:
        one, two = (1_000 * median(found[side][name][0] for found in rounds) for side in (0, 1))
        note(f"workers.{name}", ratio := median(alone[name][0] / both[name][0] for alone, both in rounds))
        _, sent, parameters = rounds[0][1][name]
        print(f"| {name} | {parameters:,} | {one:.0f} | {two:.0f} | {ratio:.2f} | {sent / 1e6:.1f} |")


if __name__ == "__main__":
    if sys.argv[1:]:
        work_in_process_group(lambda: measure(Path(sys.argv[1]).parent), Path(sys.argv[1]), "cpu", timedelta(minutes=5))
    main()
