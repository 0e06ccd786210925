"""Fields with any number of ids in a row: crossing them, and laying them out row by row."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainshed.runtime.columns.coded import Bag, Coded
from trainshed.runtime.errors import InputError

CROSS_MARK = " & "
_MOST_CROSSED = 50_000_000  # values in one block of rows


def places_of_runs(starts: NDArray[np.integer], sizes: NDArray[np.integer]) -> NDArray[np.int64]:
    """Each run's start, start + 1 and so on, one run after another."""
    places = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
    places += np.arange(len(places))
    return places


def cross(left: Bag, right: Bag) -> Bag:
    """Every pair of one row's ids, with the product of their values."""
    sizes = left.sizes * right.sizes
    if sizes.sum() > _MOST_CROSSED:
        raise InputError(f"data.crosses: {sizes.mean():,.0f} pairs a row are too many; cross columns with fewer values")
    partners = np.repeat(right.sizes, left.sizes)
    lefts = np.repeat(np.arange(len(partners)), partners)
    rights = places_of_runs(np.repeat(np.cumsum(right.sizes) - right.sizes, left.sizes), partners)
    width = len(right.ids.texts)
    pairs = pa.array(left.ids.codes[lefts].astype(np.int64) * width + right.ids.codes[rights]).dictionary_encode()
    halves = np.divmod(np.asarray(pairs.dictionary), width)
    texts = pc.binary_join_element_wise(left.ids.texts.take(halves[0]), right.ids.texts.take(halves[1]), CROSS_MARK)
    factors = [bag.values[places] for bag, places in ((left, lefts), (right, rights)) if bag.values is not None]
    ids = Coded.of(pa.DictionaryArray.from_arrays(pairs.indices, texts), is_clean=True)
    return Bag(ids, sizes, np.prod(factors, axis=0) if factors else None)


def lay_out(
    bags: Sequence[Bag], indices: Sequence[NDArray[np.int32]], rows: int, first_field: int, has_values: bool
) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.float32] | None]:
    """Sizes, ids and values as `Rows` has them. An empty cell holds its field's missing entry."""
    sizes = np.array([bag.sizes for bag in bags], np.int32).reshape(len(bags), rows).T
    slots = np.maximum(sizes, 1, order="C")
    starts = (np.cumsum(slots) - slots.ravel()).reshape(slots.shape)
    ids = np.empty(slots.sum(), np.int32)
    values = np.ones(len(ids), np.float32) if has_values else None
    for field, (bag, bag_indices) in enumerate(zip(bags, indices, strict=True)):
        ids[starts[bag.sizes == 0, field]] = 2 * (first_field + field)
        places = places_of_runs(starts[:, field], bag.sizes)
        ids[places] = bag_indices
        if values is not None and bag.values is not None:
            values[places] = bag.values
    return slots, ids, values
