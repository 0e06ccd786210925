"""What `trainshed test` is asked to do."""

from datetime import timedelta
from typing import Any, Self

from pydantic import Field, ValidationError, model_validator

from trainshed.data.places import Place
from trainshed.recipe.loading import explain
from trainshed.recipe.schema import NAME_PATTERN
from trainshed.runtime.errors import InputError
from trainshed.runtime.settings import Duration, Names, Settings


class TesterSettings(Settings):
    models: Names = Field([], description="names (their champions), MLflow URIs or folders")
    data: Place | None = Field(None, description="labelled rows: a file, folder or quoted glob")
    target: str | None = Field(None, description="for translation, the file beside --data")
    reading: Names = Field([], description="how to read it, such as data.encoding=cp1252")
    run: str | None = Field(
        None, pattern=NAME_PATTERN, description="test the checkpoints of this MLflow run, or of this recipe's latest"
    )
    from_pass: int | None = Field(None, ge=0, description="the first pass, counted from 0")
    to_pass: int | None = Field(None, ge=0, description="the last pass")
    period: int = Field(1, gt=0, description="test every so manyth pass")
    wait: bool = Field(False, description="follow the run, or the recipe's next one, to its end")
    timeout: Duration = Field(timedelta(hours=1), description="give up after so long without a checkpoint (1 hour)")
    log_period: int = Field(100_000, gt=0, description="log progress after so many rows (100000)")
    embeddings: bool = Field(False, description="also save each model's vectors with their ids")
    output: str | None = Field(None, description="a folder for the files, besides MLflow")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        given = set(self.model_dump(exclude_defaults=True))
        if bool(self.models) == bool(self.run):
            raise ValueError("name either models or a run")
        for keys, needed in (
            (("models", "target", "reading"), "data"),
            (("from_pass", "to_pass", "period", "wait"), "run"),
            (("timeout",), "wait"),
        ):
            for key in (key for key in keys if key in given and needed not in given):
                raise ValueError(f"{key} needs {needed}")
        if self.to_pass is not None and self.to_pass < (self.from_pass or 0):
            raise ValueError("to_pass is before from_pass")
        return self

    def wants(self, number: int) -> bool:
        first = self.from_pass or 0
        return (
            first <= number <= (number if self.to_pass is None else self.to_pass)
            and (number - first) % self.period == 0
        )


def load_tester(fields: dict[str, Any]) -> TesterSettings:
    try:
        return TesterSettings.model_validate(fields)
    except ValidationError as error:
        raise InputError(explain(error, {(): "test"})) from None
