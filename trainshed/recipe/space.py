"""The `tune` section of a recipe."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from trainshed.runtime.settings import Duration, Settings


class Span(Settings):
    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low should be below high, and with log above zero")
        return self


def _one_kind(value: Any) -> Any:
    if isinstance(value, dict):
        return Span.model_validate(value)
    if not (isinstance(value, Span | list) and value):
        raise ValueError("should be a list of choices, or {low: …, high: …}")
    return value


class Tuning(Settings):
    space: dict[str, Annotated[Span | list[Any], BeforeValidator(_one_kind)]] = Field(
        min_length=1, description="For each `model.*` or `train.*` setting, choices or `{low: 1, high: 9, log: true}`."
    )
    trials: int = Field(20, gt=0, le=10_000, description="How many trials to run. Raise it to continue a search.")
    timeout: Duration | None = Field(None, description="Start no trial after the command has run so long.")
    pruning: bool = Field(True, description="Stop the trials that fall behind, by successive halving.")

    @field_validator("space")
    @classmethod
    def _leaves_data_and_measure_alone(cls, space: dict[str, Any]) -> dict[str, Any]:
        for key in space:
            if not key.startswith(("model.", "train.")) or key in (
                "train.early_stopping.metric",
                "train.early_stopping",
            ):
                raise ValueError(f"{key} cannot be searched: all trials share their rows and their measure")
        return space
