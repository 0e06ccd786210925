"""scikit-learn's averaged SGD on Criteo's text, as a sparse matrix in memory.

`sklearn_sgd.py TRAIN HELD_OUT RATE` prints the seconds of a later pass, and the held-out logloss after the first.
"""

import sys
import time

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import log_loss

from benchmarks.peers.pandas_criteo import IDS, read


def matrices(*paths: str) -> list[tuple[sparse.csr_matrix, np.ndarray]]:
    """Each file's features and labels. An id that the first file lacks keeps a weight of 0."""
    frames, numbers = zip(*(read(path, "pyarrow") for path in paths), strict=True)
    frame = pd.concat(frames)
    ids = np.column_stack([pd.factorize(frame[column])[0].astype("int32") + 1 for column in IDS])
    sizes = ids.max(axis=0) + 1
    ids += sizes.cumsum() - sizes
    ones = sparse.csr_matrix((np.ones(ids.size, "float32"), ids.ravel(), np.arange(0, ids.size + 1, len(IDS))))
    features = sparse.hstack([sparse.csr_matrix(np.concatenate(numbers)), ones], "csr")
    ends = np.cumsum([len(own) for own in frames])
    return [(features[end - len(own) : end], own[0].to_numpy("int8")) for own, end in zip(frames, ends, strict=True)]


def main(train_path: str, held_out_path: str, rate: str) -> None:
    train, (features, labels) = matrices(train_path, held_out_path)
    model = SGDClassifier(
        "log_loss", penalty=None, learning_rate="constant", eta0=float(rate), average=True, shuffle=False
    )
    loss = log_loss(labels, model.partial_fit(*train, classes=[0, 1]).predict_proba(features))
    started = time.perf_counter()
    model.partial_fit(*train)
    print(time.perf_counter() - started, loss)


if __name__ == "__main__":
    main(*sys.argv[1:])
