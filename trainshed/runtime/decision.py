"""The `decision` section of a recipe, which a model keeps beside the threshold that it led to."""

from typing import Literal, Self

from pydantic import Field, model_validator

from trainshed.runtime.settings import Settings


class Decision(Settings):
    precision: float | None = Field(None, gt=0, lt=1, description="Flag as many rows as this precision allows.")
    recall: float | None = Field(None, gt=0, lt=1, description="Flag as few rows as reach this recall.")
    metric: Literal["f1"] | None = Field(None, description="`f1` takes the threshold with the best F1.")
    threshold: float | None = Field(None, gt=0, lt=1, description="Flag the rows of at least this probability.")

    @model_validator(mode="after")
    def _has_one_rule(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError("give one of precision, recall, metric and threshold")
        return self

    def __str__(self) -> str:
        ((rule, value),) = self.model_dump(exclude_none=True).items()
        return f"the best {value.upper()}" if self.metric else f"a {rule} of {value:g}"
