"""What every family for tables can be asked to learn."""

from collections.abc import Collection, Iterator
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from trainshed.models.family import Family
from trainshed.runtime.settings import as_list, one_of
from trainshed.training.settings import TrainSettings

if TYPE_CHECKING:
    from trainshed.runtime.encoding.target import Target

NEURAL_ONLY = {"compile", "shard_optimizer", "shard_table", "check_replicas_every"}
ASKED = ("objective", "quantiles", "tweedie_power")  # the settings that change what an answer means
_POWER = 1.5

Objective = Annotated[
    str, one_of(lambda: import_module("trainshed.runtime.encoding.objectives").regression_objectives())
]
Levels = Annotated[
    list[Annotated[float, Field(gt=0, lt=1)]],
    BeforeValidator(as_list),
    AfterValidator(lambda levels: sorted({*levels})),
]


def _optional(default: Any, **options: Any) -> Any:
    """It stays out of a recipe that does not use it, so that the recipe's keys stay what they were."""
    return Field(default, exclude_if=lambda value: value == default, **options)


class TabularFamily(Family):
    objective: Objective | None = _optional(
        None, description="For a regression: `squared` (the default), `absolute`, `poisson`, `tweedie` or `quantile`."
    )
    quantiles: Levels = _optional([], max_length=19, description="Levels such as `[0.1, 0.9]`, to add to the answers.")
    tweedie_power: float = _optional(
        _POWER, gt=1, lt=2, description="From near 1, like Poisson, to near 2, like gamma."
    )

    @model_validator(mode="after")
    def _has_its_quantiles(self) -> Self:
        if self.objective == "quantile" and not self.quantiles:
            raise ValueError("objective: quantile needs quantiles, such as [0.1, 0.9]")
        return self

    @classmethod
    def data_defaults(cls, section: dict[str, Any]) -> dict[str, str]:
        """A label of a few counts would pass for classes."""
        is_number = section.get("objective") or section.get("quantiles")
        return cls.DATA_DEFAULTS | ({"task": "regression"} if is_number else {})

    def idle_settings(self) -> Iterator[tuple[str, str]]:
        if self.objective != "tweedie":
            yield "model.tweedie_power", "model.objective is not tweedie"

    def asks(self, target: "Target") -> "Target":
        loss, power = None if self.objective == "squared" else self.objective, self.tweedie_power
        return target.asked_for(loss, power if loss == "tweedie" else 1.0, tuple(self.quantiles), self._decision)


def refuse(settings: TrainSettings, keys: Collection[str], reason: str) -> None:
    for key in sorted(set(keys) & set(settings.model_dump(exclude_defaults=True))):
        raise ValueError(f"train.{key}: {reason}")
