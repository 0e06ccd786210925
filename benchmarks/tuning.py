"""A search with and without pruning, on the flights; and batch scoring of them 31 times over."""

import json
import re
import sys
from pathlib import Path
from statistics import median

import yaml

import trainshed
from benchmarks.support.clicks import scratch_folder
from benchmarks.support.commands import TRAINSHED, servers_up, timed
from benchmarks.support.targets import note
from trainshed.cli.demo import write_demo
from trainshed.tracking.client import mlflow_client

_SPACE = {
    "train.learning_rate": {"low": 1e-5, "high": 1e-1, "log": True},
    "model.embedding_dim": {"low": 4, "high": 32},
    "model.dropout": [0, 0.1, 0.3],
}
_TRIALS = {False: 16, True: 48}  # by whether they are pruned: about the same time


def _flights(folder: Path) -> Path:
    """The demo's cut-off dates, with `dlrm` on plain columns."""
    fields = yaml.safe_load((recipe := write_demo(folder)).read_text())
    fields["data"] |= {"crosses": [], "ignore": ["temp", "dewp", "pressure", "wind_dir"]}
    recipe.write_text(yaml.safe_dump(fields | {"model": {"family": "dlrm"}}))
    return recipe


def _search(recipe: Path, prunes: bool, seed: int) -> list[tuple[float, float]]:
    """Each trial's end, in seconds from the search's start, and its validation logloss."""
    tuning = json.dumps({"space": _SPACE, "trials": _TRIALS[prunes], "pruning": prunes})
    overrides = f"tune={tuning}", f"name=pruning-{prunes}-{seed}", f"train.seed={100 * seed}"
    result = json.loads(timed(*TRAINSHED, "tune", recipe, *overrides, "--json").output)
    with mlflow_client() as client:
        search = client.get_run(result["search_run_id"]).info
        trials = client.search_runs([search.experiment_id], f"tags.mlflow.parentRunId = '{search.run_id}'")
    return sorted(
        ((run.info.end_time - search.start_time) / 1_000, run.data.metrics.get("best_valid_logloss", 9))
        for run in trials
    )


def pruning(folder: Path) -> None:
    recipe = _flights(folder)
    print("| Seed | Pruning | Seconds | Best logloss | Seconds to the worse of the two |\n" + "|---" * 5 + "|")
    ratios = []
    for seed in range(3):
        found = {prunes: _search(recipe, prunes, seed) for prunes in _TRIALS}
        wanted = max(min(value for _, value in trials) for trials in found.values())
        times = []
        for prunes, trials in found.items():
            reached, best = (
                next(seconds for seconds, value in trials if value <= wanted),
                min(value for _, value in trials),
            )
            print(f"| {seed} | {prunes} | {trials[-1][0]:.0f} | {best:.4f} | {reached:.0f} |", flush=True)
            times.append(reached)
        ratios.append(times[0] / times[1])
    note("tuning.pruning", median(ratios))


def scoring(folder: Path) -> None:
    recipe = _flights(folder)
    trainshed.train(recipe, ["train.epochs=1"])
    months = [file.read_text().partition("\n") for file in sorted(folder.glob("flights/*.csv"))]
    with (folder / "many.csv").open("w") as stream:
        stream.writelines([f"{months[0][0]}\n", *(rows for _, _, rows in months * 31)])
    for file in ("flights/2013-01.csv", "many.csv"):
        wanted = json.dumps({"input": file, "output": "scores.parquet", "keep": ["carrier", "scheduled_at"]})
        timing = timed(*TRAINSHED, "score", recipe, f"predict={wanted}")
        rows = re.search(r"[\d,]+", timing.output)[0]
        print(f"Scoring {rows} rows in one file: {timing.seconds:.0f} s, {timing.megabytes:.0f} MB")
    note("tuning.memory", timing.megabytes)


if __name__ == "__main__":
    with scratch_folder() as scratch, servers_up(Path(scratch)):
        for part in sys.argv[1:] or ("pruning", "scoring"):
            globals()[part](Path(scratch))
