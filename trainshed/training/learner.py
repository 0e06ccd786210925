"""The seam between the training loop and a model family."""

from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

from trainshed.data.files import Side
from trainshed.data.notation import Floats
from trainshed.data.target import Target
from trainshed.training.metrics import Metric
from trainshed.training.settings import Period

State = dict[str, NDArray[Any]]
PRELUDE = "recall"


class Batch(Protocol):
    def __len__(self) -> int:
        """The examples in it."""


class Learner(Protocol):
    prelude: "Learner | None"  # a recall stage that trains first. Its state is part of this one's, as `recall.*`.
    steps_per_epoch: int
    stopping_metric: Metric
    # What suits the data, where the recipe does not say.
    usual_epochs: int
    usual_patience: int
    stops_on_relapse: bool  # at once, when a validation after the first epoch is worse than the very first
    usual_validation_period: Period

    def batch(self, seed: int, epoch: int, position: int) -> Batch:
        """The same arguments always give the same batch: that is what makes a resumed run exact."""

    def step(self, batch: Any, seed: int) -> Any:
        """Update the model, with any randomness drawn from `seed`.

        Returns the mean loss as anything that adds and converts to float, so that a device need not wait.
        """

    def validate(self) -> dict[str, float]:
        """Figures for the validation rows. Training's state stays as it is."""

    def state(self) -> State: ...

    def restore(self, state: State) -> None:
        """Take up a saved state: this run's own, or a parent's with a smaller vocabulary."""


class PipelineLearner(Learner, Protocol):
    """What the tasks around the loop need as well."""

    target: Target

    def scores(self, side: Side) -> Floats:
        """For each of a side's rows, as the export would give them."""

    def export(self, folder: Path) -> None:
        """Write all that the family's predictor needs."""


def preludes_part(state: State) -> State:
    return {name.partition(".")[2]: array for name, array in state.items() if name.startswith(f"{PRELUDE}.")}
