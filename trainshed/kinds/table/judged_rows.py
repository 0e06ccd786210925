"""The test rows of a refitted version, with its scores from before it had learnt them. It keeps only their hashes."""

import numpy as np
from numpy.typing import NDArray

from trainshed.data.prepare.sample import PartRows
from trainshed.data.splits.lineage import TEST
from trainshed.exported import ExportedModel
from trainshed.kinds.evaluation import untouched
from trainshed.runtime.arrays import map_arrays, save_arrays
from trainshed.runtime.columns.hashing import Keys, mix
from trainshed.runtime.columns.key_index import KeyIndex
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.storage import publishing

_FILE = "judged.safetensors"


def keep_judged(model: ExportedModel, rows: Rows, pieces: list[PartRows], scores: Floats) -> None:
    """`rows` are as the model encodes them."""
    keys, first = np.unique(_keys(rows), return_index=True)
    with publishing(model.data / _FILE) as draft:
        save_arrays(
            {"keys": keys, "scores": scores[first].astype(np.float32), "groups": np.unique(_groups(model, pieces))},
            draft,
        )


def as_judged(model: ExportedModel, pieces: list[PartRows], scores: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """Its scores for these rows from before it had learnt them, and which rows have such."""
    is_fair, file = untouched(model, pieces), model.data / _FILE
    is_trained = np.concatenate([np.full(len(rows), part.source.split == "train") for part, rows in pieces])
    is_later = is_fair & is_trained & bool(model.lineage.splitter.time)
    if is_later.all() or not file.exists():
        return scores, is_fair
    judged, encoder, keys = map_arrays(file), Encoder.read(model.data), []
    for part, rows in pieces:
        with part.cells(rows) as cells:
            keys.append(_keys(encoder.encode(cells)))
    places, scores = np.where(is_later, -1, KeyIndex(judged["keys"]).find(np.concatenate(keys))), scores.copy()
    scores[places >= 0] = judged["scores"][places[places >= 0]]
    if TEST in model.lineage.refitted and len(judged["groups"]) and is_fair.any():
        is_fair &= ~np.isin(_groups(model, pieces), judged["groups"])
    return scores, is_fair | (places >= 0)


def _keys(rows: Rows) -> Keys:
    """Of all that a model takes from a row, so that it is known whatever becomes of its label."""
    values = np.uint64(0) if rows.bag_values is None else rows.bag_values.view(np.uint32)
    terms = mix(mix(rows.bag_ids.astype(np.uint64)) + values)
    keys: Keys = np.diff(np.append(np.uint64(0), np.cumsum(terms))[rows.bag_ends], prepend=np.uint64(0))
    numbers = [rows.numbers, *([] if rows.unclipped is None else [rows.unclipped])]
    for column in np.hstack([*(found.view(np.int32) for found in numbers), rows.bins, rows.ids]).T:
        keys = mix(keys + column.astype(np.uint64) + np.uint64(1))
    return keys


def _groups(model: ExportedModel, pieces: list[PartRows]) -> Keys:
    """The hashes by which its split keeps an id's rows, or near copies, together. Empty if it has none."""
    splitter = model.lineage.splitter
    if splitter.time or not (splitter.id or splitter.hashed):
        return np.zeros(0, np.uint64)
    return np.concatenate(
        [part.source.row_keys(splitter.id, splitter.hashed)[part.span][rows] for part, rows in pieces]
    )
