"""Marian's model file, and CTranslate2's folder by way of it."""

import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from trainshed.models.transformer.beam import LENGTH_FACTOR
from trainshed.models.transformer.network import position_signals, weight_shapes
from trainshed.models.transformer.shape import MARIAN_CONFIG, MARIAN_KEYS, Blueprint
from trainshed.runtime.arrays import Arrays
from trainshed.runtime.encoding.tokenizer import Tokenizer
from trainshed.runtime.errors import InputError

NPZ_FILE = "model.npz"


def marian_config(blueprint: Blueprint) -> dict[str, Any]:
    layout = blueprint.layout
    return {key: getattr(layout, name) for key, name in MARIAN_KEYS.items()} | {
        "type": "transformer",
        "dim-vocabs": blueprint.pieces,
        "tied-embeddings-all": layout.tied == "all",
        "tied-embeddings": layout.tied == "target",
        "tied-embeddings-src": layout.tied == "source",
        "transformer-decoder-dim-ffn": layout.decoder_ffn_dim or 0,
        "transformer-ffn-depth": 2,
        "transformer-decoder-autoreg": "rnn" if layout.decoder == "ssru" else "self-attention",
        "dec-cell": "ssru" if layout.decoder == "ssru" else "gru",
        "transformer-no-projection": False,
        "transformer-guided-alignment-layer": "last",
    }


def write_npz(weights: Arrays, blueprint: Blueprint, path: Path, config: dict[str, Any] | None = None) -> None:
    text = yaml.safe_dump(config or marian_config(blueprint)).encode() + b"\0"
    # Marian ignores the positions. CTranslate2 needs them, since its own differ slightly.
    positions = position_signals(LENGTH_FACTOR * blueprint.max_length + 1, blueprint.layout.embedding_dim).numpy()
    arrays: dict[str, Any] = weights | {MARIAN_CONFIG: np.frombuffer(text, np.int8), "Wpos": positions}
    with path.open("wb") as stream:
        np.savez(stream, **arrays)


def read_npz(path: Path, blueprint: Blueprint) -> Arrays:
    """The weights, if the model is the one that the recipe describes."""
    try:
        with np.load(path) as archive:
            arrays = dict(archive)
        theirs = yaml.safe_load(arrays.pop(MARIAN_CONFIG).tobytes().rstrip(b"\0"))
    except (OSError, ValueError, KeyError, zipfile.BadZipFile, yaml.YAMLError) as error:
        raise InputError(f"train.start_from: {path} cannot be read as a Marian model ({error})") from None
    ours = marian_config(blueprint)
    for key, name in MARIAN_KEYS.items():
        found = theirs.get(key, ours[key])
        if str(found).replace("d", "") != str(ours[key]).replace("d", ""):  # dropout may differ
            raise InputError(f"train.start_from: {path} has {key}: {found}; set model.{name} to that")
    shapes = {name: shape for name, shape, _ in weight_shapes(blueprint.layout, blueprint.pieces)}
    if not theirs.get("transformer-train-position-embeddings"):
        arrays.pop("Wpos", None)
    for name in sorted({*shapes, *arrays}):
        if (found := arrays[name].shape if name in arrays else None) != shapes.get(name):
            cause = f"its {name} is {found or 'missing'}, where the recipe's is {shapes.get(name, 'absent')}"
            raise InputError(
                f"train.start_from: {path} is another model: {cause}; compare the tying and the vocabularies"
            )
    return {name: array.astype(np.float32) for name, array in arrays.items()}


def updates_so_far(path: Path) -> int:
    """By the file in which Marian keeps a model's progress, where there is one."""
    if not (file := path.with_name(f"{path.name}.progress.yml")).exists():
        return 0
    try:
        return int(yaml.safe_load(file.read_bytes())["batches"])
    except (OSError, ValueError, KeyError, TypeError, yaml.YAMLError):
        raise InputError(f"train.start_from: {file} does not give the count of batches; correct or remove it") from None


def write_ctranslate2(weights: Arrays, blueprint: Blueprint, tokenizer: Tokenizer, folder: Path) -> None:
    from ctranslate2.converters import MarianConverter

    layout, config = blueprint.layout, marian_config(blueprint)
    # It insists on these spellings, knows no tied layers, and looks for an untied output in Marian's older form.
    config |= {"transformer-preprocess": "n", "transformer-postprocess": "da"} if "n" in layout.preprocess else {}
    config |= {"transformer-preprocess": "", "transformer-postprocess": "dan"} if "n" not in layout.preprocess else {}
    config |= {
        f"transformer-postprocess-{end}": "n" * ("n" in config[f"transformer-postprocess-{end}"])
        for end in ("emb", "top")
    }
    weights = dict(weights)
    for layer, owner in enumerate(layout.tied_layers, 1):
        owners_weights = {name: array for name, array in weights.items() if name.startswith(f"decoder_l{owner}_")}
        weights |= {name.replace(f"_l{owner}_", f"_l{layer}_"): array for name, array in owners_weights.items()}
    if "decoder_ff_logit_out_Wt" in weights:
        weights["decoder_ff_logit_out_W"] = weights.pop("decoder_ff_logit_out_Wt").T
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        write_npz(weights, blueprint, Path(scratch) / NPZ_FILE, config)
        vocabularies = [Path(scratch) / f"{side}.yml" for side in ("source", "target")]
        for path, side in zip(vocabularies, (tokenizer.source, tokenizer.target), strict=True):
            pieces = (side.id_to_piece(at).replace("'", "''") for at in range(len(side)))
            path.write_text("".join(f"'{piece}': {at}\n" for at, piece in enumerate(pieces)), encoding="utf-8")
        MarianConverter(str(Path(scratch) / NPZ_FILE), list(map(str, vocabularies))).convert(str(folder))
