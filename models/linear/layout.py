"""The order of a linear model's weights: the bias, the numbers, their bins, and last the ids, to grow."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.encoding.features import BIN_SLOTS

MISSING, UNKNOWN = "(missing)", "(unknown)"


def layout(numeric_columns: int) -> tuple[int, int]:
    """Where the bins and the ids start."""
    first_bin = 1 + numeric_columns
    return first_bin, first_bin + numeric_columns * BIN_SLOTS


def feature_names(encoder: Encoder, features: NDArray[np.integer]) -> pa.Array:
    """Such as `bias`, `size`, `size=3 to 7`, `shop=s1` and `shop=(unknown)`."""
    numeric, fields = encoder.features.numeric, encoder.features.fields
    names = ["bias", *(feature.column for feature in numeric)]
    for feature in numeric:
        bins = [MISSING, *feature.bin_names]
        names += [f"{feature.column}={name}" for name in bins + ["(unused)"] * (BIN_SLOTS - len(bins))]
    names += [f"{field}={kind}" for field in fields for kind in (MISSING, UNKNOWN)]
    is_id = features >= len(names)
    entries, text = encoder.vocabulary.entries.take(features[is_id] - len(names)), pa.large_string()
    ids = pc.binary_join_element_wise(
        pa.array(fields, text).take(entries["field"]), entries["text"], pa.scalar("=", text)
    )
    return pc.replace_with_mask(pa.array(names, text).take(np.where(is_id, 0, features)), is_id, ids.combine_chunks())
