"""Every interface on small and large inputs, and on shapes that nothing was tuned to. Generated data, one epoch."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import httpx
import numpy as np
import pandas as pd

import trainshed
from benchmarks.support.clicks import scratch_folder
from benchmarks.support.commands import TRAINSHED, press_run, seconds_of, servers_up, timed
from tests.support import SMALL, WORDS, planted, planted_events, planted_text
from trainshed.tracking.client import mlflow_client
from trainshed.tracking.registry.versions import logged_model_of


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


_TABULAR = ("linear", "dlrm", "dcn", "custom")
SHAPES = {
    **{f"{family}, 2,000 rows": Shape(family, planted, 2_000) for family in _TABULAR},
    **{f"{family}, 3M rows": Shape(family, planted, 300_000, 10) for family in _TABULAR},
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
_MODELS = {
    "custom": SMALL["custom"],
    "transformer": {"embedding_dim": 32, "encoder_depth": 1, "decoder_depth": 1, "ffn_dim": 64, "warmup_updates": 30},
}


def write_project(name: str, shape: Shape, folder: Path) -> Path:
    """With `new.csv`, which the recipe does not see yet."""
    (folder / "data").mkdir(parents=True)
    for day in range(shape.files):
        shape.make(rows=shape.rows, day=day).to_csv(folder / f"data/{day}.csv", index=False)
    (new := shape.make(rows=shape.rows, day=shape.files)).to_csv(folder / "new.csv", index=False)
    new[: 100 if shape.family == "transformer" else None].to_csv(folder / "asked.csv", index=False)
    recipe = {
        "name": name,
        "data": {"train": "data", **_DATA.get(shape.family, {"label": "y", "time": "at"})},
        "model": {"family": shape.family, **_MODELS.get(shape.family, {})},
        "train": {"epochs": 1},
        "retrain": {"quiet_period": "0 seconds", "min_new_rows": 100},
        "retention": {"versions": 1_000},
        "predict": {"input": "asked.csv", "output": "scored.parquet"},
        "tune": {"trials": 3, "space": {"train.seed": [1, 2, 3]}},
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


def _served_ms(name: str, request: list[dict]) -> float:
    with subprocess.Popen([*TRAINSHED, "serve", name, "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            with httpx.Client(timeout=60) as client:
                post = partial(client.post, server.stdout.readline().split()[-1], json={"dataframe_records": request})
                return 1_000 * median(seconds_of(lambda: post().raise_for_status()) for _ in range(11))
        finally:
            server.terminate()


def _command(folder: Path, *arguments: str) -> float:
    return timed(*TRAINSHED, *arguments, cwd=folder).seconds


def daily_work(name: str, shape: Shape, folder: Path) -> dict[str, str]:
    command, frame = partial(_command, folder), pd.read_csv(folder / "asked.csv")
    trained = timed(*TRAINSHED, "train", "recipe.yaml", cwd=folder)
    trainshed.promote(name, 1)  # one epoch may not pass the gate
    _add_versions(name, shape.versions)
    metrics = {
        "`train`": trained.seconds,
        "`predict`": command("predict", name, "asked.csv", "-o", "out.parquet"),
        "`test`": command("test", name, "--data", "asked.csv"),
        "Python": seconds_of(partial(trainshed.load(name).predict, frame)),
    }
    (folder / "new.csv").rename(folder / "data/new.csv")
    metrics |= {
        "`retrain`, UI": seconds_of(partial(press_run, "retrain", name)),
        "unchanged": command("retrain", "recipe.yaml"),
        "`status`": command("status", name),
        "Served, ms": _served_ms(name, json.loads(frame[:1].to_json(orient="records"))),
    }
    return {"`train`, MB": f"{trained.megabytes:,.0f}"} | {title: f"{own:.1f}" for title, own in metrics.items()}


def occasional_work(name: str, shape: Shape, folder: Path) -> dict[str, str]:
    """After `daily_work`. A cell is empty where the command is not for the family."""
    command, is_table = partial(_command, folder), shape.family in _TABULAR
    metrics = {
        "`init`": is_table and command("init", "data", "--label", "y", "-o", "first.yaml"),
        "`score`": command("score", "recipe.yaml"),
        "the same, UI": seconds_of(partial(press_run, "score", name)),
        "`test --run`": command("test", "--run", name),
        "`crossvalidate`": is_table and command("crossvalidate", "recipe.yaml", "--folds", "3"),
        "`tune`": command("tune", "recipe.yaml"),
        "`loadtest`": is_table and command("loadtest", name, "--duration", "1000"),
        "`promote`": command("promote", name, "2"),
        "`rollback`": command("rollback", name),
    }
    return {title: f"{own:.1f}" if own else "" for title, own in metrics.items()}


def main() -> None:
    chosen = [title for title in SHAPES if not sys.argv[1:] or any(word in title for word in sys.argv[1:])]
    with scratch_folder() as scratch:
        os.chdir(scratch)
        recipes = [write_project(f"s{at}", SHAPES[title], Path(scratch, f"s{at}")) for at, title in enumerate(chosen)]
        with servers_up(Path(scratch), *recipes):
            for measure in (daily_work, occasional_work):
                for title, recipe in zip(chosen, recipes, strict=True):
                    cells = {"Shape": title} | measure(recipe.parent.name, SHAPES[title], recipe.parent)
                    if title == chosen[0]:
                        print(f"\n| {' | '.join(cells)} |\n{'|---' * len(cells)}|")
                    print(f"| {' | '.join(cells.values())} |", flush=True)


if __name__ == "__main__":
    main()
