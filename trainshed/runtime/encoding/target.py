"""The label: which task it poses, how it is read, and how scores turn back into its values."""

import re
from functools import cached_property
from math import hypot, inf
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from trainshed.runtime.columns.cells import Cells
from trainshed.runtime.columns.coded import NO_VALUE
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.decision import Decision
from trainshed.runtime.encoding.objectives import Objective, objective_of
from trainshed.runtime.errors import InputError, listing
from trainshed.runtime.reading import plain_name
from trainshed.runtime.storage import Record

TRUTH = dict.fromkeys(["0", "-1", "false", "no", "n", "f"], False) | dict.fromkeys(["1", "true", "yes", "y", "t"], True)
INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")
NUMBER = re.compile(r"[$€£]?[-+]?[\d.,' ]*\d[.,]?([eE][-+]?\d+)? ?[$€£%]?")


def class_key(label: str) -> str:
    """Spellings of one class share a key. Single letters keep their case: they may be the classes."""
    if NUMBER.fullmatch(label):
        return re.sub(r"^\+|(?!,000$)[.,]0+$", "", label)
    return label.casefold() if len(label) > 1 else label


class Target(Record):
    column: str  # empty for events without a label, each of which counts as 1
    task: str
    classes: list[str] = []  # binary: the negative class, then the positive
    mean: float = 0.0
    scale: float = 1.0
    prior: list[float] = []  # the classes' shares of the training rows, or their mean label
    bounds: tuple[float, float] = (-inf, inf)  # of a recommender's training labels
    limits: tuple[float, float] = (-inf, inf)  # a number beyond these is a slip or a code, and no label
    relevant_from: float = -inf
    no_label: list[str] = []  # besides an empty cell and, among numbers, words such as NA
    percentiles: list[float] = []  # of a table's numeric label, from 0 to 100
    is_never_negative: bool = False
    # What the recipe asks of a model. Prepared rows have none of it.
    loss: str | None = None  # a regression's objective, unless it is the squared error
    power: float = 1.0
    quantiles: tuple[float, ...] = ()
    decision: Decision | None = None
    # What a model has set on its held-out rows.
    offsets: list[float] = []  # added to each quantile
    threshold: float = 0.5

    @property
    def objective(self) -> Objective:
        return objective_of(self.loss or self.task, self.quantiles, self.power)

    def asked_for(
        self, loss: str | None, power: float, quantiles: tuple[float, ...], decision: Decision | None
    ) -> "Target":
        asked = {"loss": loss, "power": power, "quantiles": quantiles, "decision": decision}
        if self.classes and (loss or quantiles):
            raise InputError(f"model.objective and quantiles need a number, and {self.column!r} holds classes")
        if decision and self.task != "binary":
            raise InputError(f"decision: it needs a binary label, and the task for {self.column!r} is {self.task}")
        target = self.model_copy(update=asked | {"offsets": [], "threshold": 0.5})
        if loss and target.objective.is_logged:
            if not self.is_never_negative:
                raise InputError(f"model.objective: {loss} needs labels of zero or more, and {self.column!r} has less")
            target.mean, target.scale = 0.0, hypot(self.mean, self.scale)
        return target

    def standardised(self, labels: Floats) -> Floats:
        """In the units that a model learns them in."""
        return (labels - self.mean) / self.scale

    def quantile(self, level: float) -> float:
        """Of the training labels."""
        return float(np.interp(100 * level, range(101), self.percentiles))

    def decisions(self, scores: Floats) -> Floats:
        """The index of each row's predicted class."""
        return np.asarray(scores >= self.threshold if scores.ndim == 1 else scores.argmax(axis=1), np.float64)

    @property
    def outputs(self) -> int:
        return self.objective.outputs(self) if self.column else 1

    def read(self, cells: Cells) -> Floats:
        """The class's index or the number itself; NaN for a row without a label."""
        if self.no_label:
            cells.blank_out(self.column, self.no_label)
        if not self.classes:
            return cells.numbers(self.column) if self.column else np.ones(len(cells))
        index = {class_key(name): position for position, name in enumerate(self.classes)}
        truths = {TRUTH.get(name.casefold()): position for position, name in enumerate(self.classes)}
        is_yes_or_no = self.task == "binary" and set(truths) == {False, True}

        def position(label: str | None) -> float:
            if label is None:
                return np.nan
            if (key := class_key(label)) in index:
                return index[key]
            # -1 beside 0 and 1 is a third value, often "unknown".
            if is_yes_or_no and key.casefold() in TRUTH and not INTEGER.fullmatch(key):
                return truths[TRUTH[key.casefold()]]
            if is_yes_or_no and key in ("0", "1") and not INTEGER.fullmatch(self.classes[0]):
                return truths[TRUTH[key]]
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
        if not self.classes:
            return scores
        positions = theirs.positions_of(self.classes)
        if self.task == "binary":
            return scores if positions[1] == 1 else 1 - scores
        return np.where(np.isnan(positions), 0, scores[:, np.nan_to_num(positions).astype(np.int64)])

    def constant_scores(self, rows: int) -> Floats:
        """What one would predict knowing only the training labels."""
        return self.objective.constant_scores(self, rows)

    def scores(self, logits: Floats) -> Floats:
        return self.objective.scores(self, logits)

    @cached_property
    def _class_values(self) -> NDArray[Any]:
        values = np.array(self.classes, object)
        if all(INTEGER.fullmatch(name) for name in self.classes):
            return values.astype(np.int64)
        return np.asarray(values == "true") if set(self.classes) == {"false", "true"} else values

    def values_of(self, labels: NDArray[Any]) -> NDArray[Any]:
        """The reverse of `read`."""
        return self._class_values[labels.astype(np.int64)] if self.classes else labels

    def answers(self, scores: Floats) -> dict[str, NDArray[Any]]:
        return self.objective.answers(self, scores)

    def predictions(self, scores: Floats, index: "pd.Index[Any] | None" = None) -> pd.DataFrame:
        return pd.DataFrame(self.answers(scores), index, copy=False)
