"""The default recommender through whole commands: its quality on MovieLens, and its size on 10M generated events."""

import json
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import trainshed
from benchmarks.support.clicks import FOLDER, scratch_folder
from benchmarks.support.commands import TRAINSHED, servers_up, timed
from benchmarks.support.movielens import source, write_split
from benchmarks.support.targets import note
from trainshed.runtime.storage import publishing

_EVENTS, _USERS, _ITEMS, _TOPICS = 10_000_000, 500_000, 200_000, 500
_PENALTIES = (100, 200, 500, 1_000, 2_000)


def _ranking(top: pd.DataFrame, held_out: pd.DataFrame) -> tuple[float, float]:
    """NDCG@10 and recall@10 of each user's `top` ten, where a rating of 4 or more is a hit."""
    liked = held_out[held_out.rating >= 4]
    discounts, counts, hits = 1 / np.log2(np.arange(2, 12)), liked.groupby("user").size(), top.merge(liked)
    gains = pd.Series(discounts[hits["rank"] - 1]).groupby(hits.user).sum().reindex(counts.index, fill_value=0)
    ndcg = (gains / discounts.cumsum()[counts.clip(upper=10) - 1]).mean()
    return ndcg, (hits.groupby("user").size() / counts).fillna(0).mean()


def _ease(events: pd.DataFrame, penalty: float) -> pd.DataFrame:
    """A baseline that we wrote: each user's top ten unseen items by EASE, a ridge regression of items on items."""
    seen = pd.crosstab(events.user, events.item)
    matrix = seen.to_numpy(float)
    inverse = np.linalg.inv(matrix.T @ matrix + penalty * np.eye(matrix.shape[1]))
    scores = (seen - matrix @ inverse / inverse.diagonal()).where(seen == 0).stack()
    ranks = scores.groupby("user").rank(method="first", ascending=False)
    return ranks[ranks <= 10].astype(int).rename("rank").reset_index()


def _baseline(train: pd.DataFrame, test: pd.DataFrame) -> None:
    valid = train.sample(frac=0.1, random_state=0)
    penalty = max(_PENALTIES, key=lambda own: _ranking(_ease(train.drop(valid.index), own), valid)[0])
    print(
        "EASE, penalty {}: NDCG@10 {:.4f}, recall@10 {:.4f}\n".format(penalty, *_ranking(_ease(train, penalty), test))
    )


def movielens(folder: Path) -> None:
    """The figures are worked out here from the model's answers, and not taken from its run."""
    write_split(source(), folder / "ml-100k")
    shutil.copy("configs/movielens.yaml", folder)
    train, test = (
        pd.read_csv(folder / f"ml-100k/u1.{split}", sep="\t", names=["user", "item", "rating", "time"])
        for split in ("base", "test")
    )
    _baseline(train, test)
    print("| Seed | Seconds | NDCG@10 | Recall@10 | RMSE |\n" + "|---" * 5 + "|")
    found = []
    for seed in range(3):
        timing = timed(*TRAINSHED, "train", "movielens.yaml", f"train.seed={seed}", "--json", cwd=folder)
        model = trainshed.load(json.loads(timing.output)["model_uri"])
        ndcg, recall = _ranking(model.predict(test[["user"]].drop_duplicates()), test)
        rmse = np.sqrt(((model.predict(test[["user", "item"]]).prediction - test.rating) ** 2).mean())
        print(f"| {seed} | {timing.seconds:.0f} | {ndcg:.4f} | {recall:.4f} | {rmse:.4f} |", flush=True)
        found.append((ndcg, rmse))
    for name, figure in zip(("ndcg", "rmse"), np.mean(found, axis=0), strict=True):
        note(f"recommender.{name}", figure)


def event_file() -> Path:
    """Each user has two topics, and meets their items by Zipf's law. Ratings follow biases and the topic."""
    if not (path := FOLDER / "events.csv").exists():
        random = np.random.default_rng(0)
        activity = random.lognormal(0, 1, _USERS)
        users = np.append(np.arange(_USERS), random.choice(_USERS, _EVENTS - _USERS, p=activity / activity.sum()))
        is_second, size = random.integers(2, size=_EVENTS), _ITEMS // _TOPICS
        topics = (random.random((_USERS, 2)) ** 2 * _TOPICS).astype(int)[users, is_second]
        items = topics * size + ((size + 1) ** random.random(_EVENTS)).astype(int) - 1
        items = np.where(random.random(_EVENTS) < 0.2, random.integers(_ITEMS, size=_EVENTS), items)
        liking = 3.8 - 0.5 * is_second + random.normal(0, 0.4, _USERS)[users] + random.normal(0, 0.5, _ITEMS)[items]
        ratings = random.normal(liking, 0.7).round().clip(1, 5).astype(np.int8)
        with publishing(path) as draft:
            pyarrow.csv.write_csv(
                pa.table({"user": users, "item": items, "rating": ratings}).take(random.permutation(_EVENTS)), draft
            )
    return path


def large(folder: Path) -> None:
    data = {"train": str(event_file()), "user": "user", "item": "item", "label": "rating"}
    (folder / "large.yaml").write_text(json.dumps({"name": "large", "data": data, "model": {"family": "recommender"}}))
    timing = timed(*TRAINSHED, "train", "large.yaml", "--json", cwd=folder)
    model, seconds = trainshed.load("large"), []
    for user in np.random.default_rng(0).integers(_USERS, size=1_020).tolist():
        started = time.perf_counter()
        model.predict_records([{"user": user}])
        seconds.append(time.perf_counter() - started)
    median, p99 = 1_000 * np.percentile(seconds[20:], [50, 99])
    note("recommender.memory", timing.megabytes)
    note("recommender.top", p99)
    started = time.perf_counter()
    model.predict(pd.DataFrame({"user": range(5_000)}))
    print(f"\n10M events: {timing.seconds:.0f} s, {timing.megabytes:.0f} MB; {json.loads(timing.output)['reason']}")
    print(
        f"Top ten: median {median:.1f} ms, p99 {p99:.1f} ms; {5_000 / (time.perf_counter() - started):,.0f} users/s in bulk"
    )


if __name__ == "__main__":
    with scratch_folder() as scratch, servers_up(Path(scratch)):
        for part in sys.argv[1:] or ("movielens", "large"):
            {"movielens": movielens, "large": large}[part](Path(scratch))
