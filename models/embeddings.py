"""An exported model's vectors, each with its id."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from trainshed.runtime.arrays import map_arrays
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.encoding.events import Catalogue, Numbering
from trainshed.runtime.encoding.tokenizer import Tokenizer
from trainshed.runtime.errors import InputError
from trainshed.runtime.predictor import WEIGHTS_FILE


def _table(fields: pa.Array | str, ids: pa.Array, vectors: np.ndarray) -> pa.Table:
    fields = pa.repeat(fields, len(ids)) if isinstance(fields, str) else fields
    lists = pa.FixedSizeListArray.from_arrays(np.ravel(vectors), vectors.shape[1])
    return pa.table({"field": fields, "id": ids.cast(pa.large_string()), "vector": lists})


def of_pieces(folder: Path) -> pa.Table:
    weights = map_arrays(folder / WEIGHTS_FILE)
    tokenizer, tables = Tokenizer.read(folder), []
    for field, name, side in (
        ("source", "encoder_Wemb", tokenizer.source),
        ("target", "decoder_Wemb", tokenizer.target),
    ):
        pieces = pa.array(side.id_to_piece(list(range(len(side)))))
        tables.append(_table(field, pieces, weights[name if name in weights else "Wemb"]))
    return pa.concat_tables(tables)


def of_items(folder: Path) -> pa.Table:
    encoder, weights = Encoder.read(folder), map_arrays(folder / WEIGHTS_FILE)
    numbering = Numbering(encoder)
    if (vectors := weights.get("item_vectors")) is None:
        # PaddleRec's rank model, whose table ends in items and users.
        vectors = weights["rank.table"][-len(Catalogue.read(folder).items) - numbering.count("users") :]
    numbers = np.arange(1, numbering.count("items"))
    return _table(encoder.features.categorical[1], numbering.texts("items", numbers), vectors[numbers])


def of_ids(folder: Path) -> pa.Table:
    encoder, weights = Encoder.read(folder), map_arrays(folder / WEIGHTS_FILE)
    if (vectors := weights.get("table", weights.get("weights"))) is None:
        raise InputError("embeddings: this model has no table of them")
    entries = encoder.vocabulary.entries  # the ids come last
    fields = pa.array(encoder.features.fields, pa.string()).take(entries["field"])
    return _table(fields, entries["text"], vectors[len(vectors) - len(entries) :])
