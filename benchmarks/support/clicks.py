"""Generated click logs in Criteo's shape: 13 counts, 26 Zipf-distributed ids, and about 26% clicks.

The label depends on single features and on products of pairs of them.
"""

import os
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from trainshed.runtime.storage import publishing

FOLDER = Path(os.environ.get("TRAINSHED_BENCH_DATA", ".bench")).absolute()

# Criteo Kaggle's table sizes, capped at a million.
_KAGGLE = "1460 583 10131227 2202608 305 24 12517 633 3 93145 5683 8351593 3194 27 14992 5461306 10 5652 2173 4"
SIZES = [min(int(size), 1_000_000) for size in f"{_KAGGLE} 7046547 18 15 286181 105 142572".split()]
NUMBERS = [f"I{index}" for index in range(1, 14)]
IDS = [f"C{index}" for index in range(1, 27)]
_PAIRS = [(0, 1), (4, 5), (7, 13), (16, 21), (22, 24), (5, 17), (1, 19), (8, 12)]
_BLOCK_ROWS = 500_000


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """On the disk that has the generated files."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(dir=FOLDER)


@cache
def _world() -> list[tuple[pa.Array, np.ndarray, np.ndarray]]:
    """For each id column: the ids' texts, own effects and hidden vectors."""
    random = np.random.default_rng(2014)
    columns = []
    for size in SIZES:
        digits = np.frombuffer(random.bytes(4 * size).hex().encode(), "S8")
        vectors = random.normal(size=(size, 2)).astype(np.float32)
        columns.append((pa.array(digits).cast(pa.string()), random.normal(0, 0.15, size).astype(np.float32), vectors))
    return columns


def clicks(rows: int, seed: int) -> pa.Table:
    random, world = np.random.default_rng(seed), _world()
    # Zipf with exponent 1.05, by inverting its continuous distribution.
    ranks = [
        ((1 + random.random(rows) * ((size + 1) ** -0.05 - 1)) ** -20 - 1).astype(int).clip(0, size - 1)
        for size in SIZES
    ]
    counts = np.exp(random.normal(1.5, 1.5, (13, rows))).astype(int) - 1
    sizes = np.log1p(counts.clip(0)) - 1.5
    margin = -1.45 + 0.2 * sizes[0] - 0.15 * sizes[1] + 0.1 * sizes[2] * sizes[3]
    margin += sum(effects[rank] - effects[rank].mean() for (_, effects, _), rank in zip(world, ranks, strict=True))
    for left, right in _PAIRS:
        products = (world[left][2][ranks[left]] * world[right][2][ranks[right]]).sum(axis=1)
        margin += 0.3 * (products - products.mean())
    columns = {"label": (margin + random.logistic(size=rows) > 0).astype(np.int8)}
    for index, name in enumerate(NUMBERS):
        columns[name] = pa.array(counts[index], mask=random.random(rows) < 0.2 * (index > 3))
    for index, name in enumerate(IDS):
        columns[name] = world[index][0].take(pa.array(ranks[index], mask=random.random(rows) < 0.1 * (index % 9 == 2)))
    return pa.table(columns)


def criteo_file(rows: int, seed: int = 0) -> Path:
    """Headerless and tab-separated, as Criteo publishes it. Kept for later runs."""
    path = FOLDER / f"clicks-{rows}-{seed}.tsv"
    if not path.exists():
        options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
        with publishing(path) as draft, draft.open("wb") as stream:
            for start in range(0, rows, _BLOCK_ROWS):
                pyarrow.csv.write_csv(
                    clicks(min(_BLOCK_ROWS, rows - start), seed * 100_000 + start // _BLOCK_ROWS), stream, options
                )
    return path


def day_file(day: int, rows: int) -> Path:
    """A CSV file with a header and a time column."""
    path = FOLDER / f"day-{rows}-{day:02}.csv"
    if not path.exists():
        times = np.datetime64("2024-01-01", "s") + day * 86_400 + np.arange(rows) * 86_400 // rows
        with publishing(path) as draft:
            table = clicks(rows, 10**9 + day).append_column("at", pa.array(times))
            pyarrow.csv.write_csv(table, draft, pyarrow.csv.WriteOptions(quoting_style="none"))
    return path
