"""A Marian config as a recipe. Each key is taken over, named as having no effect, or refused."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trainshed.errors import InputError, listing, suggestion
from trainshed.models.transformer.shape import MARIAN_KEYS
from trainshed.recipe.loading import imported_text, read_yaml
from trainshed.recipe.yaml_text import Key
from trainshed.settings import as_list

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
    "n-best": ("false", "model.marian.n_best"),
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
    "tsv": "one file is read as TSV in any case",
    "dim-vocabs": "the vocabularies exist",
    "version": "it only records a version",
}
_UNITS = {"u": "updates", "t": "tokens", "e": "epochs"}
_METRICS = {"cross-entropy": "cross_entropy", "ce-mean-words": "cross_entropy", "chrf": "chrf"}
_METRICS |= {"bleu": "bleu", "bleu-detok": "bleu"}
_TRUE = ("true", "yes", "on")


class _Config:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._fields, self._lines = read_yaml(path, allows_repeats=True)  # as Marian does: the last stands
        if not isinstance(self._fields, dict):
            raise InputError(f"{path}: a Marian config has keys and values")
        self.unread = dict.fromkeys(self._fields)
        self.settings: dict[str, Any] = {}
        self.places: dict[str, str] = {}
        self.notes: list[str] = []
        self._last = ""

    def place(self, key: str) -> str:
        return f"{self._path}, line {self._lines[key,]}: {key}" if (key,) in self._lines else f"{self._path}: {key}"

    def refuse(self, key: str, cause: str) -> InputError:
        return InputError(f"{self.place(key)}: {cause}")

    def get(self, key: str, default: Any = None) -> Any:
        self.unread.pop(key, None)
        self._last = key
        return self._fields.get(key, default)

    def put(self, setting: str, value: Any) -> None:
        """A fault in it is blamed on the key that was read last."""
        if value is not None:
            self.settings[setting], self.places[setting] = value, self.place(self._last)

    def is_on(self, key: str, default: bool = False) -> bool:
        return str(self.get(key, default)).lower() in _TRUE

    def words(self, key: str, default: str = "") -> list[str]:
        return [word for value in as_list(self.get(key, default)) for word in re.split(r"[\s,]+", str(value)) if word]

    def numbers(self, key: str, defaults: Sequence[float] = ()) -> list[float]:
        try:
            found = [float(word.removesuffix("f")) for word in self.words(key)]
        except ValueError:
            raise self.refuse(key, "should be numbers") from None
        return [int(number) if number % 1 == 0 else number for number in [*found, *defaults[len(found) :]]]

    def periods(self, key: str, default: str, units: str) -> list[str]:
        """Without those of zero, which are off."""
        matches = [re.fullmatch(rf"(\d+(?:\.\d+)?)([KMGTk]?)([{units}]?)", word) for word in self.words(key, default)]
        if not all(matches):
            raise self.refuse(key, f"should be a number in the units {listing(list(units))}")
        found = [match for match in matches if match and float(match[1])]
        return [f"{match[1]}{match[2].upper()} {_UNITS[match[3] or 'u']}" for match in found]

    def period(self, key: str, default: str = "0", units: str = "ut") -> str | None:
        if len(found := self.periods(key, default, units)) > 1:
            raise self.refuse(key, "only one value is supported")
        return found[0] if found else None

    def updates(self, key: str) -> int:
        amount = (self.period(key, units="u") or "0").split()[0]
        return int(float(amount.rstrip("KMGT")) * 1_000 ** max("KMGT".find(amount[-1]) + 1, 0))

    def choice(self, key: str, default: str, choices: dict[str, Any]) -> Any:
        if (value := str(self.get(key, default))) not in choices:
            raise self.refuse(key, f"{value} is not supported, only {listing(choices)}")
        return choices[value]

    def paths(self, key: str) -> list[str]:
        def variable(match: re.Match[str]) -> str:
            if match[1] not in os.environ:
                raise self.refuse(key, f"the environment has no {match[1]}")
            return os.environ[match[1]]

        interpolates = self.is_on("interpolate-env-vars")
        found = [str(path) for path in as_list(self.get(key, [])) if path not in ("", "none")]
        return [re.sub(r"\$\{(\w+)\}", variable, path) if interpolates else path for path in found]


def _model(config: _Config) -> None:
    for key, values in _FIXED.items():
        config.choice(key, "amun" if key == "type" else values[0], dict.fromkeys(values))
    for key, name in MARIAN_KEYS.items():
        config.put(f"model.{name}", config.get(key, _LAYOUT_DEFAULTS[key]))
    config.put("model.decoder_ffn_dim", config.numbers("transformer-decoder-dim-ffn", [0])[0] or None)
    everything, target, source = (config.is_on(f"tied-embeddings{end}") for end in ("-all", "", "-src"))
    tied = "all" if everything or (target and source) else "target" if target else "source" if source else "none"
    config.put("model.tied", tied)
    config.put("model.branch_scale", 1)
    if config.choice("transformer-decoder-autoreg", "self-attention", {"self-attention": False, "rnn": True}):
        config.put("model.decoder", config.choice("dec-cell", "gru", {"ssru": "ssru"}))


def _optimizer(config: _Config) -> None:
    config.put(
        "model.optimizer", config.choice("optimizer", "adam", {"adam": "adamw", "sgd": "sgd", "adagrad": "adagrad"})
    )
    if config.settings["model.optimizer"] == "adamw":
        first, second, epsilon, decay = config.numbers("optimizer-params", [0.9, 0.999, 1e-8, 0])[:4]
        for name, value in (("betas", [first, second]), ("epsilon", epsilon), ("weight_decay", decay)):
            config.put(f"model.{name}", value)
    config.put("model.cost", config.choice("cost-type", "ce-sum", {"ce-sum": "sum", "ce-mean-words": "mean"}))
    config.put("model.warmup_updates", config.updates("lr-warmup"))
    config.put("model.decay_from_update", config.updates("lr-decay-inv-sqrt"))
    config.put("model.clip_norm", config.numbers("clip-norm", [1])[0] or None)
    smoothing = 1e-4 if config.is_on("exponential-smoothing") else None
    if smoothing is None and str(config.get("exponential-smoothing")) != "false":
        smoothing = config.numbers("exponential-smoothing", [0])[0]
    config.put("model.averaging", 1 - smoothing if smoothing else 0)
    if scaling := config.words("dynamic-gradient-scaling"):
        config.put(
            "model.gradient_scaling", {"deviations": scaling[0].removesuffix("f").rstrip("."), "log": "log" in scaling}
        )
    config.put("model.precision", "fp16" if config.is_on("fp16") else "fp32")
    if config.words("cost-scaling"):
        values = config.numbers("cost-scaling", [256, 2_000, 2, 1])
        config.put("model.cost_scaling", dict(zip(("factor", "period", "multiplier", "minimum"), values, strict=False)))


def _batches(config: _Config) -> None:
    sentences, fits = config.numbers("mini-batch", [64])[0], config.is_on("mini-batch-fit")
    config.put("model.window", sentences * config.numbers("maxi-batch", [100])[0])
    words = config.numbers("mini-batch-words", [0])[0]
    if words and (warmup := config.period("mini-batch-warmup")):
        config.put("train.accumulate", {"size": f"{words} tokens", "warmup": warmup})
        config.put("train.accumulate.round_up", config.is_on("mini-batch-round-up", True))
    elif words and fits:
        config.notes.append("mini-batch-words: without mini-batch-warmup, mini-batch-fit passes over it in Marian too")
    if fits:
        config.put("model.workspace_mb", config.numbers("workspace", [2_048])[0])
    elif words and "train.accumulate" not in config.settings:
        config.put("model.batch_tokens", words)
    else:
        config.put("train.batch_size", sentences)


def _schedule(config: _Config) -> None:
    config.put("train.seed", config.numbers("seed", [0])[0])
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
    config.put("train.threads", config.numbers("cpu-threads", [0])[0] or None)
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


def _files(config: _Config) -> None:
    alignment = config.paths("guided-alignment")
    if alignment:
        config.put("model.guided_alignment", config.numbers("guided-alignment-weight", [0.1])[0])
    for key, side in (("train-sets", "train"), ("valid-sets", "valid")):
        if len(found := config.paths(key)) > 2:
            raise config.refuse(key, "several sources are not supported")
        names = dict(zip(("source", "target", "alignment"), found + alignment * (side == "train"), strict=False))
        config.put(f"data.{side}", names if len(found) == 2 else found or None)
    if "data.train" not in config.settings:
        config.put("data.train", {"source": "corpus.src", "target": "corpus.trg"})
    vocabularies = config.paths("vocabs")
    for path in (path for path in vocabularies if not path.endswith(".spm")):
        kind = "factored vocabularies are" if path.endswith(".fsv") else f"{path} is"
        raise config.refuse("vocabs", f"{kind} not supported, only SentencePiece's .spm")
    if vocabularies and all(map(os.path.exists, vocabularies)):
        config.put("data.vocabulary.files", list(dict.fromkeys(vocabularies)))
    else:
        is_joint = len(set(vocabularies)) == 1 or config.settings["model.tied"] in ("all", "source")
        config.put("data.vocabulary.joint", is_joint)
        config.put("data.vocabulary.size", max(config.numbers("dim-vocabs", [0])) or 32_000)
    config.put("train.start_from", next(iter(config.paths("pretrained-model")), None))
    outputs = {"model": "model", "log": "log", "valid-log": "valid_log", "valid-translation-output": "translations"}
    named = {key: Path(path) for key in outputs for path in config.paths(key)[:1]}
    folder = named.get("model", Path("model.npz")).parent
    config.put("model.marian.folder", str(folder))
    for key, file in named.items():
        config.put(f"model.marian.{outputs[key]}", file.name)
        config.notes += [f"{key}: its folder; the file goes beside the model"] * (file.parent != folder)


def import_marian(path: Path, overrides: Sequence[str] = ()) -> str:
    """The recipe's text. Its paths, like the config's, start from where Marian would be run."""
    config = _Config(path)
    config.put("name", re.sub(r"[^A-Za-z0-9]+", "-", path.stem).strip("-") or "marian")
    config.put("data.deduplicate", False)
    config.put("model.family", "transformer")
    for part in (_model, _optimizer, _batches, _schedule, _files):
        part(config)
    for key, (default, setting) in _PLAIN.items():
        config.put(setting, config.get(key, default))
    if config.settings["train.early_stopping.patience"] == "0":
        config.put("train.early_stopping.patience", 10**9)
    for key in (key for key in config.unread if key not in _IDLE):
        known = [*_PLAIN, *_FIXED, *MARIAN_KEYS, *_IDLE]
        raise config.refuse(key, f"this key is not supported{suggestion(key, known)}; remove it to do without")
    notes = [*config.notes, *(f"{key}: {_IDLE[key]}" for key in config.unread)]
    heading = ["Unlike Marian, this holds out sentences to test on, unless data.test names some."]
    heading += ["The config names no train-sets: put your files in data.train."] * (not config.paths("train-sets"))
    recipe: dict[str, Any] = {}
    for dotted, value in config.settings.items():
        *sections, name = dotted.split(".")
        section = recipe
        for title in sections:
            section = section.setdefault(title, {})
        section[name] = value
    places: dict[Key, str] = {tuple(dotted.split(".")): place for dotted, place in config.places.items()}
    return imported_text(recipe, overrides, {(): str(path), **places}, heading, notes)
