"""How a file is parsed, which a model keeps in order to read files as its training did."""

import codecs
import re
from functools import lru_cache
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from trainshed.runtime.formats import FORMATS, Format
from trainshed.runtime.settings import Names, Settings, one_of

Separator = Annotated[
    str,
    BeforeValidator(lambda value: "\t" if value in ("tab", r"\t") else value),
    Field(min_length=1, max_length=1),
]


@lru_cache(65_536)
def plain_name(column: str) -> str:
    """The form in which column names are compared: 'Dep Time ' is `dep_time`."""
    return re.sub(r"[\s_-]+", "_", column.strip().casefold())


class ReadSettings(Settings):
    """How a file is parsed: the only settings that an ingested file depends on."""

    format: Annotated[str, one_of(FORMATS.keys)] | None = Field(
        None,
        description="`csv`, `tsv`, `parquet`, `jsonl` or `excel`, by default from the name; `criteo`, `mlperf`, `vw`, "
        "`slots`, `movielens` or `parallel`; `lines` to translate.",
    )
    encoding: str = Field("utf-8", description="Text encoding, such as `cp1252` or `utf-16`.")
    delimiter: Separator | None = Field(None, description="Field separator; detected by default.")
    columns: Names | None = Field(None, description="Column names, for files without a header.")
    rename: dict[str, str] = Field(
        {},
        description="Columns that some files call otherwise, as `{name in those files: name in the recipe}`.",
        exclude_if=lambda names: not names,  # so that the keys of recipes without it stay what they were
    )
    decimal: Literal[".", ","] | None = Field(None, description="Decimal mark; detected by default.")
    day_first: bool | None = Field(None, description="Whether 01/02/2024 is in February; detected by default.")
    bad_rows: Literal["fail", "skip"] = Field("fail", description="Stop at a bad row, or skip and count it.")
    max_rows: int | None = Field(None, gt=0, description="Read no more than so many rows of each file.")
    sparse: Names = Field([], description="Columns of named values: objects, or text such as `a:1.5 b`.")
    slots: Names = Field([], description="The sparse slots to read from slot files; by default all that occur.")
    dense_slots: dict[str, Annotated[int, Field(gt=0, le=20_000)]] = Field(
        {}, description="The dense slots, each with its count of values."
    )

    @property
    def traits(self) -> Format:
        """Of the format that the settings name, if they name one."""
        return FORMATS[self.format] if self.format else Format()

    @model_validator(mode="after")
    def _suits_the_format(self) -> Self:
        if (self.slots or self.dense_slots) and self.format != "slots":
            raise ValueError("slots and dense_slots need format: slots")
        for key in self.traits.refuses:
            if getattr(self, key) != ReadSettings.model_fields[key].default:
                raise ValueError(f"{key} does not apply to the {self.format} format")
        return self

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            return codecs.lookup(name).name
        except LookupError:
            raise ValueError("is not a known text encoding") from None
