"""Generated tables, and the library's stages without Prefect or MLflow."""

import time
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd

from trainshed.data.files import identify
from trainshed.data.ingest import ingest, ingest_all
from trainshed.data.settings import DataSettings
from trainshed.kinds.registry import kind_of
from trainshed.models.registry import FAMILIES
from trainshed.runtime.reading import ReadSettings
from trainshed.training.checkpoints import Checkpoints
from trainshed.training.loop import fit
from trainshed.training.settings import TrainSettings


def planted(rows=3000, seed=0, task="binary", day=0, shops=range(20)):
    """One day's rows, whose label depends on a number, an id, a list and the hour."""
    random = np.random.default_rng([seed, day])
    shop, size = random.choice(list(shops), rows), random.normal(size=rows).round(3)
    tags = random.random((rows, 4)) < 0.3
    seconds = np.sort(random.integers(86_400, size=rows))
    signal = 1.5 * size + 1.5 * np.sin(shop * 2.0) + 1.5 * tags[:, 0] + 1.0 * (seconds > 43_200) - 1
    noisy = signal + random.logistic(size=rows)
    labels = {
        "binary": (noisy > 0).astype(int),
        "multiclass": np.array(["low", "mid", "high"])[np.digitize(noisy, [-1.5, 1.5])],
        "regression": (1000 + 50 * (signal + 0.3 * random.normal(size=rows))).round(2),
    }
    return pd.DataFrame(
        {
            "y": labels[task],
            "at": (pd.Timestamp("2024-01-01") + pd.to_timedelta(day * 86_400 + seconds, "s")).astype(str),
            "shop": [f"s{value}" for value in shop],
            "size": size,
            "visits": random.poisson(3, rows),
            "tags": ["|".join(f"t{index}" for index in np.flatnonzero(row)) or None for row in tags],
        }
    )


EVENTS = {"user": "user", "item": "item"}


def planted_events(rows=6000, seed=0, day=0, users=range(300), items=range(120)):
    """One day's ratings. Users mostly meet items of their own group of four, and like those with small numbers."""
    random = np.random.default_rng([seed, day])
    user, item = random.choice(list(users), rows), random.choice(list(items), rows)
    item = np.where(random.random(rows) < 0.85, item - item % 4 + user % 4, item)
    liking = 4.2 - item % 40 / 20 + 0.5 * (user % 3 - 1) + random.normal(0, 0.4, rows)
    seconds = day * 86_400 + np.sort(random.integers(86_400, size=rows))
    frame = {"y": liking.round().clip(1, 5).astype(int), "user": [f"u{number}" for number in user], "item": item}
    return pd.DataFrame(frame).assign(at=(pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s")).astype(str))


TEXT = {"format": "parallel", "label": None, "time": None}
# The usual transformer is too large for a test.
SMALL = {
    "auto": {"folds": 2},
    "custom": {"network": f"{Path(__file__).parent}/networks/plain.py:Plain"},
    "transformer": {
        "embedding_dim": 32,
        "encoder_depth": 1,
        "decoder_depth": 1,
        "heads": 2,
        "ffn_dim": 64,
        "dropout": 0.0,
        "warmup_updates": 30,
        "beam_size": 2,
        "precision": "fp32",
    },
}
WORDS = ["cat", "dog", "bird", "fish", "red", "blue", "big", "old", "runs", "sees", "eats", "likes", "one", "two"]


def planted_text(rows=2500, seed=0, day=0, words=WORDS):
    """Sentences of distinct words, which the other language spells backwards."""
    random = np.random.default_rng([seed, day])
    sources = [" ".join(random.permutation(words)[: random.integers(4, 7)]) for _ in range(rows)]
    return pd.DataFrame(
        {"source": sources, "target": [" ".join(f"{word[::-1]}u" for word in text.split()) for text in sources]}
    )


def example_for(family, **options):
    """Rows that suit the family, and the data settings that they need."""
    plant, settings = {"table": (planted, {}), "events": (planted_events, EVENTS), "text": (planted_text, TEXT)}[
        FAMILIES[family].TAKES
    ]
    return plant(**options), settings


def saved(folder, content, name="data.csv"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, pd.DataFrame):
        content.to_csv(path, index=False)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def table_of(folder, content, name="data.csv", **reading):
    file = identify(saved(folder, content, name), "train", folder / ".digests")
    return ingest(file, ReadSettings(**reading), folder / ".cache").parts()[0].table()


def selected(folder, champion=None, now=None, enough=100, **settings):
    settings = DataSettings(**{"train": str(folder / "*.csv"), "label": "y", **settings})
    sources = ingest_all(settings, folder / ".cache/ingested")
    return kind_of(settings).preparation.select(sources, settings, champion, now or time.time(), enough), settings


def prepared(folder, content=None, parent=None, **settings):
    if content is not None:
        saved(folder, content)
    return prepare(*selected(folder, **settings), folder / ".cache", parent)


def prepare(selection, settings, cache, parent=None):
    return kind_of(settings).preparation.prepare(selection, settings, cache, parent)


def learner_for(family, data, model=None, **train):
    settings = TrainSettings(**{"epochs": 6, **train})
    return FAMILIES[family](**SMALL.get(family, {}) | (model or {})).learner(data, settings), settings


def trained(family, data, folder, model=None, **train):
    learner, settings = learner_for(family, data, model, **train)
    return learner, fit(learner, settings, Checkpoints(folder, 2), lambda metrics, update: None)


def predictor_of(family, learner, folder):
    folder.mkdir()
    learner.export(folder)
    return import_module(FAMILIES[family](**SMALL.get(family, {})).module("predictor"))._load_pyfunc(str(folder))


def assert_same_arrays(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_array_equal(ours[name], theirs[name], err_msg=name)
