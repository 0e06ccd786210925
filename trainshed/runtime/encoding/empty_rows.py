"""A row with nothing in it, such as `,,,`, keeps its place among the answers and gets an empty one."""

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from trainshed.runtime.columns.cells import Cells
from trainshed.runtime.encoding.features import Features

_WITH_GAPS = {"i": "Int64", "b": "boolean"}


def empty_rows(table: pa.Table, features: Features) -> NDArray[np.bool_]:
    """In a format of tokens, a row without features is an example like any other."""
    return np.zeros(len(table), bool) if features.reading.traits.is_sparse else Cells(table).is_blank()


def emptied(answers: pd.DataFrame, is_empty: NDArray[np.bool_]) -> pd.DataFrame:
    if not is_empty.any():
        return answers
    kinds = {name: _WITH_GAPS[kind.kind] for name, kind in answers.dtypes.items() if kind.kind in _WITH_GAPS}
    answers = answers.astype(kinds)
    answers.loc[is_empty] = None
    return answers


def as_records(answers: pd.DataFrame) -> list[dict[str, object]]:
    """With None for a gap, as JSON needs it."""
    return list(pa.Table.from_pandas(answers, preserve_index=False).to_pylist())
