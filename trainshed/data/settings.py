"""The `data` section of a recipe."""

import codecs
import re
from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from trainshed.settings import Duration, Names, Settings

Task = Literal["binary", "multiclass", "regression"]
Format = Literal["csv", "tsv", "parquet", "jsonl"]
Separator = Annotated[
    str,
    BeforeValidator(lambda value: "\t" if value in ("tab", r"\t") else value),
    Field(min_length=1, max_length=1),
]


def plain_name(column: str) -> str:
    """The form in which column names are compared: 'Dep Time ' is `dep_time`."""
    return re.sub(r"[\s_-]+", "_", column.strip().casefold())


class ReadSettings(Settings):
    """How a file is parsed: the only settings that an ingested file depends on."""

    format: Format | None = Field(None, description="File format; by default from the file's name.")
    encoding: str = Field("utf-8", description="Text encoding, such as `cp1252` or `utf-16`.")
    delimiter: Separator | None = Field(None, description="Field separator; detected by default.")
    columns: Names | None = Field(None, description="Column names, for files without a header.")
    decimal: Literal[".", ","] | None = Field(None, description="Decimal mark; detected by default.")
    day_first: bool | None = Field(None, description="Whether 01/02/2024 is in February; detected by default.")
    bad_rows: Literal["fail", "skip"] = Field("fail", description="Stop at a bad row, or skip and count it.")

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            return codecs.lookup(name).name
        except LookupError:
            raise ValueError("is not a known text encoding") from None


class SplitSettings(Settings):
    valid: float = Field(0.1, gt=0, lt=1, description="Share of rows for validation.")
    test: float = Field(0.1, gt=0, lt=1, description="Share of rows for the test and the gate.")
    max_rows: int = Field(50_000, gt=0, description="Cap on each of the two, in a split by time.")
    valid_from: datetime | None = Field(None, description="Fixed start of validation, for benchmarks.")
    test_from: datetime | None = Field(None, description="Fixed start of the test, for benchmarks.")

    @model_validator(mode="after")
    def _leaves_training_rows(self) -> Self:
        if self.valid + self.test >= 1:
            raise ValueError("valid and test together leave no rows to train on")
        if (self.valid_from is None) != (self.test_from is None):
            raise ValueError("give both valid_from and test_from, or neither")
        if self.valid_from and self.test_from and self.valid_from.timestamp() >= self.test_from.timestamp():
            raise ValueError("valid_from must be before test_from")
        return self


class DataSettings(ReadSettings):
    train: Names = Field(min_length=1, description="Files, folders or globs, relative to the recipe.")
    valid: Names = Field([], description="Validation files; by default split from `train`.")
    test: Names = Field([], description="Test files; by default split from `train`.")
    label: str = Field(description="The column to predict.")
    task: Task | None = Field(None, description="Inferred from the labels by default.")
    positive: str | None = Field(None, description="The binary class that `probability` refers to.")
    time: str | None = Field(None, description="Split by this column, holding out the newest rows.")
    id: str | None = Field(None, description="Split by a hash of this column; by default of the whole row.")
    weight: str | None = Field(None, description="Column of row weights, for training and metrics.")
    numeric: Names = Field([], description="Columns read as numbers.")
    categorical: Names = Field([], description="Columns read as ids.")
    multi_valued: Names = Field([], description="Columns that hold several ids.")
    dates: Names = Field([], description="Columns that give calendar features.")
    ignore: Names = Field([], description="Columns left out. Any other unlisted column's role is inferred.")
    value_separator: Separator = Field("|", description="Separator inside a multi-valued cell.")
    min_count: int = Field(2, gt=0, description="Ids rarer than this in training share the unknown entry.")
    label_delay: Duration | None = Field(None, description="Leave younger rows for a later run.")
    window: Duration | None = Field(None, description="Train only on rows this close to the newest.")
    split: SplitSettings = Field(default_factory=SplitSettings)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        uses: dict[str, str] = {}
        for key in ("label", "weight", "numeric", "categorical", "multi_valued", "dates", "ignore"):
            value = getattr(self, key) or []
            for column in [value] if isinstance(value, str) else value:
                if (other := uses.setdefault(plain_name(column), key)) != key:
                    raise ValueError(f"column {column!r} is under both {other} and {key}")
        timed = {
            "label_delay": self.label_delay,
            "window": self.window,
            "split.valid_from": self.split.valid_from,
        }
        for key, value in timed.items():
            if value is not None and self.time is None:
                raise ValueError(f"{key} needs data.time")
        if self.split.valid_from and (self.valid or self.test):
            raise ValueError("give either cut-off dates or valid and test files, not both")
        if self.positive is not None and self.task not in (None, "binary"):
            raise ValueError("positive applies to a binary task only")
        return self

    @property
    def reading(self) -> ReadSettings:
        return ReadSettings(**{key: getattr(self, key) for key in ReadSettings.model_fields})

    @property
    def declared_roles(self) -> dict[str, list[str]]:
        return {
            "numeric": self.numeric,
            "categorical": self.categorical,
            "multi_valued": self.multi_valued,
            "date": self.dates,
        }
