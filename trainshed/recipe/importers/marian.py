"""A Marian config as a recipe. Each key is taken over, named as having no effect, or refused."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trainshed.models.transformer.shape import MARIAN_KEYS
from trainshed.recipe.importers.marian_config import Config
from trainshed.recipe.loading import imported_text
from trainshed.recipe.yaml_text import Key
from trainshed.runtime.errors import listing, suggestion
from trainshed.user_files import is_ours

# Marian's defaults, which are not ours, and the setting that each key becomes as it stands.
_PLAIN = {
    "label-smoothing": ("0", "model.label_smoothing"),
    "transformer-depth-scaling": ("false", "model.depth_scaling"),
    "transformer-dropout": ("0", "model.dropout"),
    "transformer-dropout-ffn": ("0", "model.dropout_ffn"),
    "transformer-dropout-attention": ("0", "model.dropout_attention"),
    "beam-size": ("12", "model.beam_size"),
    "normalize": ("0", "model.normalize"),
    "word-penalty": ("0", "model.word_penalty"),
    "valid-mini-batch": ("32", "model.valid_batch_size"),
    "valid-max-length": ("1000", "model.valid_max_length"),
    "shuffle": ("data", "model.shuffle"),
    "overwrite": ("false", "model.marian.overwrite"),
    "keep-best": ("false", "model.marian.keep_best"),
    "disp-label-counts": ("true", "model.marian.label_counts"),
    "lr-report": ("false", "model.marian.learning_rate"),
    "log-time-zone": (None, "model.marian.time_zone"),
    "learn-rate": ("0.0001", "train.learning_rate"),
    "early-stopping": ("10", "train.early_stopping.patience"),
    "disp-first": ("0", "train.report_first"),
    "max-length": ("50", "data.max_length"),
    "all-caps-every": ("0", "data.all_caps_every"),
    "english-title-case-every": ("0", "data.title_case_every"),
}
_LAYOUT_DEFAULTS = dict(zip(MARIAN_KEYS, ["512", "1", "1", "8", "2048", "swish", "", "dan", "d", "", []], strict=True))
# Keys of which only these values are supported.
_FIXED = {
    "type": ["transformer"],
    "lemma-dim-emb": ["0"],
    "transformer-ffn-depth": ["2"],
    "transformer-decoder-ffn-depth": ["0", "2"],
    "transformer-guided-alignment-layer": ["last"],
    "guided-alignment-cost": ["ce"],
    **{key: ["false"] for key in ("transformer-no-projection", "transformer-train-position-embeddings", "right-left")},
    **{key: ["false"] for key in ("max-length-crop", "skip", "layer-normalization", "normalize-gradient")},
    **{key: ["0"] for key in ("dropout-src", "dropout-trg", "dropout-rnn", "lr-decay")},
}
# Besides those and the layout, what a model file says about itself.
_OTHER_MODEL_KEYS = [
    *("tied-embeddings", "tied-embeddings-all", "tied-embeddings-src"),
    *("transformer-decoder-dim-ffn", "transformer-decoder-autoreg", "dec-cell"),
]
_USUAL_PIECES = 32_000
_IDLE = {
    "sync-sgd": "workers always add up their gradients, and update once",
    **dict.fromkeys(["shuffle-in-ram", "tempdir"], "shuffling writes no files"),
    **dict.fromkeys(
        ["quiet", "quiet-translation", "log-level"], "translations are never echoed, and the log has one level"
    ),
    "mini-batch-fit-step": "a batch's memory is worked out for its own lengths",
    "maxi-batch-sort": "a window is sorted by target and then source length",
    "dec-cell": "the decoder is not recurrent",
    "mini-batch-warmup": "batches are accumulated only with mini-batch-words, and then for mini-batch-fit or a warm-up",
    "mini-batch-round-up": "batches are not accumulated",
    "guided-alignment-weight": "there is no guided-alignment",
    "workspace": "mini-batch-fit is off",
    "n-best": "there is no valid-translation-output",
    "dim-vocabs": "the vocabularies exist",
    "version": "it only records a version",
}
_METRICS = {"cross-entropy": "cross_entropy", "ce-mean-words": "cross_entropy", "chrf": "chrf"}
_METRICS |= {"bleu": "bleu", "bleu-detok": "bleu"}


def _model(config: Config) -> None:
    for key, values in _FIXED.items():
        config.choice(key, "amun" if key == "type" else values[0], dict.fromkeys(values))
    for key, name in MARIAN_KEYS.items():
        config.put(f"model.{name}", config.get(key, _LAYOUT_DEFAULTS[key]))
    config.put("model.decoder_ffn_dim", config.number("transformer-decoder-dim-ffn", 0) or None)
    everything, target, source = (config.is_on(f"tied-embeddings{end}") for end in ("-all", "", "-src"))
    tied = "all" if everything or (target and source) else "target" if target else "source" if source else "none"
    config.put("model.tied", tied)
    config.put("model.branch_scale", 1)
    if config.choice("transformer-decoder-autoreg", "self-attention", {"self-attention": False, "rnn": True}):
        config.put("model.decoder", config.choice("dec-cell", "gru", {"ssru": "ssru"}))


def _optimizer(config: Config) -> None:
    config.put(
        "model.optimizer", config.choice("optimizer", "adam", {"adam": "adamw", "sgd": "sgd", "adagrad": "adagrad"})
    )
    if config.settings["model.optimizer"] == "adamw":
        first, second, epsilon, decay, *rest = config.numbers("optimizer-params", [0.9, 0.999, 1e-8, 0])
        if rest:
            raise config.refuse("optimizer-params", "Adam takes at most four: two betas, epsilon and weight decay")
        for name, value in (("betas", [first, second]), ("epsilon", epsilon), ("weight_decay", decay)):
            config.put(f"model.{name}", value)
    config.put("model.cost", config.choice("cost-type", "ce-sum", {"ce-sum": "sum", "ce-mean-words": "mean"}))
    config.put("model.warmup_updates", config.updates("lr-warmup"))
    config.put("model.decay_from_update", config.updates("lr-decay-inv-sqrt"))
    config.put("model.clip_norm", config.number("clip-norm", 1) or None)
    is_smoothed = config.switch("exponential-smoothing")
    smoothing = config.number("exponential-smoothing", 0) if is_smoothed is None else 1e-4 * is_smoothed
    config.put("model.averaging", 1 - smoothing if smoothing else 0)
    if scaling := config.words("dynamic-gradient-scaling"):
        config.put(
            "model.gradient_scaling", {"deviations": scaling[0].removesuffix("f").rstrip("."), "log": "log" in scaling}
        )
    config.put("model.precision", "fp16" if config.is_on("fp16") else "fp32")
    if config.words("cost-scaling"):
        values = config.numbers("cost-scaling", [256, 2_000, 2, 1])
        config.put("model.cost_scaling", dict(zip(("factor", "period", "multiplier", "minimum"), values, strict=False)))


def _batches(config: Config) -> None:
    sentences, fits = config.number("mini-batch", 64), config.is_on("mini-batch-fit")
    config.put("model.window", sentences * config.number("maxi-batch", 100))
    words = config.number("mini-batch-words", 0)
    if words and (warmup := config.period("mini-batch-warmup")):
        config.put("train.accumulate", {"size": f"{words} tokens", "warmup": warmup})
        config.put("train.accumulate.round_up", config.is_on("mini-batch-round-up", True))
    elif words and fits:
        config.notes.append("mini-batch-words: without mini-batch-warmup, mini-batch-fit passes over it in Marian too")
    if fits:
        config.put("model.workspace_mb", config.number("workspace", 2_048))
    elif words and "train.accumulate" not in config.settings:
        config.put("model.batch_tokens", words)
    else:
        config.put("train.batch_size", sentences)


def _schedule(config: Config) -> None:
    config.put("train.seed", config.number("seed", 0))
    if config.words("logical-epoch")[:1] not in ([], ["1e"]):
        config.put("train.epoch_size", next(iter(config.periods("logical-epoch", "", "ut")), None))
    limits = config.periods("after", "0", "ute") + config.periods("after-batches", "0", "u")
    limits += [f"{count} epochs" for count in config.numbers("after-epochs") if count]
    config.put("train.stop_after", limits or ["1M epochs"])
    config.put("train.validate_every", config.period("valid-freq", "10000u"))
    config.put("train.checkpoint.every", config.period("save-freq", "10000u"))
    config.put("train.report_every", config.period("disp-freq", "1000u"))
    names = config.words("valid-metrics", "cross-entropy bleu chrf")
    for name in (name for name in names if name not in _METRICS):
        raise config.refuse("valid-metrics", f"{name} is not supported, only {listing(_METRICS)}")
    config.put("model.valid_metrics", list(dict.fromkeys(_METRICS[name] for name in names)))
    config.put("train.threads", config.number("cpu-threads", 0) or None)
    if "train.threads" in config.settings:
        config.put("train.device", "cpu")
    elif devices := config.words("devices"):
        config.put("train.device", f"cuda:{devices[0]}")
        if devices != [str(int(devices[0]) + place) for place in range(len(devices)) if devices[0].isdigit()]:
            raise config.refuse("devices", "should count up by one; choose others with CUDA_VISIBLE_DEVICES")
        config.put("train.workers", len(devices) if len(devices) > 1 else None)
        if workspace := config.settings.get("model.workspace_mb"):  # Marian's is for each device
            config.settings["model.workspace_mb"] = workspace * len(devices)
    if "sharding" in config.unread:
        config.put("train.shard_optimizer", config.choice("sharding", "", {"local": "local", "global": "global"}))
    config.put("train.check_replicas_every", config.updates("sync-freq") or None)


def _existing_model(config: Config) -> str | None:
    """The one that Marian would continue from."""
    model = next(iter(config.paths("model")), "model.npz")
    if not model.endswith(".npz"):
        raise config.refuse("model", f"{model} is not supported, only an .npz file")
    reloads, heeds_model = not config.is_on("no-reload"), not config.is_on("ignore-model-config")
    if not (reloads and Path(model).exists()):
        return None
    missing = [path for path in config.paths("vocabs") if not Path(path).exists()]
    if missing or not config.paths("vocabs"):
        if is_ours(Path(model)):  # an earlier import's result, whose vocabulary the config does not know of
            return None
        lack = f"{missing[0]} does not exist" if missing else "none is named"
        cause = f"continuing {model} takes its vocabularies, and {lack}"
        raise config.refuse("vocabs", f"{cause}; with no-reload: true, training starts anew")
    if heeds_model:
        config.adopt(model, [*MARIAN_KEYS, *_FIXED, *_OTHER_MODEL_KEYS])
    return model


def _start(config: Config, existing: str | None) -> None:
    pretrained = next(iter(config.paths("pretrained-model")), None)
    if pretrained and (existing or config.is_on("no-reload")):
        config.notes.append(f"pretrained-model: {f'{existing} exists' if existing else 'no-reload is on'}")
    elif pretrained and not pretrained.endswith(".npz"):
        raise config.refuse("pretrained-model", f"{pretrained} is not supported, only an .npz file")
    else:
        existing = existing or pretrained
    config.put("train.start_from", existing)


def _corpora(config: Config) -> None:
    sets = {key: config.paths(key) for key in ("train-sets", "valid-sets")}
    is_tsv = config.is_on("tsv") or len(sets["train-sets"]) == 1
    for key, found in sets.items():
        if len(found) > 2:
            raise config.refuse(key, "several sources are not supported")
        if len(found) == 2 and config.is_on("tsv"):
            raise config.refuse(key, "with tsv, this is one file")
    sets["train-sets"] = sets["train-sets"] or (["corpus.tsv"] if is_tsv else ["corpus.src", "corpus.trg"])
    if alignment := config.paths("guided-alignment"):
        if is_tsv and alignment != ["2"]:
            cause = "with a TSV file this is the number of a field, and only 2, the third, is supported"
            raise config.refuse("guided-alignment", f"{cause}; or give train-sets a source and a target file")
        config.put("model.guided_alignment", config.number("guided-alignment-weight", 0.1))
    for key, split in (("train-sets", "train"), ("valid-sets", "valid")):
        found = sets[key]
        config.get(key)  # for a fault to be blamed on it
        names = dict(zip(("source", "target", "alignment"), found + alignment * (split == "train"), strict=False))
        config.put(f"data.{split}", names if len(found) == 2 else found or None)


def _vocabularies(config: Config) -> None:
    if len(named := config.paths("vocabs")) > 2:
        raise config.refuse("vocabs", "several sources are not supported")
    for path in (path for path in named if not path.endswith(".spm")):
        kind = "factored vocabularies are" if path.endswith(".fsv") else f"{path} is"
        raise config.refuse("vocabs", f"{kind} not supported, only SentencePiece's .spm")
    if present := [path for path in named if Path(path).exists()]:
        for path in set(named) - set(present):
            raise config.refuse("vocabs", f"{present[0]} exists, but {path} does not; correct the path")
        config.put("data.vocabulary.files", list(dict.fromkeys(named)))
        return
    is_one_file, is_tied = len(set(named)) == 1, config.settings["model.tied"] in ("all", "source")
    config.put("data.vocabulary.joint", is_one_file or is_tied)
    if named:
        saved_as = "vocab.spm" if is_one_file or is_tied else "source.spm and target.spm"
        config.notes.append(f"vocabs: there is no {named[0]}; what is learnt goes beside the model, as {saved_as}")
    if len(sizes := config.numbers("dim-vocabs", [0, 0])) > 2:
        raise config.refuse("dim-vocabs", "several sources are not supported")
    if is_one_file or is_tied:
        if len(set(sizes) - {0}) > 1:
            cause = "vocabs names one file" if is_one_file else "the embeddings are tied"
            raise config.refuse("dim-vocabs", f"{cause}, so both languages share one vocabulary; give it one size")
        sizes = [max(sizes)]
    sizes = list(dict.fromkeys(size or _USUAL_PIECES for size in sizes))
    config.put("data.vocabulary.size", sizes if len(sizes) > 1 else sizes[0])


def _outputs(config: Config) -> None:
    outputs = {"model": "model", "log": "log", "valid-log": "valid_log", "valid-translation-output": "translations"}
    named = {key: Path(path) for key in outputs for path in config.paths(key)[:1]}
    folder = named.get("model", Path("model.npz")).parent
    config.put("model.marian.folder", str(folder))
    for key, file in named.items():
        config.put(f"model.marian.{outputs[key]}", file.name)
        config.notes += [f"{key}: its folder; the file goes beside the model"] * (file.parent != folder)
    if "valid-translation-output" in named:
        config.put("model.marian.n_best", config.is_on("n-best"))


def import_marian(path: Path, overrides: Sequence[str] = ()) -> str:
    """The recipe's text. Its paths, like the config's, start from where Marian would be run."""
    config = Config(path)
    config.put("name", re.sub(r"[^A-Za-z0-9]+", "-", path.stem).strip("-") or "marian")
    config.put("data.deduplicate", False)
    config.put("model.family", "transformer")
    existing = _existing_model(config)
    for part in (_model, _optimizer, _batches, _schedule, _corpora, _vocabularies, _outputs):
        part(config)
    _start(config, existing)
    for key, (default, setting) in _PLAIN.items():
        config.put(setting, config.get(key, default))
    if config.settings["train.early_stopping.patience"] == "0":
        config.put("train.early_stopping.patience", 10**9)
    for key in (key for key in config.unread if key not in _IDLE):
        hint = suggestion(key, [*_PLAIN, *_FIXED, *MARIAN_KEYS, *_IDLE, *config.asked])
        raise config.refuse(key, f"this key is not supported{hint or '; remove it only if its default will do'}")
    notes = [*config.notes, *(f"{key}: {_IDLE[key]}" for key in config.unread)]
    heading = ["Unlike Marian, this holds out sentences to test on, unless data.test names some."]
    heading += ["The config names no train-sets: put your files in data.train."] * (not config.paths("train-sets"))
    heading += [f"Training continues from {existing}; limits and periods count from there."] * bool(existing)
    recipe: dict[str, Any] = {}
    for dotted, value in config.settings.items():
        *sections, name = dotted.split(".")
        section = recipe
        for title in sections:
            section = section.setdefault(title, {})
        section[name] = value
    places: dict[Key, str] = {tuple(dotted.split(".")): place for dotted, place in config.places.items()}
    return imported_text(recipe, overrides, {(): str(path), **places}, heading, notes)
