"""Writing a recipe's rows in MLPerf's binary layout."""

from pathlib import Path

import numpy as np

from trainshed.data.prepare.encoding import encoded_parts
from trainshed.data.prepare.prepared import Prepared
from trainshed.data.settings import CRITEO_COLUMNS, DataSettings
from trainshed.data.splits.selection import Selection
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.errors import InputError
from trainshed.runtime.storage import publishing

_FILES = ("train_data.bin", "val_data.bin", "test_data.bin")
_NUMBERS, _IDS = CRITEO_COLUMNS[1:14], CRITEO_COLUMNS[14:]


def write_mlperf(data: Prepared, selection: Selection, settings: DataSettings, folder: Path) -> None:
    """Rows keep their order. As in the reference, a missing or negative integer is 0."""
    encoder = data.encoder
    if folder.exists():
        raise InputError(f"{folder} exists; name a new folder")
    if set(encoder.features.columns) != {*_NUMBERS, *_IDS} or encoder.features.target.task != "binary":
        raise InputError("MLPerf's layout takes a binary label, I1 to I13 and C1 to C26")
    order = [encoder.features.fields.index(name) for name in _IDS]
    own_numbers, counts = _numbered_by_field(encoder)
    with publishing(folder) as draft:
        draft.mkdir()
        np.savez(draft / "day_fea_count.npz", counts=counts[order])
        for block in encoded_parts(selection, encoder, settings):
            with block.part.cells(block.origins) as cells:
                numbers = np.nan_to_num([cells.numbers(name) for name in _NUMBERS]).clip(0, 2**31 - 1).T
            rows = np.column_stack([block.rows.labels, numbers, own_numbers[block.rows.ids[:, order]]]).astype("<i4")
            for split, name in enumerate(_FILES):
                with (draft / name).open("ab") as stream:
                    stream.write(rows[block.splits == split].tobytes())


def _numbered_by_field(encoder: Encoder) -> tuple[np.ndarray, np.ndarray]:
    """Each vocabulary entry's number within its own field, and each field's table size."""
    vocabulary = encoder.vocabulary
    fields = np.concatenate([np.arange(vocabulary.reserved) // 2, np.asarray(vocabulary.entries["field"])])
    counts = np.bincount(fields)
    numbers = np.empty(len(fields), np.int64)
    numbers[np.argsort(fields, kind="stable")] = np.arange(len(fields)) - np.repeat(np.cumsum(counts) - counts, counts)
    return numbers, counts
