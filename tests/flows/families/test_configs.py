"""Each shipped recipe trains, on generated files at its own paths. The demo's tests have the flights."""

import gzip
import shutil
from pathlib import Path

import pytest

import trainshed
from benchmarks.support.clicks import clicks
from tests.support import planted_events, planted_text, saved

CONFIGS = Path(__file__).parents[3] / "configs"
RECIPES = sorted(file.name for file in CONFIGS.glob("*.yaml") if not file.name.startswith("flights"))
# tests/flows/test_translation.py builds the teacher whole.
ONE_LAYER = ["model.encoder_depth=1", "model.decoder_depth=1", "model.ffn_dim=64", "train.accumulate.size=100 tokens"]


def criteo(folder):
    rows = clicks(3_000, 0).to_pandas(integer_object_nulls=True)
    for name, part in {"train.txt": rows, "day_0": rows[:2_000], "day_1": rows[2_000:]}.items():
        part.to_csv(folder / name, sep="\t", header=False, index=False)


def movielens(folder):
    events = [(user[1:], item, rating, 978_300_000) for rating, user, item, _ in planted_events(2_000).to_numpy()]
    users = [(user, 20 + user % 30, "MF"[user % 2], f"job{user % 5}", 10_000 + user % 7) for user in range(300)]
    files = {
        "ml-100k/u1.base": ("\t", events[400:]),
        "ml-100k/u1.test": ("\t", events[:400]),
        "ml-100k/u.user": ("|", users),
        "ml-100k/u.item": ("|", [(item, f"Film {item}", "", "", "", *[item % 2] * 19) for item in range(120)]),
        "ml-1m/ratings.dat": ("::", events),
        "ml-1m/users.dat": ("::", [(user, gender, age, *rest) for user, age, gender, *rest in users]),
        "ml-1m/movies.dat": ("::", [(item, f"Film {item}", f"Drama|Kind{item % 4}") for item in range(120)]),
    }
    for name, (separator, rows) in files.items():
        saved(folder, "".join(separator.join(map(str, row)) + "\n" for row in rows), name)


def translation(folder):
    names = {"multi30k/train.{}.gz": 300, "multi30k/val.{}.gz": 4, "multi30k/test_2016_flickr.{}.gz": 4}
    names |= {"corpus/train.{}.gz": 300, "corpus/valid.{}": 4, "corpus/test.{}": 4}
    for day, (name, rows) in enumerate(names.items()):
        pairs = planted_text(rows, day=day)
        for side, ending in zip(pairs, ("en", "de") if "multi" in name else ("src", "trg"), strict=True):
            text = "".join(f"{line}\n" for line in pairs[side]).encode()
            saved(folder, gzip.compress(text) if name.endswith(".gz") else text, name.format(ending))


@pytest.mark.slow
@pytest.mark.parametrize("name", RECIPES)
def test_it_trains_to_a_registered_model(project, name):
    globals()[name.removesuffix(".yaml").partition("-")[0]](project.folder)
    overrides = ["train.stop_after=2 updates", *ONE_LAYER * ("base" in name or "teacher" in name)]
    result = trainshed.train(shutil.copy(CONFIGS / name, project.folder), overrides)
    assert result.version == 1 and any(value is not None for value in result.metrics.values())
