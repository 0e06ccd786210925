"""The label: which task it poses, how it is read, and how scores turn back into its values."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from math import inf
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from trainshed.data.cells import Cells
from trainshed.data.coded import NO_VALUE, as_text
from trainshed.data.notation import Floats
from trainshed.data.settings import DataSettings, Task, plain_name
from trainshed.errors import InputError, listing
from trainshed.storage import Record

MAX_CLASSES = 10_000
_MOST_INTEGER_CLASSES = 10
_MOST_STRAYS = 3  # values that occur once, beside two classes
_TRUTH = dict.fromkeys(["0", "-1", "false", "no", "n", "f"], False) | dict.fromkeys(
    ["1", "true", "yes", "y", "t"], True
)
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")
_NUMBER = re.compile(r"[$€£]?[-+]?[\d.,' ]*\d[.,]?([eE][-+]?\d+)? ?[$€£%]?")


def _key(label: str) -> str:
    """Spellings of one class share a key. Single letters keep their case: they may be the classes."""
    if _NUMBER.fullmatch(label):
        return re.sub(r"^\+|(?!,000$)[.,]0+$", "", label)
    return label.casefold() if len(label) > 1 else label


class Target(Record):
    column: str  # empty for events without a label, each of which counts as 1
    task: Task
    classes: list[str] = []  # binary: the negative class, then the positive
    mean: float = 0.0
    scale: float = 1.0
    prior: list[float] = []  # the classes' shares of the training rows, or their mean label
    bounds: tuple[float, float] = (-inf, inf)  # of a recommender's training labels
    limits: tuple[float, float] = (-inf, inf)  # a number beyond these is a slip or a code, and no label
    relevant_from: float = -inf
    no_label: list[str] = []  # besides an empty cell and, among numbers, words such as NA

    @property
    def outputs(self) -> int:
        return len(self.classes) if self.task == "multiclass" else 1

    def read(self, cells: Cells) -> Floats:
        """The class's index or the number itself; NaN for a row without a label."""
        if self.no_label:
            cells.blank_out(self.column, self.no_label)
        if self.task == "regression":
            return cells.numbers(self.column) if self.column else np.ones(len(cells))
        index = {_key(name): position for position, name in enumerate(self.classes)}
        truths = {_TRUTH.get(name.casefold()): position for position, name in enumerate(self.classes)}
        is_yes_or_no = self.task == "binary" and set(truths) == {False, True}

        def position(label: str | None) -> float:
            if label is None:
                return np.nan
            if (key := _key(label)) in index:
                return index[key]
            # -1 beside 0 and 1 is a third value, often "unknown".
            if is_yes_or_no and key.casefold() in _TRUTH and not _INTEGER.fullmatch(key):
                return truths[_TRUTH[key.casefold()]]
            if is_yes_or_no and key in ("0", "1") and not _INTEGER.fullmatch(self.classes[0]):
                return truths[_TRUTH[key]]
            return np.nan if re.match(NO_VALUE, label) else -1

        coded = cells.coded(self.column)
        labels = np.array([position(label) for label in coded.texts.to_pylist()], np.float64)[coded.codes]
        advice = "correct it, or set data.task or data.bad_rows: skip"
        cells.reject(labels < 0, self.column, f"which is none of the classes {listing(self.classes)}; {advice}")
        return np.where(labels < 0, np.nan, labels)

    def positions_of(self, classes: list[str]) -> Floats:
        return self.read(Cells(pa.table({self.column: classes})))

    def lacks(self, classes: list[str]) -> list[str]:
        return [name for name, position in zip(classes, self.positions_of(classes), strict=True) if np.isnan(position)]

    def poses_same_question(self, other: "Target") -> bool:
        is_alike = plain_name(self.column) == plain_name(other.column) and self.task == other.task
        return is_alike and not (self.task == "binary" and self.lacks(other.classes))

    def following(self, earlier: "Target | None", positive: str | None) -> "Target":
        """With an earlier model's classes in its order and spelling, unless `positive` names the other."""
        if not (earlier and self.classes and earlier.poses_same_question(self)):
            return self
        if len(new := earlier.lacks(self.classes)) == len(self.classes):
            return self
        is_turned = positive is not None and not earlier.has_same_positive(self)
        return self.model_copy(update={"classes": earlier.classes[:: -1 if is_turned else 1] + new})

    def has_same_positive(self, other: "Target") -> bool:
        return self.task != "binary" or self.positions_of(other.classes)[1] == 1

    def aligned(self, scores: Floats, theirs: "Target") -> Floats:
        """Another model's scores in this one's order of classes. A class that it lacks gets zero."""
        if self.task == "regression":
            return scores
        positions = theirs.positions_of(self.classes)
        if self.task == "binary":
            return scores if positions[1] == 1 else 1 - scores
        return np.where(np.isnan(positions), 0, scores[:, np.nan_to_num(positions).astype(np.int64)])

    def constant_scores(self, rows: int) -> Floats:
        """What one would predict knowing only the training labels."""
        if self.task == "multiclass":
            return np.tile(self.prior, (rows, 1))
        return np.full(rows, self.prior[-1])

    def constant_margins(self) -> Floats:
        """Where to start the output's bias, so that an untrained model is the best constant."""
        if self.task == "regression":
            return np.zeros(1)
        return np.diff(np.log(self.prior)) if self.task == "binary" else np.log(self.prior)

    def scores(self, margins: Floats) -> Floats:
        """[rows, outputs] raw outputs as probabilities or numbers: 2-d for multiclass, otherwise 1-d."""
        if self.task == "regression":
            return margins[:, 0] * self.scale + self.mean
        if self.task == "binary":
            return np.exp(-np.logaddexp(0, -margins[:, 0]))
        odds = margins - margins.max(axis=1, keepdims=True)
        np.exp(odds, out=odds)
        return np.asarray(np.divide(odds, odds.sum(axis=1, keepdims=True), out=odds))

    @cached_property
    def _class_values(self) -> NDArray[Any]:
        values = np.array(self.classes, object)
        if all(_INTEGER.fullmatch(name) for name in self.classes):
            return values.astype(np.int64)
        return np.asarray(values == "true") if set(self.classes) == {"false", "true"} else values

    def values_of(self, labels: Floats) -> NDArray[Any]:
        """The reverse of `read`."""
        return self._class_values[labels.astype(np.int64)] if self.classes else labels

    def answers(self, scores: Floats) -> dict[str, NDArray[Any]]:
        """The columns of a prediction."""
        if self.task == "regression":
            return {"prediction": scores}
        if self.task == "binary":
            return {"prediction": self._class_values[(scores >= 0.5).astype(int)], "probability": scores}
        shares = {f"probability_{name}": scores[:, place] for place, name in enumerate(self.classes)}
        return {"prediction": self._class_values[scores.argmax(axis=1)], **shares}

    def predictions(self, scores: Floats, index: "pd.Index[Any] | None" = None) -> pd.DataFrame:
        return pd.DataFrame(self.answers(scores), index, copy=False)


