"""Where a recipe's data comes from: files, URLs, queries and files side by side."""

import re
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, field_validator

from trainshed.runtime.settings import Settings, as_list


def is_url(place: str) -> bool:
    return place.startswith(("s3://", "http://", "https://"))


def _without_secret(place: str) -> str:
    """A recipe is logged."""
    if "://" in place:
        parts = urlsplit(place)
        # PostgreSQL's `sslkey`, `passfile` and `require_auth` hold none.
        words = "token|sig|key|secret|pass|auth|credential" if is_url(place) else "password|secret|_key"
        is_signed = re.search(rf"(^|&)[^=&]*({words})[^=&]*=", parts.query, re.IGNORECASE)
        if parts.password or is_signed or (parts.username and is_url(place)):
            raise ValueError("holds a secret; give that in the environment or in data.credentials")
    return place


Place = Annotated[str, AfterValidator(_without_secret)]


class SqlSource(Settings):
    sql: str
    database: Place  # postgresql://user@host/name, or an SQLite file
    incremental: str | None = None  # a column that mostly grows, such as a time or a serial id

    @field_validator("database")
    @classmethod
    def _is_supported(cls, database: str) -> str:
        if "://" in database and not database.startswith(("postgresql://", "postgres://")):
            raise ValueError("should be postgresql://USER@HOST/NAME, or the path of an SQLite file")
        return database

    def __str__(self) -> str:
        return self.database


class ParallelFiles(Settings):
    """Files whose lines belong together. Globs are paired by what their stars stand for."""

    source: Place
    target: Place
    alignment: Place | None = None

    def __str__(self) -> str:
        return self.source

    @property
    def places(self) -> list[str]:
        return [place for place in (self.source, self.target, self.alignment) if place]


def _one_kind(value: Any) -> Any:
    """Spares the user an error for each member of the union."""
    if isinstance(value, dict):
        return (SqlSource if {"sql", "database"} & set(value) else ParallelFiles).model_validate(value)
    return _without_secret(value) if isinstance(value, str) else value


Files = Annotated[
    list[Annotated[str | ParallelFiles | SqlSource, BeforeValidator(_one_kind)]], BeforeValidator(as_list)
]
