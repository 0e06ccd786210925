"""Every interface on small and large inputs, and on shapes that nothing was tuned to. Generated data, one epoch."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import httpx
import numpy as np
import pandas as pd

import trainshed
from benchmarks.clicks import FOLDER
from benchmarks.commands import TRAINSHED, servers_up, timed
from tests.support import WORDS, planted, planted_events, planted_text
from trainshed.home import Home
from trainshed.tracking.client import mlflow_client
from trainshed.tracking.registry import logged_model_of


def wide(rows: int, day: int) -> pd.DataFrame:
    random = np.random.default_rng(day)
    numbers = {f"n{at}": random.normal(size=rows).round(2) for at in range(497)}
    ids = {f"c{at}": np.char.add("v", random.integers(20, size=rows).astype(str)) for at in range(497)}
    return pd.concat([planted(rows, day=day), pd.DataFrame(numbers | ids)], axis=1)


def many_classes(rows: int, day: int) -> pd.DataFrame:
    frame = planted(rows, day=day, shops=range(1_000))
    return frame.assign(y=frame["shop"].where(frame["size"] < 1, np.roll(frame["shop"], 1)).str.replace("s", "class "))


def events(rows: int, day: int) -> pd.DataFrame:
    return planted_events(rows, day=day, users=range(rows // 20), items=range(rows // 200 * 4))


def long_sentences(rows: int, day: int) -> pd.DataFrame:
    words = np.random.default_rng(day).choice(WORDS, (rows, 200))
    return pd.DataFrame({"source": map(" ".join, words), "target": map(" ".join, np.char.add(words, "u"))})


class Shape(NamedTuple):
    family: str
    make: Callable[..., pd.DataFrame]
    rows: int  # in each file
    files: int = 1
    versions: int = 0


SHAPES = {
    **{f"{family}, 2,000 rows": Shape(family, planted, 2_000) for family in ("linear", "dlrm", "dcn")},
    **{f"{family}, 3M rows": Shape(family, planted, 300_000, 10) for family in ("linear", "dlrm", "dcn")},
    "recommender, 6,000 events": Shape("recommender", events, 6_000),
    "recommender, 1M events": Shape("recommender", events, 100_000, 10),
    "transformer, 2,000 pairs": Shape("transformer", planted_text, 2_000),
    "transformer, 300,000 pairs": Shape("transformer", planted_text, 30_000, 10),
    "transformer, sentences of 200 words": Shape("transformer", long_sentences, 1_000),
    **{f"{family}, 1,000 columns": Shape(family, wide, 10_000) for family in ("linear", "dlrm", "dcn")},
    **{f"{family}, 1,000 classes": Shape(family, many_classes, 50_000) for family in ("linear", "dlrm")},
    "dlrm, 1,000 files": Shape("dlrm", planted, 200, 1_000),
    "dlrm, 500 versions": Shape("dlrm", planted, 2_000, versions=500),
}
_DATA = {
    "recommender": {"label": "y", "user": "user", "item": "item", "time": "at"},
    "transformer": {"split": {"valid": 0.005, "test": 0.005}, "max_length": 512},
}
_SMALL_TRANSFORMER = {"embedding_dim": 32, "encoder_depth": 1, "decoder_depth": 1, "ffn_dim": 64, "warmup_updates": 30}


def write_project(name: str, shape: Shape, folder: Path) -> Path:
    """With `new.csv`, which the recipe does not see yet."""
    (folder / "data").mkdir(parents=True)
    for day in range(shape.files):
        shape.make(rows=shape.rows, day=day).to_csv(folder / f"data/{day}.csv", index=False)
    shape.make(rows=shape.rows, day=shape.files).to_csv(folder / "new.csv", index=False)
    recipe = {
        "name": name,
        "data": {"train": "data", **_DATA.get(shape.family, {"label": "y", "time": "at"})},
        "model": {"family": shape.family, **(_SMALL_TRANSFORMER if shape.family == "transformer" else {})},
        "train": {"epochs": 1},
        "retrain": {"quiet_period": "0 seconds", "min_new_rows": 100},
        "retention": {"versions": 1_000},
    }
    (path := folder / "recipe.yaml").write_text(json.dumps(recipe))
    return path


def _add_versions(name: str, count: int) -> None:
    """So many runs, and versions that all have the first one's files."""
    with mlflow_client() as client:
        first = client.get_model_version(name, "1")
        experiment, model = client.get_run(first.run_id).info.experiment_id, logged_model_of(client, first.run_id)
        for _ in range(count - 1):
            client.set_terminated(client.create_run(experiment, tags={"trainshed.training": "true"}).info.run_id)
            client.create_model_version(name, first.source, first.run_id, {"outcome": "rejected"}, model_id=model)