def infer_target(spellings: Mapping[str, int], settings: DataSettings) -> Target:
    """Choose the task and classes. A stray value is left out of the classes, for `read` to refuse."""
    column, task = str(settings.label), settings.task or ("binary" if settings.positive else None)
    counts: Counter[str] = Counter()
    names: dict[str, str] = {}
    spellings = _labels_among(spellings, settings)
    for spelling, count in sorted(spellings.items(), key=lambda item: (-item[1], item[0])):
        counts[_key(spelling)] += count
        names.setdefault(_key(spelling), _key(spelling) if _NUMBER.fullmatch(spelling) else spelling)
    given = Counter({key: count for key, count in counts.items() if not re.match(NO_VALUE, key)})
    if not given:
        raise InputError(f"data.label: column {column!r} is empty")
    numbers = Counter({key: count for key, count in given.items() if _NUMBER.fullmatch(key)})
    truths = Counter({key: count for key, count in given.items() if key.casefold() in _TRUTH})
    meanings = {_TRUTH[key.casefold()]: key for key, _ in reversed(truths.most_common())}
    is_numeric = numbers.total() > given.total() * (0.95 if task == "multiclass" else 0.5)

    is_ternary = min(counts["-1"], counts["0"], counts["1"]) > given.total() / 100
    if task in (None, "binary") and len(meanings) == 2 and truths.total() > given.total() * 0.99 and not is_ternary:
        keys, task = [meanings[False], meanings[True]], "binary"
    else:
        words = _may_be_classes(counts, "multiclass") if task == "multiclass" else []
        keys = [key for key, _ in counts.most_common() if not is_numeric or key in numbers or key in words]
    if task is None and len(given) == 2 and not _may_be_classes(counts, "multiclass"):
        keys = [key for key in keys if key in given]  # a few NA beside two classes
    if task is None and 2 < len(keys) <= 2 + _MOST_STRAYS and counts[keys[2]] == 1 and counts[keys[1]] >= 10:
        keys = keys[:2]
    if task is None:
        is_few = len(keys) <= _MOST_INTEGER_CLASSES and all(map(_INTEGER.fullmatch, keys))
        task = "binary" if len(keys) == 2 else "multiclass" if is_few or not is_numeric else "regression"
    if len(keys) < 2:
        hint = "; if each is a class, set data.task: multiclass" * (len(counts) > 1)
        raise InputError(f"data.label: column {column!r} holds only {listing(counts)}: there is nothing to learn{hint}")
    if task == "regression":
        return Target(column=column, task=task, no_label=settings.no_label)
    if len(keys) > MAX_CLASSES:
        raise InputError(f"data.label: column {column!r} has more than {MAX_CLASSES:,} classes")
    keys = keys[:2] if task == "binary" else keys  # the rarer of two words is the positive class
    if all(map(_INTEGER.fullmatch, keys)):
        keys.sort(key=int)
    elif task == "multiclass":
        keys.sort()
    if settings.positive is not None:
        keys = _with_positive_last(keys, settings.positive)
    return Target(column=column, task=task, classes=[names[key] for key in keys], no_label=settings.no_label)


