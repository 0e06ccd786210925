"""Criteo text to training arrays, on generated clicks: beside pandas, and from 2 to 20 million rows.

Ours also digests the file, validates every cell, builds a vocabulary from the training rows alone, and syncs
both the parsed and the encoded rows to disk. pandas stops at arrays in memory.
"""

import sys
import threading
import time
from pathlib import Path
from statistics import median

import psutil

from benchmarks.support.clicks import criteo_file, scratch_folder
from benchmarks.support.commands import timed
from benchmarks.support.library import prepared
from benchmarks.support.targets import note
from trainshed.data.settings import DataSettings

_ROUNDS = 3


def prepare_and_report(path: str) -> None:
    """Prints seconds, peak MB of memory that is not mapped from files, and the vocabulary's size."""
    peak, process = [0], psutil.Process()

    def watch() -> None:
        while not time.sleep(0.05):
            memory = process.memory_info()
            peak[0] = max(peak[0], memory.rss - memory.shared)

    with scratch_folder() as scratch:
        prepared(DataSettings(train=str(criteo_file(1_000)), format="criteo"), Path(scratch))  # loads the kernels
        threading.Thread(target=watch, daemon=True).start()
        started = time.perf_counter()
        data = prepared(DataSettings(train=path, format="criteo", split={"days": 7}), Path(scratch))
        print(time.perf_counter() - started, peak[0] >> 20, len(data.encoder.vocabulary))


def main() -> None:
    def ours(rows: int) -> list[float]:
        return list(map(float, timed(sys.executable, "-m", __spec__.name, criteo_file(rows)).output.split()))

    def theirs(engine: str) -> list[float]:
        timing = timed(sys.executable, "-m", "benchmarks.peers.pandas_criteo", criteo_file(2_000_000), engine)
        return [float(timing.output), timing.megabytes]

    rounds = [(ours(2_000_000), theirs("c"), theirs("pyarrow")) for _ in range(_ROUNDS)]
    print("| 2M rows | Seconds | Peak MB | Times ours |\n|---|---|---|---|")
    for index, name in enumerate(["Trainshed", "pandas, default engine", "pandas, pyarrow engine"]):
        ratio = median(found[index][0] / found[0][0] for found in rounds)
        print(
            f"| {name} | {median(found[index][0] for found in rounds):.2f} | {rounds[0][index][1]:.0f} | {ratio:.2f} |",
            flush=True,
        )
    seconds, megabytes, ids = ours(20_000_000)
    note("preparation.ratio", median(min(found[1][0], found[2][0]) / found[0][0] for found in rounds))
    note("preparation.memory", megabytes)
    print(f"20M rows: {seconds:.1f} s, {megabytes:.0f} MB, {ids:,.0f} ids")


if __name__ == "__main__":
    prepare_and_report(sys.argv[1]) if sys.argv[1:] else main()
