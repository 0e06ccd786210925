"""The model as JSON, for people and for scorers in other languages. docs/linear-models.md has the layout."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainshed.models.linear.layout import layout
from trainshed.runtime.columns.notation import matches
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.encoding.features import BIN_SLOTS

READABLE_FILE = "linear.json"
_OF_CLASSES = {"classes", "threshold"}
_OF_NUMBERS = {"mean", "scale", "loss", "is_never_negative", "quantiles", "offsets"}
_BLOCK_WEIGHTS = 500_000


def _spelt(weights: NDArray[np.float32]) -> pa.Array:
    """[features, outputs] as a number for each, or a list."""
    numbers = pa.array(weights.ravel()).cast(pa.string())
    if weights.shape[1] == 1:
        return numbers
    lists = pa.ListArray.from_arrays(np.arange(len(weights) + 1, dtype=np.int32) * weights.shape[1], numbers)
    return pc.binary_join_element_wise("[", pc.binary_join(lists, ", "), "]", "")


def _plain(weights: NDArray[np.float32]) -> list[Any]:
    return [json.loads(text) for text in _spelt(weights).to_pylist()]


def _lines(names: pa.Array, weights: NDArray[np.float32]) -> memoryview:
    """Built by Arrow, since there may be millions."""
    if (is_special := matches(names, r'["\\\x00-\x1f]')).any():
        escaped = [json.dumps(name, ensure_ascii=False)[1:-1] for name in names.filter(is_special).to_pylist()]
        names = pc.replace_with_mask(names, is_special, pa.array(escaped))
    lines = pc.binary_join_element_wise(',\n   "', names, '": ', _spelt(weights), "")
    return memoryview(lines.buffers()[2])[: pc.sum(pc.binary_length(lines)).as_py()]


def write_readable(weights: NDArray[np.float32], encoder: Encoder, folder: Path) -> None:
    features, vocabulary, target = encoder.features, encoder.vocabulary, encoder.features.target
    first_bin, first_id = layout(len(features.numeric))
    head: dict[str, Any] = {"format": 3, "label": target.column, "task": target.task}
    head |= target.model_dump(include=_OF_CLASSES if target.classes else _OF_NUMBERS)
    head |= {"buckets": features.buckets, "bias": _plain(weights[:1])[0], "numeric": {}}
    for index, feature in enumerate(features.numeric):
        missing, *bins = _plain(weights[first_bin + index * BIN_SLOTS :][: len(feature.edges) + 1])
        head["numeric"][feature.column] = {
            "weight": _plain(weights[1 + index : 2 + index])[0],
            "floor": feature.floor if math.isfinite(feature.floor) else None,
            "ceiling": feature.ceiling if math.isfinite(feature.ceiling) else None,
            "log": feature.is_logged,
            "mean": feature.mean,
            "scale": feature.scale,
            "missing": missing,
            "edges": feature.bin_starts.tolist(),
            "bins": bins,
        }

    reserved, known = np.split(weights[first_id:], [vocabulary.reserved])
    owners = np.asarray(vocabulary.entries["field"], np.int32)
    kept = np.flatnonzero((known != reserved.take(2 * owners + 1, axis=0)).any(axis=1))
    kept = kept[np.argsort(owners[kept].astype(np.uint16), kind="stable")]
    by_field = np.split(kept, np.bincount(owners[kept], minlength=len(features.fields)).cumsum())
    texts, block = vocabulary.entries["text"].combine_chunks(), -(-_BLOCK_WEIGHTS // target.outputs)
    with (folder / READABLE_FILE).open("wb") as stream:
        stream.write(json.dumps(head, indent=1, ensure_ascii=False).removesuffix("\n}").encode() + b',\n "fields": {')
        for field, name in enumerate(features.fields):
            missing, unknown = _spelt(reserved[2 * field : 2 * field + 2]).to_pylist()
            opening = f'{json.dumps(name, ensure_ascii=False)}: {{"missing": {missing}, "unknown": {unknown}, "ids": {{'
            stream.write(f"{',' * bool(field)}\n  {opening}".encode())
            for start in range(0, len(by_field[field]), block):
                chosen = by_field[field][start : start + block]
                stream.write(_lines(texts.take(chosen).cast(pa.string()), known[chosen])[0 if start else 1 :])
            stream.write(b"\n  }}")
        stream.write(b"\n }\n}\n")
