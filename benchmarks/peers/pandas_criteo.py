"""Criteo's text to arrays with pandas. `pandas_criteo.py FILE {c,pyarrow}` prints the seconds."""

import sys
import time

import numpy as np
import pandas as pd

IDS = range(14, 40)


def read(path: str, engine: str) -> tuple[pd.DataFrame, np.ndarray]:
    """The rows, and their numbers as ln(1 + x)."""
    options = {"dtype": dict.fromkeys(IDS, "str")} if engine == "c" else {"dtype_backend": "pyarrow"}
    frame = pd.read_csv(path, sep="\t", header=None, engine=engine, **options)
    return frame, np.log1p(frame.iloc[:, 1:14].fillna(0).to_numpy("float32").clip(0), order="C")


def read_and_encode(path: str, engine: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    frame, numbers = read(path, engine)
    ids = np.column_stack([pd.factorize(frame[column])[0].astype("int32") + 1 for column in IDS])
    return numbers, ids, frame[0].to_numpy("float32").copy()


if __name__ == "__main__":
    started = time.perf_counter()
    read_and_encode(*sys.argv[1:])
    print(time.perf_counter() - started)
