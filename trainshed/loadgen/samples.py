"""Grouping consecutive rows into LoadGen's samples."""

import gzip
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainshed.loadgen.settings import LoadSettings
from trainshed.runtime.errors import FileError


def sample_bounds(rows: int, settings: LoadSettings) -> NDArray[np.int64]:
    """Sample i is rows bounds[i] to bounds[i + 1]. The last may be short."""
    random = np.random.RandomState(settings.numpy_rand_seed)  # the harness's generator, for the harness's trace
    most = min(rows, settings.count_samples or rows)
    if settings.samples_to_aggregate_quantile_file:
        quantiles = _read_quantiles(Path(settings.samples_to_aggregate_quantile_file))
        sizes = quantiles[random.randint(len(quantiles), size=most)]
    elif settings.samples_to_aggregate_min and settings.samples_to_aggregate_max:
        sizes = random.randint(settings.samples_to_aggregate_min, settings.samples_to_aggregate_max + 1, size=most)
    else:
        sizes = np.full(most, settings.samples_to_aggregate_fix or 1)
    return np.unique(np.append(0, np.cumsum(sizes)).clip(max=rows))


def _read_quantiles(path: Path) -> NDArray[np.int64]:
    try:
        with gzip.open(path, "rt") if path.suffix == ".gz" else path.open() as stream:
            sizes = np.array(stream.read().replace(",", " ").split(), np.int64)
    except OSError as error:
        raise FileError(str(path), str(error.strerror or error)) from None
    except (ValueError, OverflowError):
        sizes = np.zeros(0, np.int64)
    if not len(sizes) or sizes.min() < 1:
        raise FileError(str(path), "a quantile file holds positive integers, separated by commas")
    return sizes


def trace(bounds: NDArray[np.int64]) -> str:
    return "".join(f"{start}, {end}, {end - start}\n" for start, end in pairwise(bounds))