def _labels_among(spellings: Mapping[str, int], settings: DataSettings) -> Mapping[str, int]:
    if not settings.no_label:
        return spellings
    words = set(as_text(pa.array(settings.no_label)).to_pylist())
    return {spelling: count for spelling, count in spellings.items() if spelling not in words}


def _may_be_classes(counts: Mapping[str, int], task: Task) -> list[str]:
    """Words for a gap that are so common, or so often a level such as no damage, that they may be a label."""
    total, levels = sum(counts.values()), ("none", "nil")
    common = {"binary": ("n/a", "-"), "regression": ()}.get(task)
    return [
        word
        for word, count in counts.items()
        if re.match(NO_VALUE, word)
        and count >= total * (0.01 if word.casefold() in levels else 0.2)
        and (common is None or word.casefold() in (*levels, *common))
    ]


def doubtful_gaps(spellings: Mapping[str, int], target: Target, settings: DataSettings) -> list[str]:
    """Those of such words that would be passed over, unless the recipe has said what the label is."""
    words = (
        [] if settings.task or settings.positive else _may_be_classes(_labels_among(spellings, settings), target.task)
    )
    return target.lacks(words) if words and target.classes else words


def _with_positive_last(keys: list[str], positive: str) -> list[str]:
    if _key(positive) not in keys:
        raise InputError(f"data.positive: {positive!r} is neither of the classes {listing(keys)}")
    return sorted(keys, key=lambda key: key == _key(positive))
