"""What the pipeline needs to know about a family before it imports any of its numeric code."""

from importlib import import_module
from typing import TYPE_CHECKING, ClassVar, Literal

from trainshed.settings import Settings
from trainshed.training.settings import TrainSettings

if TYPE_CHECKING:
    from trainshed.data.prepare import Prepared
    from trainshed.training.tabular import TabularLearner


class Family(Settings):
    """A recipe's `model` section. The class sits in a package with `learner` and `predictor` modules."""

    family: str
    REQUIREMENTS: ClassVar[tuple[str, ...]] = ()  # what its predictor imports beyond the encoder's needs
    SHAPE: ClassVar[tuple[str, ...]] = ()  # the settings that a warm start cannot change

    def module(self, name: Literal["learner", "predictor"]) -> str:
        return f"{type(self).__module__.rpartition('.')[0]}.{name}"

    def preload(self) -> None:
        """Import what a run will need, for a caller that has time to spare."""
        import_module(self.module("learner"))

    def learner(self, data: "Prepared", settings: TrainSettings) -> "TabularLearner":
        learner: TabularLearner = import_module(self.module("learner")).make_learner(data, settings, self)
        return learner

    def check(self, settings: TrainSettings) -> None:
        """Raise ValueError for a `train` setting that the family cannot honour."""
