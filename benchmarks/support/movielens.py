"""MovieLens-100K's `u1` split, as files and as PaddleRec's slots. `TRAINSHED_TEST_DATA/movielens` has the data."""

import gzip
import os
import zlib
from pathlib import Path

import numpy as np
import pandas as pd

SLOTS = ["logid", "time", "userid", "gender", "age", "occupation", "movieid", "title", "genres", "label"]
_TEST_ROWS = 20_000


def source() -> Path:
    return Path(os.environ["TRAINSHED_TEST_DATA"]).absolute() / "movielens"


def write_split(data: Path, folder: Path) -> None:
    """As the published archive has them."""
    lines = gzip.decompress((data / "u.data.gz").read_bytes()).splitlines(keepends=True)
    folder.mkdir(parents=True)
    (folder / "u1.test").write_bytes(b"".join(lines[:_TEST_ROWS]))
    (folder / "u1.base").write_bytes(b"".join(lines[_TEST_ROWS:]))
    for name in ("u.user", "u.item"):
        (folder / name).symlink_to(data / name)


def _tokens(slot: str, *values: object) -> str:
    return " ".join(f"{slot}:{zlib.crc32(f'{slot}:{value}'.encode()) % 60_000_000}" for value in values)


def write_slots(data: Path, folder: Path, training_rows: int = 80_000) -> None:
    """`train`, `test`, and in `online_user/test` every movie for two users. Ids are hashed into 60 million."""
    users, movies = {}, {}
    for user, age, gender, occupation, _ in pd.read_csv(data / "u.user", sep="|", header=None).to_numpy():
        ages = np.searchsorted([18, 25, 35, 45, 50, 56], age, "right")
        users[user] = " ".join(map(_tokens, SLOTS[2:6], (user, gender, ages, occupation)))
    for movie, title, *rest in pd.read_csv(data / "u.item", sep="|", header=None, encoding="latin-1").to_numpy():
        words, genres = title.partition(":")[0].split(), np.flatnonzero(rest[3:])
        movies[movie] = f"{_tokens('movieid', movie)} {_tokens('title', *words)} {_tokens('genres', *genres)}"
    ratings = pd.read_csv(data / "u.data.gz", sep="\t", header=None).to_numpy().tolist()
    parts = {
        "train": ratings[_TEST_ROWS:][:training_rows],
        "test": ratings[:_TEST_ROWS],
        "online_user/test": [(user, movie, 0, 0) for user in (1, 2) for movie in movies],
    }
    for name, rows in parts.items():
        (folder / name).mkdir(parents=True)
        lines = (
            f"logid:{at} time:{time} {users[user]} {movies[movie]} label:{label}\n"
            for at, (user, movie, label, time) in enumerate(rows)
        )
        (folder / name / "data.txt").write_text("".join(lines))
