"""Scoring with a default `dlrm` model of generated clicks: in batch, row by row, served, and under LoadGen."""

import json
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import httpx
import numpy as np
import pandas as pd
import torch

import trainshed
from benchmarks.peers.pandas_criteo import IDS, read
from benchmarks.support.clicks import clicks, criteo_file
from benchmarks.support.commands import TRAINSHED, servers_up, timed
from benchmarks.support.targets import note
from trainshed.models.dlrm.predictor import _load_pyfunc
from trainshed.runtime.encoding.encoder import Encoder

_ROWS = 500_000


def hand_written_scorer(folder: Path):
    """A baseline that we wrote: pandas reads the file and looks the ids up, and eager PyTorch runs the same network."""
    predictor, entries = _load_pyfunc(str(folder)), Encoder.read(folder).vocabulary.entries.to_pandas()
    indices = [pd.Index(entries["text"][entries["field"] == field].astype("str")) for field in range(26)]
    tables = [torch.nn.Embedding(len(index) + 1, 16) for index in indices]

    def score(path: Path, engine: str) -> np.ndarray:
        frame, numbers = read(path, engine)
        ids = np.column_stack(
            [index.get_indexer(frame[column].astype("str")) + 1 for index, column in zip(indices, IDS, strict=True)]
        )
        scores = []
        with torch.inference_mode():
            for dense, sparse in zip(
                torch.from_numpy(numbers).split(2_048), torch.from_numpy(ids).split(2_048), strict=True
            ):
                fields = torch.stack([table(sparse[:, field]) for field, table in enumerate(tables)], dim=1)
                scores.append(predictor.network(dense, dense, fields).sigmoid())
        return torch.cat(scores).numpy()

    return score


def seconds(call, *arguments) -> float:
    started = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - started


def report_latency(title: str, call, requests: list) -> float:
    times = [1_000 * seconds(call, request) for request in requests][50:]
    print(f"One row, {title}: median {median(times):.2f} ms, p99 {np.percentile(times, 99):.2f} ms", flush=True)
    return median(times)


def main() -> None:
    unseen, rows = criteo_file(_ROWS, seed=1), clicks(1_000, 2).drop_columns("label")
    with tempfile.TemporaryDirectory() as scratch, servers_up(folder := Path(scratch)):
        data = {"train": str(criteo_file(_ROWS)), "format": "criteo"}
        trainshed.train({"name": "clicks", "data": data, "model": {"family": "dlrm"}, "train": {"epochs": 1}})
        model = trainshed.load("clicks")
        theirs = hand_written_scorer(model.data)
        rounds = [
            (
                seconds(trainshed.predict, "clicks", unseen),
                seconds(theirs, unseen, "c"),
                seconds(theirs, unseen, "pyarrow"),
            )
            for _ in range(3)
        ]
        for index, name in enumerate(["Trainshed", "pandas and PyTorch", "the same with the pyarrow engine"]):
            ratio = median(found[index] / found[0] for found in rounds)
            print(
                f"Batch, {name}: {_ROWS / median(found[index] for found in rounds):,.0f} rows/s, {ratio:.2f} times our time"
            )
        print(
            f"Batch, the whole command: {timed(*TRAINSHED, 'predict', 'clicks', unseen, '-o', folder / 'out.csv').seconds:.1f} s"
        )

        records, frame = [[row] for row in rows.to_pylist()], rows.to_pandas()
        note("inference.batch", median(min(found[1:]) / found[0] for found in rounds))
        note("inference.row", report_latency("a dict", model.predict_records, records))
        report_latency("a DataFrame", model.predict, [frame[row : row + 1] for row in range(len(frame))])
        with subprocess.Popen(
            [*TRAINSHED, "serve", "clicks", "--port", "0"], stdout=subprocess.PIPE, text=True
        ) as server:
            url = server.stdout.readline().split()[-1]
            with httpx.Client(timeout=30) as client:
                report_latency(
                    "served",
                    lambda request: client.post(url, json={"dataframe_records": request}).raise_for_status(),
                    records,
                )
            server.terminate()

        print("| Scenario | Back end | LoadGen | Rows/s | p99, ms |\n|---|---|---|---|---|")
        for scenario in ("SingleStream", "MultiStream", "Server", "Offline"):
            for backend in ("pytorch-native", "onnxruntime"):
                flags = ["--scenario", scenario, "--backend", backend, "--duration", "5000"]
                flags += ["--samples-to-aggregate-min", "100", "--samples-to-aggregate-max", "440"] * (
                    scenario in ("Server", "Offline")
                )
                found = json.loads(timed(*TRAINSHED, "loadtest", "clicks", *flags, "--json").output)
                metrics = f"{found['metrics']['rows_per_second']:,.0f} | {found['metrics']['latency_p99_ms']:.2f}"
                print(
                    f"| {scenario} | {backend} | {'VALID' if found['valid'] else 'INVALID'} | {metrics} |", flush=True
                )


if __name__ == "__main__":
    main()
