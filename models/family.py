"""What the pipeline needs to know about a family before it imports any of its numeric code."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from trainshed.data.settings import DataSettings
from trainshed.runtime.reading import Task
from trainshed.runtime.settings import Settings
from trainshed.training.settings import TrainSettings

if TYPE_CHECKING:
    from trainshed.data.prepare.prepared import Prepared
    from trainshed.models.linear.explanation import Explainer
    from trainshed.training.learner import PipelineLearner


class Family(Settings):
    """A recipe's `model` section. The class sits in a package with `learner` and `predictor` modules."""

    family: str
    REQUIREMENTS: ClassVar[tuple[str, ...]] = ()  # what its predictor imports beyond the encoder's needs
    SHAPE: ClassVar[tuple[str, ...]] = ()  # the settings that a warm start cannot change
    TAKES: ClassVar[str] = "table"  # or `events` of users and items, or parallel `text`
    CODE: ClassVar[tuple[str, ...]] = ()  # the settings that name a class of the user's own

    def module(self, name: str) -> str:
        return f"{type(self).__module__.rpartition('.')[0]}.{name}"

    def preload(self) -> None:
        """Import what a run will need, for a caller that has time to spare."""
        import_module(self.module("learner"))

    def learner(self, data: "Prepared", settings: TrainSettings) -> "PipelineLearner":
        learner: PipelineLearner = import_module(self.module("learner")).make_learner(data, settings, self)
        return learner

    def check(self, data: DataSettings, settings: TrainSettings) -> None:
        """Raise ValueError for a setting that the family cannot honour."""
        if data.sparse or data.format == "vw":
            raise ValueError(f"model.family: {self.family} takes no named values, as in data.sparse or vw; use linear")

    @property
    def is_stateful(self) -> bool:
        """Whether a row's score depends on the rows before it."""
        return False

    def requirements(self, exported: Path) -> tuple[str, ...]:
        return self.REQUIREMENTS

    def usual_metric(self) -> str | None:
        """None leaves it to the task."""
        return None

    def check_task(self, task: Task) -> None:
        """Raise InputError if the family, as it is set up, cannot learn the label."""

    def explainer(self, folder: Path) -> "Explainer | None":
        """For the model exported to `folder`, where the family's weights can be read by name."""
        return None