def _seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def _press_run(name: str) -> None:
    """What the button in Prefect's UI does, until the run shows as ended."""
    with httpx.Client(base_url=f"{Home.current().addresses().prefect}/api", timeout=60) as api:
        deployment = api.get(f"/deployments/name/retrain/{name}").json()["id"]
        run = api.post(f"/deployments/{deployment}/create_flow_run", json={}).json()["id"]
        while (state := api.get(f"/flow_runs/{run}").json().get("state_type")) != "COMPLETED":
            assert state not in ("FAILED", "CRASHED")
            time.sleep(0.1)


def _served_ms(name: str, request: list[dict]) -> float:
    with subprocess.Popen([*TRAINSHED, "serve", name, "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            with httpx.Client(timeout=60) as client:
                post = partial(client.post, server.stdout.readline().split()[-1], json={"dataframe_records": request})
                return 1_000 * median(_seconds(lambda: post().raise_for_status()) for _ in range(11))
        finally:
            server.terminate()


def measure(name: str, shape: Shape, folder: Path) -> list[str]:
    def command(*arguments: str) -> float:
        return timed(*TRAINSHED, *arguments, cwd=folder).seconds

    trained = timed(*TRAINSHED, "train", "recipe.yaml", cwd=folder)
    trainshed.promote(name, 1)  # one epoch may not pass the gate
    _add_versions(name, shape.versions)
    frame = pd.read_csv(folder / "new.csv", nrows=100 if shape.family == "transformer" else None)
    frame.to_csv(folder / "asked.csv", index=False)
    seconds = [
        trained.seconds,
        command("predict", name, "asked.csv", "-o", "out.parquet"),
        command("test", name, "--data", "asked.csv"),
        _seconds(partial(trainshed.load(name).predict, frame)),
    ]
    (folder / "new.csv").rename(folder / "data/new.csv")
    seconds += [_seconds(partial(_press_run, name)), command("retrain", "recipe.yaml"), command("status", name)]
    served = _served_ms(name, json.loads(frame[:1].to_json(orient="records")))
    return [f"{trained.megabytes:,.0f}", *(f"{own:.1f}" for own in seconds), f"{served:.1f}"]


def main() -> None:
    chosen = [title for title in SHAPES if not sys.argv[1:] or any(word in title for word in sys.argv[1:])]
    titles = "`train`, MB | `train` | `predict` | `test` | Python | `retrain`, UI | unchanged | `status` | served, ms"
    print(f"| Shape | {titles} |\n" + "|---" * 10 + "|")
    with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
        os.chdir(scratch)
        recipes = [write_project(f"s{at}", SHAPES[title], Path(scratch, f"s{at}")) for at, title in enumerate(chosen)]
        with servers_up(Path(scratch), *recipes):
            for title, recipe in zip(chosen, recipes, strict=True):
                print(
                    f"| {title} | {' | '.join(measure(recipe.parent.name, SHAPES[title], recipe.parent))} |", flush=True
                )


if __name__ == "__main__":
    main()
