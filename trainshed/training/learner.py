"""The seam between the training loop and a model family."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from trainshed.data.files import Split
from trainshed.evaluation.metrics import Metric
from trainshed.runtime.arrays import Arrays
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.target import Target
from trainshed.runtime.errors import InputError
from trainshed.training.checkpoints import Position
from trainshed.training.settings import Period

State = Arrays


class Batch(Protocol):
    def __len__(self) -> int:
        """The examples in it."""


def tokens_in(batch: Batch) -> int:
    """What the loss is a mean over: a batch's `tokens` where it has that, or else its examples."""
    return getattr(batch, "tokens", None) or len(batch)


@dataclass
class Group:
    """Batches whose gradients add up to one update."""

    batches: list[Any]

    def __len__(self) -> int:
        return sum(map(len, self.batches))

    @property
    def tokens(self) -> int:
        return sum(map(tokens_in, self.batches))


class Watcher:
    """Told what the loop does, at the position that it has got to."""

    def reported(self, position: Position, loss: float) -> None:
        """Before the position's `weighted_loss` and `loss_tokens` start anew."""

    def validated(self, position: Position, metrics: dict[str, float]) -> None: ...

    def updated(self, position: Position, is_due: Callable[[Period], bool]) -> None:
        """After each update, and any validation of it. `is_due` tells whether a period has just ended."""

    def saved(self, position: Position) -> None:
        """At the checkpoints' period, and at the end."""

    def finished(self) -> None:
        """The learner is at its best."""


class Learner(Protocol):
    stage: str = ""  # its name, where a model has several stages
    most_updates: int | None = None  # for a stage that has no more to do, whatever the recipe allows
    logs_epochs: bool = True  # its curves are reported in any case
    must_beat_parent: bool = True  # on the validation rows, or else the model that it started from stays the best
    steps_per_epoch: int
    useful_threads: int | None = None  # where more would only wait for each other
    stopping_metric: Metric
    # What suits the data, where the recipe does not say.
    default_epochs: int
    default_patience: int
    stops_on_relapse: bool  # at once, when a validation after the first epoch is worse than the very first
    default_validation_period: Period

    def earlier_stages(self) -> "Sequence[Learner]":
        """They train first, in turn. What this one needs of their state is part of its own, under their names."""
        return ()

    def rest(self) -> None:
        """Its training is over, so it may free what only that needed."""
        return

    def batch(self, seed: int, epoch: int, position: int) -> Batch:
        """The same arguments always give the same batch: that is what makes a resumed run exact."""

    def step(self, batch: Any, seed: int) -> Any:
        """Update the model, with any randomness drawn from `seed`.

        Returns the mean loss as anything that adds and converts to float, so that a device need not wait.
        Among several workers, it is each one's term of that mean.
        """

    def validate(self) -> dict[str, float]:
        """Figures for the validation rows. Training's state stays as it is."""

    def state(self) -> State: ...

    def restore(self, state: State) -> None:
        """Take up a saved state: this run's own, or a parent's with a smaller vocabulary."""


class PipelineLearner(Learner, Protocol):
    """What the tasks around the loop need as well."""

    target: Target

    def calibrated_target(self) -> Target:
        """With what the export sets on the held-out rows."""
        return self.target

    def follow(self, target: Target, state: State, test_scores: Floats) -> None:
        """Before a refit: keep what the judged model, whose state and scores these are, set on held-out rows."""
        return

    def scores(self, split: Split) -> Floats:
        """For each of a split's rows, as the export would give them."""

    def export(self, folder: Path) -> None:
        """Write all that the family's predictor needs."""

    def foreign_state(self, file: Path) -> State:
        """To start from a model in another system's format."""
        raise InputError(f"train.start_from: this family cannot start from {file}")
