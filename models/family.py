"""What the pipeline needs to know about a family before it imports any of its numeric code."""

from importlib import import_module
from typing import Any, ClassVar

from trainshed.settings import Settings
from trainshed.training.settings import TrainSettings


class Family(Settings):
    """A recipe's `model` section. The class sits in a package with `learner` and `predictor` modules."""

    family: str
    REQUIREMENTS: ClassVar[tuple[str, ...]] = ()  # what its predictor imports beyond the encoder's needs
    SHAPE: ClassVar[tuple[str, ...]] = ()  # the settings that a warm start cannot change

    @property
    def predictor_module(self) -> str:
        return f"{type(self).__module__.rpartition('.')[0]}.predictor"

    def learner(self, data: Any, settings: TrainSettings) -> Any:
        module = import_module(f"{type(self).__module__.rpartition('.')[0]}.learner")
        return module.make_learner(data, settings, self)

    def check(self, settings: TrainSettings) -> None:
        """Raise ValueError for a `train` setting that the family cannot honour."""
