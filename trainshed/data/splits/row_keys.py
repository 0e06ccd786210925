"""A hash of each row, the same in any column order or file format. Splits are stored in its terms."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from trainshed.runtime.columns.bags import places_of_runs
from trainshed.runtime.columns.cells import CLEAN_IDS, NAMED_VALUES, Cells
from trainshed.runtime.columns.coded import Bag, Coded, is_list
from trainshed.runtime.columns.hashing import Keys, hash_texts, is_given, mix
from trainshed.runtime.encoding.spellings import meanings
from trainshed.runtime.reading import plain_name


def row_keys(cells: Cells, columns: Sequence[str] | None = None) -> Keys:
    """Of what these columns mean, or by default of all that is written but lists. An empty cell adds nothing."""
    names = cells.table.column_names if columns is None else [name for name in columns if cells.has(name)]
    total = np.zeros(len(cells), np.uint64)
    for name, salt in zip(names, hash_texts(pa.array(map(plain_name, names), pa.string())), strict=True):
        field = cells.field(name)
        if field.metadata == NAMED_VALUES:
            total += _named_keys(cells.named_values(name), salt)
        elif columns is not None and cells.holds_lists(name):
            if not (is_list(field.type) and pa.types.is_nested(field.type.value_type)):
                bag = cells.lists(name, "|")
                places = places_of_runs(np.zeros_like(bag.sizes), bag.sizes)
                total += _sums(_value_keys(cells, name, bag.ids, salt, True), places.view(np.uint64), bag)
        elif not (pa.types.is_nested(field.type) or (columns is not None and pa.types.is_binary(field.type))):
            total += _value_keys(cells, name, cells.coded(name), salt, columns is not None)
    return mix(total)


def _value_keys(cells: Cells, name: str, values: Coded, salt: np.uint64, by_meaning: bool) -> Keys:
    texts, numbers = values.texts, cells.read_numbers(name, values.texts) + 0.0  # makes -0.0 positive
    if by_meaning and cells.field(name).metadata != CLEAN_IDS:
        if np.isnan(numbers[:-1]).any() and (meant := meanings(texts)) is not texts:
            texts, numbers = meant, np.where(np.isnan(numbers), cells.read_numbers(name, meant), numbers)
        numbers[np.abs(numbers) >= 2**53] = np.nan  # long ids
    keys = numbers.view(np.uint64).copy()
    keys[np.isnan(numbers)] = hash_texts(texts.filter(np.isnan(numbers)))
    return np.where(is_given(texts), mix(keys + salt), np.uint64(0)).take(values.codes)


def _named_keys(bag: Bag, salt: np.uint64) -> Keys:
    values = np.ones(1, np.float32) if bag.values is None else bag.values
    keys = mix(hash_texts(bag.ids.texts) + salt).take(bag.ids.codes)
    return _sums(keys, values.view(np.uint32).astype(np.uint64), bag)


def _sums(keys: Keys, marks: Keys, bag: Bag) -> Keys:
    """Over each row's keys, each times an odd number that stands for its value or place."""
    keys *= marks * np.uint64(2) + np.uint64(1)
    return np.diff(np.append(np.uint64(0), np.cumsum(keys))[np.cumsum(bag.sizes)], prepend=np.uint64(0))
