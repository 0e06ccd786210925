"""A PaddleRec config as a recipe. Each of its keys is either taken over, or named with the reason why not."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trainshed.recipe.loading import imported_text, read_yaml
from trainshed.runtime.errors import InputError, listing

_USER, _ITEM = slice(2, 6), slice(6, 9)  # its models choose slots by position, and the last is the label
_OPTIMIZERS = ("adam", "sgd", "adagrad")
_NO_SERVERS = "there are no parameter servers; see train.workers and train.nodes"
_ONLY_MOVIES = "only PaddleRec's movie recommender can be imported"
# What the file of either movie model has, spaces aside.
_MOVIE_CODE = ("_sparse_data_var[2:6]", "_sparse_data_var[6:9]", "_sparse_data_var[-1]", "square_error_cost")
_OTHER_MODELS = re.compile(r"\bmodels/(contentunderstanding|match|multitask|rank|recall|rerank|treebased)/[^/]+/")
_UNUSED = "PaddleRec's movie models do not use it either"
_REASONS = {
    "type": "there is one reader, which shuffles and drops no last batch",
    "model": "no Python file is run; Trainshed has the movie models built in",
    "sparse_feature_number": "only the ids that occur get a vector",
    "padding": "a missing slot has a vector of its own",
    "shuffle_filelist": "rows are shuffled anew in each epoch",
    "is_sparse": "updates are always sparse",
    "debug": "it turns on Paddle's profiler",
    **dict.fromkeys(["save_inference_feed_varnames", "save_inference_fetch_varnames"], "a saved model takes raw rows"),
    **dict.fromkeys(["fleet_mode", "worker_num", "server_num", "distribute_strategy"], _NO_SERVERS),
    **dict.fromkeys(["strategy", "dense_input_dim", "reg", "act", "decay_steps", "decay_rate"], _UNUSED),
}


class _Section:
    """A mapping that remembers which of its keys were read."""

    def __init__(self, config: "_Config", fields: Any, key: tuple[str | int, ...]) -> None:
        self._config, self._key = config, key
        if not isinstance(fields, dict):
            raise self.fault("should be a section of keys and values")
        self.fields: dict[str, Any] = fields
        self.unread = dict.fromkeys(fields)
        self.title = (
            ".".join(map(str, key[:-1])) + f".{fields['name']}" if key and "name" in fields else ".".join(map(str, key))
        )
        config.sections.append(self)

    def fault(self, cause: str, name: str | None = None) -> InputError:
        key = (*self._key, name) if name else self._key
        line = next(
            (self._config.lines[key[:end]] for end in range(len(key), 0, -1) if key[:end] in self._config.lines), 1
        )
        return InputError(f"{self._config.path}, line {line}: {'.'.join(map(str, key)) or 'the file'} {cause}")

    def get(self, name: str, default: Any = None) -> Any:
        self.unread.pop(name, None)
        return self.fields.get(name, default)

    def text(self, name: str, default: str | None = None) -> str:
        if not isinstance(value := self.get(name, default), str):
            raise self.fault("is missing" if value is None else "should be one value", name)
        return value.replace("{workspace}", self._config.workspace)

    def count(self, name: str, default: int) -> int:
        if not re.fullmatch(r"-?\d+", value := self.text(name, str(default))):
            raise self.fault("should be a whole number", name)
        return int(value)

    def names(self, name: str) -> list[str]:
        return list(map(str, value)) if isinstance(value := self.get(name, []), list) else [str(value)]

    def section(self, name: str) -> "_Section":
        return _Section(self._config, self.get(name, {}), (*self._key, name))

    def named(self, name: str) -> dict[str, "_Section"]:
        if not isinstance(entries := self.get(name), list):
            raise self.fault("should be a list", name)
        sections = [_Section(self._config, entry, (*self._key, name, index)) for index, entry in enumerate(entries)]
        return {section.text("name"): section for section in sections}

    def choose(self, name: str, wanted: list[str], among: dict[str, "_Section"]) -> list["_Section"]:
        if strangers := [found for found in wanted if found not in among]:
            raise self.fault(f"names {strangers[0]!r}, and there are only {listing(among)}", name)
        return [among[found] for found in wanted]


class _Config:
    def __init__(self, path: Path) -> None:
        self.path, self.workspace = path, ""
        self.sections: list[_Section] = []
        fields, self.lines = read_yaml(path, allows_repeats=True)  # as PaddleRec does: the last stands
        self.root = _Section(self, fields, ())
        workspace = self.root.text("workspace", ".")
        self.workspace = (
            workspace.removeprefix("paddlerec.").replace(".", "/") if workspace.startswith("paddlerec.") else workspace
        )
        self.datasets, self.runners, self.phases = map(self.root.named, ("dataset", "runner", "phase"))
        self.notes: list[str] = []
        self.in_use: list[_Section] = []

    def phases_of(self, runner: _Section) -> list[tuple[_Section, _Section]]:
        """Each with its dataset."""
        phases = runner.choose("phases", runner.names("phases") or list(self.phases), self.phases)
        pairs = [
            (phase, phase.choose("dataset_name", [phase.text("dataset_name")], self.datasets)[0]) for phase in phases
        ]
        if not pairs:
            raise runner.fault("has no phase")
        self.in_use += [runner, *(section for pair in pairs for section in pair)]
        return pairs

    def unheeded(self) -> list[str]:
        listed = [*self.datasets.values(), *self.runners.values(), *self.phases.values()]
        notes = []
        for section in self.sections:
            if section in listed and section not in self.in_use:
                notes.append(f"{section.title}: mode does not lead to it")
            else:
                reasons = {
                    name: _REASONS.get(name, "it is not a key that this runner reads") for name in section.unread
                }
                notes += [f"{f'{section.title}.{name}'.lstrip('.')}: {reason}" for name, reason in reasons.items()]
        return self.notes + notes


def _stage_of(phase: _Section) -> str | None:
    """By the model's file where it is at hand, or else by its path. Any other model is refused."""
    if "model" not in phase.fields:
        return None
    file = Path(phase.text("model"))
    phase.unread["model"] = None  # so that it is named as not being run
    if not file.is_file():
        if _OTHER_MODELS.search(file.as_posix()):
            raise phase.fault(f"names {file}, and {_ONLY_MOVIES}", "model")
        return file.parent.name if file.parent.name in ("recall", "rank") else None
    code = "".join(file.read_text("utf-8", "replace").split())
    if not all(part in code for part in _MOVIE_CODE):
        raise phase.fault(f"names {file}, which is another model, and {_ONLY_MOVIES}", "model")
    return "recall" if "cos_sim(" in code else "rank"


