"""A Marian config as Marian reads it: its own keys, then those that its aliases stand for."""

import os
import re
import zipfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from trainshed.models.transformer.shape import MARIAN_CONFIG
from trainshed.recipe.loading import read_yaml
from trainshed.recipe.yaml_text import parse
from trainshed.runtime.errors import InputError, listing
from trainshed.runtime.settings import as_list

_UNITS = {"u": "updates", "t": "tokens", "e": "epochs"}
_SWITCH = dict.fromkeys(["true", "yes", "y", "on"], True) | dict.fromkeys(["false", "no", "n", "off"], False)

# What Marian 1.12's aliases stand for, less what is its default anyway.
_BASE = {
    "type": "transformer",
    "enc-depth": "6",
    "dec-depth": "6",
    "tied-embeddings-all": "true",
    "transformer-ffn-activation": "relu",
    "transformer-dropout": "0.1",
    "learn-rate": "0.0003",
    "cost-type": "ce-mean-words",
    "lr-warmup": "16000",
    "lr-decay-inv-sqrt": "16000",
    "label-smoothing": "0.1",
    "clip-norm": "0",
    "exponential-smoothing": "1e-4",
    "max-length": "100",
    "mini-batch-fit": "true",
    "mini-batch": "1000",
    "maxi-batch": "1000",
    "workspace": "9500",
    "optimizer-params": "0.9 0.98 1e-9",
    "beam-size": "8",
    "valid-mini-batch": "16",
    "normalize": "1",
}
_BIG = _BASE | {
    "dim-emb": "1024",
    "transformer-dim-ffn": "4096",
    "transformer-heads": "16",
    "learn-rate": "0.0002",
    "lr-warmup": "8000",
    "lr-decay-inv-sqrt": "8000",
    "workspace": "13000",
    "optimizer-params": "0.9 0.998 1e-9",
    "valid-mini-batch": "8",
}
_PRENORM = {"transformer-preprocess": "n", "transformer-postprocess": "da", "transformer-postprocess-top": "n"}
_TASKS = {
    "transformer-base": _BASE,
    "transformer-big": _BIG,
    "transformer-base-prenorm": _BASE | _PRENORM,
    "transformer-big-prenorm": _BIG | _PRENORM,
}
_SWITCHED = {"fp16": {"cost-scaling": "8 10000 1 8"}, "no-shuffle": {"shuffle": "none"}}


class Config:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._fields, self._lines = read_yaml(path, allows_repeats=True)  # as Marian does: the last stands
        if not isinstance(self._fields, dict):
            raise InputError(f"{path}: a Marian config has keys and values")
        self.unread = dict.fromkeys(self._fields)
        self.asked: set[str] = set()
        self.settings: dict[str, Any] = {}
        self.places: dict[str, str] = {}
        self.notes: list[str] = []
        self._last = ""
        self._expand_aliases()

    def _expand_aliases(self) -> None:
        if self.is_on("best-deep"):
            raise self.refuse("best-deep", "it stands for a recurrent model, and only the transformer is supported")
        tasks = self.words("task")
        if len(tasks) > 1 or set(tasks) - set(_TASKS):
            raise self.refuse("task", f"{' '.join(tasks)} is not supported, only one of {listing(_TASKS)}")
        implied = [_TASKS[task] for task in tasks] + [keys for alias, keys in _SWITCHED.items() if self.is_on(alias)]
        for keys in implied:
            self._fields = keys | self._fields

    def adopt(self, model: str, keys: Collection[str]) -> None:
        """An existing model's own values of these keys beat the config's."""
        try:
            with zipfile.ZipFile(model) as archive:
                array = archive.read(f"{MARIAN_CONFIG}.npy")
            # The array's header ends with its first line break.
            stored = dict(parse(array[10:].partition(b"\n")[2].rstrip(b"\0").decode())[0])
        except (OSError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
            cause = f"{model} exists, and cannot be continued as a Marian model ({error})"
            raise self.refuse("model", f"{cause}; with no-reload: true, training starts anew") from None
        for key in (key for key in keys if key in stored):
            if self._fields.get(key, stored[key]) != stored[key]:
                self.notes.append(f"{key}: {model} has {stored[key]!r}, which stands")
            self._fields[key] = stored[key]

    def place(self, key: str) -> str:
        return f"{self._path}, line {self._lines[key,]}: {key}" if (key,) in self._lines else f"{self._path}: {key}"

    def refuse(self, key: str, cause: str) -> InputError:
        return InputError(f"{self.place(key)}: {cause}")

    def get(self, key: str, default: Any = None) -> Any:
        self.unread.pop(key, None)
        self.asked.add(key)
        self._last = key
        return self._fields.get(key, default)

    def put(self, setting: str, value: Any) -> None:
        """A fault in it is blamed on the key that was read last."""
        if value is not None:
            self.settings[setting], self.places[setting] = value, self.place(self._last)

    def is_on(self, key: str, default: bool = False) -> bool:
        if (is_on := self.switch(key, default)) is None:
            raise self.refuse(key, "should be true or false")
        return is_on

    def switch(self, key: str, default: bool = False) -> bool | None:
        """None for a value that is neither true nor false."""
        return _SWITCH.get(str(self.get(key, default)).lower())

    def words(self, key: str, default: str = "") -> list[str]:
        return [word for value in as_list(self.get(key, default)) for word in re.split(r"[\s,]+", str(value)) if word]

    def numbers(self, key: str, defaults: Sequence[float] = ()) -> list[float]:
        try:
            found = [float(word.removesuffix("f")) for word in self.words(key)]
        except ValueError:
            raise self.refuse(key, "should be numbers") from None
        return [int(number) if number % 1 == 0 else number for number in [*found, *defaults[len(found) :]]]

    def number(self, key: str, default: float) -> float:
        if len(found := self.numbers(key, [default])) > 1:
            raise self.refuse(key, "should be one number")
        return found[0]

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
