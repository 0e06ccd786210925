"""Each way in which an export breaks is named, and what merely looks like it is let through."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.support.champions import Champion
from tests.support import planted, saved
from trainshed.data.ingest import ingest_all
from trainshed.data.settings import DataSettings
from trainshed.data.stretches import marks_of, rows_to_leave, with_rows


def day_of(task, day, rows=3000):
    """With a second number like `size`, a second id like `shop`, and a flag like the binary label."""
    random = np.random.default_rng(day)
    others = {
        "noise": random.normal(size=rows).round(3),
        "origin": [f"s{value}" for value in random.integers(20, size=rows)],
        "flag": random.integers(2, size=rows),
        "kind": random.choice(["a", "b", "c"], rows),
    }
    return planted(rows, task=task, day=day).assign(**others)


@pytest.fixture(scope="module")
def champion_for(tmp_path_factory):
    def champion(task):
        file = folder / task / "day-0.csv"
        if not file.exists():
            saved(file.parent, day_of(task, 0, 6000), file.name)
        return Champion(file.parent / "champion", [file], "linear", label="y", time="at")

    folder = tmp_path_factory.mktemp("champions")
    return champion


def swapped(one, other):
    return lambda rows: rows.rename(columns={one: other, other: one})


def changed(**columns):
    return lambda rows: rows.assign(**{name: change(rows[name]) for name, change in columns.items()})


def thinned(label, every=6):
    return lambda rows: rows[(rows.y != label) | (rows.index % every == 0)]


def in_last_third(breakage):
    return lambda rows: pd.concat([rows[:2000], breakage(rows[2000:])])


INVERTED = changed(y=lambda y: 1 - y)
BROKEN = [
    ("binary", INVERTED, "inverted"),
    ("binary", lambda rows: INVERTED(rows[:60]), "inverted"),
    ("binary", in_last_third(INVERTED), ", the labels are inverted"),
    ("multiclass", changed(y=lambda y: y.replace({"low": "mid", "mid": "low"})), "low stands for mid"),
    ("multiclass", changed(y=lambda y: y.map({"low": "mid", "mid": "high", "high": "low"})), "low stands for high"),
    ("regression", changed(y=lambda y: -y), "the negative"),
    ("regression", changed(y=lambda y: 2000 - y), "inverted"),
    ("binary", swapped("size", "visits"), "size and visits are swapped"),
    ("binary", swapped("size", "noise"), "noise and size are swapped"),
    ("binary", swapped("shop", "kind"), "kind and shop are swapped"),
    ("binary", swapped("shop", "origin"), "origin and shop are swapped"),
    ("binary", swapped("y", "flag"), "flag and y are swapped"),
    ("multiclass", swapped("y", "kind"), "kind and y are swapped"),
    ("regression", swapped("y", "visits"), "visits and y are swapped"),
    ("binary", changed(size=lambda size: size * 100), "size is about 100 times as large"),
    ("binary", lambda rows: changed(size=lambda size: size * 1000)(rows[:100]), "size is about 1,000 times"),
    ("multiclass", changed(size=lambda size: size / 60), "size is about 60 times as small"),
    ("regression", changed(size=lambda size: size * 1.8 + 32), "size is in Fahrenheit"),
    ("regression", changed(y=lambda y: y * 100), "label y is about 100 times as large"),
    ("regression", changed(y=lambda y: y / 60), "label y is about 60 times as small"),
    ("regression", changed(y=lambda y: y * 2.20462), "label y is about 2.21 times"),
    ("regression", changed(y=lambda y: y * 100, size=lambda size: size * 100), "another unit"),
    ("regression", in_last_third(changed(y=lambda y: y * 100)), "label y is about 100 times"),
    ("binary", thinned(1), "most of one class is missing"),
    ("binary", thinned(0, 50), "most of one class is missing"),
    ("multiclass", thinned("mid"), "of the labels are mid"),
]


@pytest.mark.parametrize(("task", "breakage", "cause"), BROKEN, ids=[f"{case[0]}-{case[2]}" for case in BROKEN])
def test_a_breakage_is_named_and_never_taken_for_a_level(champion_for, tmp_path, task, breakage, cause):
    objection = champion_for(task).objection(saved(tmp_path, breakage(day_of(task, 1))))
    assert cause in objection.cause and objection.level is None


SOUND = {
    "as before": lambda rows: rows,
    "small": lambda rows: rows[:40],
    "a season of large sizes": lambda rows: rows[rows["size"] > 1],
    "a few shops": lambda rows: rows[rows.shop < "s13"],
    "sorted by label": lambda rows: rows.sort_values("y"),
    "sorted by size": lambda rows: rows.sort_values("size"),
}


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize("change", SOUND)
def test_sound_rows_pass(champion_for, tmp_path, task, change):
    assert champion_for(task).objection(saved(tmp_path, SOUND[change](day_of(task, 1)))) is None


def test_a_rate_that_moves_while_the_features_stay_is_a_level(champion_for, tmp_path):
    rows = day_of("binary", 1)
    fewer = rows.y * (np.random.default_rng(0).random(len(rows)) < 0.25) * (rows["size"] > 0)
    assert champion_for("binary").objection(saved(tmp_path, rows.assign(y=fewer))).level < 0


@pytest.mark.parametrize(
    ("flipped", "added", "is_broken"),
    [
        (slice(None, None, 30), lambda rows: rows, False),
        (slice(5800, None), lambda rows: rows, False),
        (slice(100, None), lambda rows: rows, True),
        (slice(None, None, 30), INVERTED, True),
    ],
)
def test_corrected_labels_are_judged_with_the_rows_around_them(tmp_path, champion_for, flipped, added, is_broken):
    champion, before = champion_for("binary"), day_of("binary", 0, 6000)
    champion.screening()  # which parses the file as it was
    rows = before.copy()
    rows.loc[flipped, "y"] = 1 - rows.y
    try:
        pd.concat([rows, added(day_of("binary", 1, 300))]).to_csv(champion.files[0], index=False)
        assert bool(champion.objection(champion.files[0])) == is_broken
    finally:
        before.to_csv(champion.files[0], index=False)


def test_a_file_of_corrections_by_id_is_not_taken_for_inverted_labels(tmp_path):
    rows = planted().reset_index(names="id")
    champion = Champion(tmp_path / "champion", [saved(tmp_path, rows)], "linear", label="y", time="at", id="id")
    assert champion.objection(saved(tmp_path, INVERTED(rows[::10]), "corrections.csv")) is None
    assert "inverted" in champion.objection(saved(tmp_path, INVERTED(rows), "again.csv")).cause


def test_a_breakage_is_named_once_the_champions_files_have_gone(champion_for, tmp_path):
    champion = champion_for("binary")
    champion.files, champion.cache = [], tmp_path / "empty"
    for breakage, cause in [
        case[1:] for case in BROKEN if "kind and shop" in case[2] or "size is about 100 " in case[2]
    ]:
        assert cause in champion.objection(saved(tmp_path, breakage(day_of("binary", 1)))).cause
    assert champion.objection(saved(tmp_path, day_of("binary", 1))) is None


def test_marked_rows_are_found_again_wherever_they_have_moved(tmp_path):
    def source_of(rows):
        return ingest_all(DataSettings(train=str(saved(tmp_path, rows)), label="y"), tmp_path / "cache")[0]

    rows, is_marked = planted(300), np.arange(300) // 100 == 1
    marks = marks_of(source_of(rows), is_marked)
    grown = source_of(pd.concat([planted(50, day=1), rows]))
    left = rows_to_leave(grown, marks, True)
    assert np.flatnonzero(left).tolist() == list(range(150, 250))
    assert with_rows(grown, ~left).row_keys().tolist() == grown.row_keys()[~left].tolist()
    assert rows_to_leave(source_of(rows.sort_values("size")), marks, True).all()
    assert not rows_to_leave(source_of(rows.assign(y=rows.y ^ is_marked)), marks, True).any()
