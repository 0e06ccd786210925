"""A search with and without pruning, on the flights; and batch scoring of 10M generated clicks."""

import json
import re
import sys
import tempfile
from pathlib import Path

import trainshed
from benchmarks.clicks import FOLDER
from benchmarks.commands import TRAINSHED, servers_up, timed
from trainshed.demo import write_demo
from trainshed.tracking.client import mlflow_client

_SPACE = {
    "train.learning_rate": {"low": 1e-5, "high": 1e-1, "log": True},
    "model.embedding_dim": {"low": 4, "high": 32},
    "model.dropout": [0, 0.1, 0.3],
}
_TRIALS = 12


def pruning(folder: Path) -> None:
    """Both searches have one seed. A trial's time runs from the search's start to its own end."""
    recipe, found = write_demo(folder), {}
    for prunes in (False, True):
        tuning = json.dumps({"space": _SPACE, "trials": _TRIALS, "pruning": prunes})
        result = json.loads(
            timed(*TRAINSHED, "tune", recipe, f"tune={tuning}", f"name=pruning-{prunes}", "--json").output
        )
        with mlflow_client() as client:
            search = client.get_run(result["search_run_id"]).info
            trials = client.search_runs([search.experiment_id], f"tags.mlflow.parentRunId = '{search.run_id}'")
        found[prunes] = sorted(
            ((run.info.end_time - search.start_time) / 1_000, run.data.metrics.get("best_valid_logloss", 9))
            for run in trials
        )
    wanted = max(min(value for _, value in trials) for trials in found.values())
    print(
        f"| Pruning | Seconds for all trials | Best validation logloss | Seconds to {wanted:.4f} |\n" + "|---" * 4 + "|"
    )
    for prunes, trials in found.items():
        reached = next(seconds for seconds, value in trials if value <= wanted)
        print(
            f"| {prunes} | {trials[-1][0]:.0f} | {min(value for _, value in trials):.4f} | {reached:.0f} |", flush=True
        )


def scoring(folder: Path) -> None:
    recipe = write_demo(folder)
    trainshed.train(recipe, ["train.epochs=1"])
    months = [file.read_text().partition("\n") for file in sorted(folder.glob("flights/*.csv"))]
    with (folder / "many.csv").open("w") as stream:
        stream.writelines([f"{months[0][0]}\n", *(rows for _, _, rows in months * 31)])
    wanted = json.dumps({"input": "many.csv", "output": "scores.parquet", "keep": ["carrier", "scheduled_at"]})
    timing = timed(*TRAINSHED, "score", recipe, f"predict={wanted}")
    rows = re.search(r"[\d,]+", timing.output)[0]
    print(f"\nScoring {rows} rows in one file: {timing.seconds:.0f} s, {timing.megabytes:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=FOLDER) as scratch, servers_up(Path(scratch)):
        for part in sys.argv[1:] or ("pruning", "scoring"):
            globals()[part](Path(scratch))