def _refuse_other_meanings(config: _Config, parameters: _Section) -> None:
    """What a config means is up to Python files, of which Trainshed knows the movie models and the slot reader."""
    for name in (name for name in parameters.unread if name not in _REASONS):
        raise parameters.fault(f"is not a parameter of the movie models, and {_ONLY_MOVIES}", name)
    for section in config.in_use:
        for name in section.unread:
            if (name == "data_converter" or name.endswith("_class_path")) and section.fields[name]:
                raise section.fault("names Python code, which is not run; data is read as slot files", name)


def _data(datasets: list[_Section]) -> dict[str, Any]:
    slots = datasets[0].text("sparse_slots").split()
    if len(slots) < _ITEM.stop + 1:
        raise datasets[0].fault(
            "has too few slots: the movie models take the 3rd to 9th, and the last as the label", "sparse_slots"
        )
    if labels := [slot for slot in slots[:-1] if slot.lower() in ("label", "click")]:
        raise datasets[0].fault(
            f"has {labels[0]} before its end, where the movie models have the label", "sparse_slots"
        )
    for dataset in datasets:
        if dataset.text("sparse_slots").split() != slots:
            raise dataset.fault("differs from the first dataset's", "sparse_slots")
        if dataset.text("dense_slots", "").strip():
            raise dataset.fault("is not empty, but the movie models take no dense slots", "dense_slots")
    (user, *about_user), (item, *about_item) = slots[_USER], slots[_ITEM]
    return {
        "format": "slots",
        "slots": slots,
        "user": user,
        "item": item,
        "label": slots[-1],
        "users": {"multi_valued": about_user},
        "items": {"multi_valued": about_item},
        "min_count": 1,
    }


def _training(config: _Config, runner: _Section, recipe: dict[str, Any]) -> list[_Section]:
    phases, datasets = map(list, zip(*config.phases_of(runner), strict=True))
    epochs, train = runner.count("epochs", 1), recipe["train"]
    train |= {"epochs": epochs, "batch_size": datasets[0].count("batch_size", 128)}
    train["early_stopping"] = {"metric": "rmse", "patience": epochs}  # so that every epoch runs
    train["report_every"] = f"{runner.count('print_interval', 20)} updates"
    train["threads"] = max(phase.count("thread_num", 1) for phase in phases)
    device = runner.text("device", "cpu").lower()
    gpus = runner.text("selected_gpus", "0").replace(",", " ").split() if device == "gpu" else []
    if gpus and gpus != [str(int(gpus[0]) + place) for place in range(len(gpus)) if gpus[0].isdigit()]:
        raise runner.fault("should count up by one; choose others with CUDA_VISIBLE_DEVICES", "selected_gpus")
    train["device"] = f"cuda:{gpus[0]}" if gpus else device
    if len(gpus) > 1:  # Paddle's batch is that of one device
        train |= {"workers": len(gpus), "batch_size": train["batch_size"] * len(gpus)}
    if start := runner.text("init_model_path", ""):
        train["start_from"] = start
    for kind, unit in (("checkpoint", "epochs"), ("inference", "epochs"), ("step", "updates")):
        interval, folder = runner.count(f"save_{kind}_interval", -1), runner.text(f"save_{kind}_path", "")
        if interval > 0 and folder:
            snapshots = {"every": f"{interval} {unit}", "folder": folder, "with_optimizer": kind != "inference"}
            train.setdefault("snapshots", []).append(snapshots)
        elif interval > 0 or folder:
            config.notes.append(f"{runner.title}.save_{kind}_*: it takes both an interval and a path")
    if len(phases) > 1:
        config.notes.append("phase: the phases' rows are mixed into one, with the first one's batch size")
    return datasets


