"""What the pipeline needs to know about a family before it imports any of its numeric code."""

from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

from trainshed.data.settings import DataSettings, Trend
from trainshed.evaluation.settings import LatencyBound
from trainshed.runtime.decision import Decision
from trainshed.runtime.settings import Settings
from trainshed.training.settings import TrainSettings

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from trainshed.data.prepare.prepared import Prepared
    from trainshed.runtime.encoding.target import Target
    from trainshed.runtime.predictor import Asked
    from trainshed.training.learner import PipelineLearner, Watcher


class Explainer(Protocol):
    def explain(self, rows: "Asked", count: int) -> "pd.DataFrame": ...


class Family(Settings):
    """A recipe's `model` section. The class sits in a package with `learner` and `predictor` modules."""

    family: str
    REQUIREMENTS: ClassVar[tuple[str, ...]] = ()  # what its predictor imports beyond the encoder's needs
    SHAPE: ClassVar[tuple[str, ...]] = ()  # the settings that a warm start cannot change
    CODE: ClassVar[tuple[str, ...]] = ()  # the settings that name a class of the user's own
    TAKES: ClassVar[str] = "table"  # the kind of data
    EMBEDS: ClassVar[str] = "ids"  # or `items` or `pieces`: what `test --embeddings` writes
    DATA_DEFAULTS: ClassVar[dict[str, str]] = {}
    STARTS_FROM: ClassVar[tuple[str, ...]] = ()  # the endings of other systems' models that it can continue
    SCORES_ROWS: ClassVar[bool] = True  # whether it is measured row by row, as folds and slices need
    TAKES_TOP: ClassVar[bool] = False  # whether a request may ask for its best few answers
    LEARNS_BY_UPDATES: ClassVar[bool] = True  # whether a warm start without a good update is still the champion
    CONTINUES: ClassVar[bool] = True  # whether it has a warm start; if not, a retrain builds it anew from all rows
    TREND: ClassVar[Trend] = "where it lasts"  # when it takes the date of a row as a number
    _decision: Decision | None = None
    _latency: LatencyBound | None = None

    @classmethod
    def data_defaults(cls, section: dict[str, Any]) -> dict[str, str]:
        """For a recipe with this `model` section, as it is written."""
        return cls.DATA_DEFAULTS

    def serving(self, decision: Decision | None, latency: LatencyBound | None) -> Self:
        """With what other sections of the recipe ask of the model."""
        family = self.model_copy()
        family._decision, family._latency = decision, latency
        return family

    @property
    def latency(self) -> LatencyBound | None:
        return self._latency

    def asks(self, target: "Target") -> "Target":
        """What it learns of the label. Raises InputError if the label does not allow that."""
        return target.asked_for(None, 1.0, (), self._decision)

    def asking(self, data: "Prepared") -> "Prepared":
        return data.with_target(self.asks(data.encoder.features.target))

    def strongest_weights(self, folder: Path, count: int) -> dict[str, float]:
        """Of the model exported to `folder`, where they can be read by name."""
        return {}

    def continues_on(self, data: "Prepared") -> bool:
        """Whether the model that it makes of these rows has a warm start."""
        return self.CONTINUES

    def as_exported(self, folder: Path) -> "Family":
        """Itself, unless it has left the data to another family."""
        return self

    def report_tables(self, folder: Path) -> dict[str, list[list[str]]]:
        """For the model exported to `folder`, by their titles. A table's first row is its header."""
        return {}

    def module(self, name: str) -> str:
        return f"{type(self).__module__.rpartition('.')[0]}.{name}"

    def preload(self) -> None:
        """Import what a run will need, for a caller that has time to spare."""
        import_module(self.module("learner"))

    def learner(self, data: "Prepared", settings: TrainSettings) -> "PipelineLearner":
        learner: PipelineLearner = import_module(self.module("learner")).make_learner(self.asking(data), settings, self)
        return learner

    def check(self, data: DataSettings, settings: TrainSettings) -> None:
        """Raise ValueError for a setting that the family cannot honour."""
        if data.sparse or data.format == "vw":
            raise ValueError(f"model.family: {self.family} takes no named values, as in data.sparse or vw; use linear")

    def idle_settings(self) -> Iterator[tuple[str, str]]:
        """Those that its other settings leave without effect, by their dotted name, with the reason."""
        yield from ()

    def with_paths(self, absolute: Callable[[str], str]) -> Self:
        return self

    def watchers(self, learner: "PipelineLearner", folder: Path) -> "list[Watcher]":
        """What they leave in `folder` goes to MLflow."""
        return []

    def embeddings(self, exported: Path) -> "pa.Table":
        """The columns `field`, `id` and `vector`."""
        return getattr(import_module("trainshed.models.embeddings"), f"of_{self.EMBEDS}")(exported)

    @property
    def is_stateful(self) -> bool:
        """Whether a row's score depends on the rows before it."""
        return False

    def requirements(self, exported: Path) -> tuple[str, ...]:
        return self.REQUIREMENTS

    def default_metric(self) -> str | None:
        """None leaves it to the task."""
        return None

    def check_task(self, task: str) -> None:
        """Raise InputError if the family, as it is set up, cannot learn the label."""

    def explainer(self, folder: Path) -> Explainer | None:
        """For the model exported to `folder`, where the family can tell more than which columns count."""
        return None
