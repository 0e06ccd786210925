"""An exported model on local disk, run by the code that it carries."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import yaml
from numpy.typing import NDArray

from trainshed.data.splits.lineage import Lineage
from trainshed.models.family import Explainer, Family
from trainshed.recipe.schema import Recipe
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.empty_rows import as_records, emptied
from trainshed.runtime.encoding.features import Features
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.errors import CellError, InputError
from trainshed.runtime.predictor import Asked, Predictor, Ranker, logits_in_chunks, rows_at_once
from trainshed.runtime.storage import Document

if TYPE_CHECKING:
    from trainshed.evaluation.explanation import ColumnExplainer

DATA_FOLDER = "data/trainshed"
_MOST_REASONS = 100


class Origin(Document):
    """What a later run needs to know about how a model came to be."""

    FILE: ClassVar[str] = "origin.json"
    recipe: Recipe
    checkpoint: str  # the run's best, which also holds the optimizer's state
    rebuilt_at: float  # when its line last trained from scratch
    skill: float


class ExportedModel:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.data = folder / DATA_FOLDER
        if not (self.data / Features.FILE).exists():
            raise InputError(f"{folder} is not a model that Trainshed exported")

    @cached_property
    def features(self) -> Features:
        return Features.read(self.data)

    @cached_property
    def lineage(self) -> Lineage:
        return Lineage.read(self.data)

    @cached_property
    def origin(self) -> Origin:
        return Origin.read(self.data)

    @cached_property
    def family(self) -> Family:
        return self.origin.recipe.model.as_exported(self.data)

    @cached_property
    def _predictor(self) -> Predictor:
        """As `mlflow.pyfunc` loads it, less the second or so that importing MLflow takes."""
        flavour = yaml.load((self.folder / "MLmodel").read_bytes(), yaml.CSafeLoader)["flavors"]["python_function"]
        code = str(self.folder / flavour["code"])
        sys.path.insert(0, code)
        try:
            predictor: Predictor = importlib.import_module(flavour["loader_module"])._load_pyfunc(str(self.data))
            return predictor
        finally:
            sys.path.remove(code)

    def scores(self, rows: pa.Table) -> Floats:
        with _our_errors():
            return np.asarray(self._predictor.scores(rows))

    @cached_property
    def column_explainer(self) -> "ColumnExplainer | None":
        from trainshed.evaluation.explanation import ColumnExplainer

        return ColumnExplainer(self.data, self._logits) if self.family.SCORES_ROWS else None

    @cached_property
    def explainer(self) -> Explainer | None:
        """The family's own where it has one. A stateful model's answer has no reasons in its row alone."""
        return self.family.explainer(self.data) or (None if self.family.is_stateful else self.column_explainer)

    def check_explain(self, count: int) -> None:
        if count and self.explainer is None:
            kind = "stateful" if self.family.is_stateful else f"a {self.family.family}"
            raise InputError(f"explain: it takes a model that scores each row of a table alone, and this one is {kind}")
        if not 0 <= count <= _MOST_REASONS:
            raise InputError(f"explain: should be from 1 to {_MOST_REASONS}")

    def predict(self, rows: pd.DataFrame | pa.Table, explain: int = 0, top: int | None = None) -> pd.DataFrame:
        """`explain` adds so many of each row's largest contributions. `top` is a recommender's items, or n-best."""
        with _our_errors():
            predictions: pd.DataFrame = self._predictor.predict(rows, *self._parameters(top))
        self.check_explain(explain)
        if not explain:
            return predictions
        reasons = self._reasons(rows, explain, predictions["prediction"].isna().to_numpy())
        return pd.concat([predictions, reasons.set_axis(predictions.index)], axis=1)

    def predict_records(
        self, rows: list[dict[str, Any]], top: int | None = None, explain: int = 0
    ) -> list[dict[str, Any]]:
        self.check_explain(explain)
        with _our_errors():
            answers = list(self._predictor.predict_records(rows, *self._parameters(top)))
        if not explain:
            return answers
        reasons = as_records(
            self._reasons(rows, explain, np.array([row["prediction"] is None for row in answers], bool))
        )
        return [answer | found for answer, found in zip(answers, reasons, strict=True)]

    def _reasons(self, rows: Asked, count: int, is_empty: NDArray[np.bool_]) -> pd.DataFrame:
        assert self.explainer
        return emptied(self.explainer.explain(rows, count), is_empty)

    def _parameters(self, top: int | None) -> list[dict[str, int]]:
        if top is not None and not self.origin.recipe.model.TAKES_TOP:
            raise InputError(
                f"top: it takes a recommender or a transformer, and this model is {self.origin.recipe.model.family}"
            )
        return [] if top is None else [{"top": top}]

    def in_sequence(self) -> AbstractContextManager[None]:
        """Within it, a stateful model carries its state from call to call."""
        context: AbstractContextManager[None] = getattr(self._predictor, "in_sequence", nullcontext)()
        return context

    def ranked(self, users: pa.Array, history: pa.Table, top: int) -> pa.Array:
        return cast(Ranker, self._predictor).ranked(users, history, top)

    def _logits(self, rows: Rows) -> Floats:
        predictor = self._predictor
        logits = getattr(predictor, "logits", None) or getattr(predictor, "margins")  # noqa: B009 (its name in format 1)
        return logits_in_chunks(logits, rows, self.features.target)

    @property
    def has_members(self) -> bool:
        return hasattr(self._predictor, "member_logits")

    def member_logits(self, rows: Rows) -> dict[str, Floats]:
        """Of a blend, also for those that have no weight in it."""
        runs = list(map(cast(Any, self._predictor).member_logits, rows.runs(rows_at_once(rows))))
        return {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}

    def score_encoded(self, rows: Rows) -> Floats:
        return self.features.target.scores(self._logits(rows))


@contextmanager
def _our_errors() -> Iterator[None]:
    """The model's code has copies of our error classes."""
    try:
        yield
    except UnicodeError as error:
        raise InputError(f"the rows hold text that is not valid Unicode ({error.args[-1]})") from None
    except ValueError as error:
        if type(error).__name__ == CellError.__name__:
            raise CellError(*error.args) from None
        if type(error).__name__ == InputError.__name__:
            raise InputError(*error.args) from None
        raise