def _inference(config: _Config, runner: _Section, recipe: dict[str, Any]) -> list[_Section]:
    phases, datasets = map(list, zip(*config.phases_of(runner), strict=True))
    predict = recipe["predict"] = {"input": [dataset.text("data_path") for dataset in datasets]}
    if model := runner.text("init_model_path", ""):
        predict["model"] = model
    outputs = [runner.text("runner_result_dump_path", ""), *(phase.text("save_path", "") for phase in phases)]
    if output := next(filter(None, outputs), None):
        predict["output"] = output if output.endswith(".jsonl") else f"{output.rstrip('/')}.jsonl"
    config.notes += [
        f"{other}: all predictions go to {predict['output']}" for other in outputs if other not in ("", output)
    ]
    for section in (runner, *phases, *datasets):
        for name in ("print_interval", "thread_num", "batch_size", "device", "epochs"):
            if name in section.unread:
                section.get(name)
                config.notes.append(
                    f"{section.title}.{name}: prediction is one pass on the CPU, in blocks that it sizes itself"
                )
    return datasets


def import_paddlerec(path: Path, wanted: str | None, overrides: Sequence[str] = ()) -> str:
    """The recipe's text. Its paths, like the config's, start from where PaddleRec would be run.

    `wanted` is `recall`, `rank` or `both`; by default, the model that the config names.
    """
    config = _Config(path)
    if not (runners := config.root.choose("mode", config.root.names("mode"), config.runners)):
        raise config.root.fault("is missing", "mode")
    named = {_stage_of(phase) for runner in runners for phase, _ in config.phases_of(runner)} - {None}
    wanted = wanted or ("both" if len(named) > 1 else next(iter(named), "rank"))
    stage = None if wanted == "both" else wanted
    parameters = config.root.section("hyper_parameters")
    optimizer = parameters.section("optimizer")
    if (kind := optimizer.text("class", "Adam").lower()) not in _OPTIMIZERS:
        raise optimizer.fault(f"should be one of {listing(_OPTIMIZERS)}", "class")
    model = {
        "family": "recommender",
        "architecture": "paddlerec",
        **({"only": stage} if stage else {}),
        "optimizer": kind,
    }
    model["embedding_dim"] = parameters.text("sparse_feature_dim")
    name = re.sub(r"[^A-Za-z0-9]+", "-", f"{Path(config.workspace).name or 'paddlerec'} {stage or ''}").strip("-")
    recipe: dict[str, Any] = {
        "name": name or "paddlerec",
        "data": {},
        "model": model | {"layers": parameters.get("fc_sizes")},
    }
    if recipe["model"]["layers"] is None:
        raise parameters.fault(f"is missing, which the movie models need, and {_ONLY_MOVIES}", "fc_sizes")
    recipe["train"] = {"learning_rate": optimizer.text("learning_rate", "0.001")}

    found: dict[str, list[_Section]] = {}
    for runner in runners:
        role = runner.text("class").lower().removeprefix("single_")
        if role not in ("train", "infer") or role in found:
            raise runner.fault("should be train or infer, and mode may name one of each", "class")
        found[role] = (_training if role == "train" else _inference)(config, runner, recipe)
    _refuse_other_meanings(config, parameters)
    # A recipe that only predicts can still train its model.
    training = found.get("train") or [
        next((data for title, data in config.datasets.items() if "train" in title), found["infer"][0])
    ]
    recipe["data"] = {
        "train": [dataset.text("data_path") for dataset in training],
        **_data(training + found.get("infer", [])),
    }

    heading = ["Unlike PaddleRec, this holds out a tenth of the rows to validate on, and a tenth to test."]
    return imported_text(recipe, overrides, {(): str(path)}, heading * ("train" in found), config.unheeded())
