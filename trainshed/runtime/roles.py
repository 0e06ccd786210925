"""What a column can be to a model. This table needs no numeric library, since recipes are checked against it."""

from collections.abc import Callable
from importlib import import_module
from operator import not_
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import Field, create_model

from trainshed.runtime.settings import Names, Settings

if TYPE_CHECKING:
    from trainshed.runtime.columns.cells import Cells
    from trainshed.runtime.columns.coded import Bag, Coded


class Role(NamedTuple):
    """One with `read` is all in its entry. Numbers, dates and ids have more to fit, which `Features` holds."""

    setting: str  # lists such columns in a recipe
    description: str = ""
    sections: tuple[str, ...] = ("data", "attributes")  # which have the setting; the second is `data.users` or `items`
    read: "Callable[[Cells, str], Bag] | None" = None  # each row's ids, from a column
    recognises: "Callable[[Coded], bool] | None" = None  # such a column among those that would be plain ids
    example: Any = "example"


def _has_phrases(column: "Coded") -> bool:
    phrases = sum(len(text.split(maxsplit=1)) > 1 for text in column.texts.drop_null().to_pylist())
    return phrases > len(column.codes) / 4 >= 5


def _phrases() -> Any:
    return import_module("..columns.phrases", __name__)


ROLES = {
    "numeric": Role("numeric", "Columns to read as numbers, or as lists of numbers.", example=0.0),
    "categorical": Role("categorical", "Columns to read as ids, even if they hold digits."),
    "date": Role("dates", "Columns to read as dates, for calendar features.", ("data",), example="2000-01-01 00:00:00"),
    "multi_valued": Role("multi_valued", "Columns that hold several ids in a cell."),
    # Readers need this setting, so `ReadSettings` has it.
    "sparse": Role("sparse", sections=(), read=lambda cells, name: cells.named_values(name), example=["example:1"]),
    "text": Role(
        "text", "Columns to read as words.", ("attributes",), lambda cells, name: cells.words(name), _has_phrases
    ),
    "free_text": Role(
        "text",
        "Columns of free text, which are read as words, word pairs and character n-grams.",
        ("data",),
        lambda cells, name: _phrases().phrases(cells.coded(name)),
        lambda column: _phrases().is_free_text(column),
    ),
}
# A later role stays out of a recipe that does not use it, so that the recipe's keys stay what they were.
_ALWAYS_STORED = ("numeric", "categorical", "date", "multi_valued", "text")


def role_settings(section: str) -> Any:
    """A base class with a setting for each role that the section has."""
    fields: dict[str, Any] = {}
    for name, role in ROLES.items():
        if section in role.sections:
            unless = None if name in _ALWAYS_STORED else not_
            fields[role.setting] = Names, Field([], description=role.description, exclude_if=unless)
    return create_model(f"{section.title()}Roles", __base__=Settings, **fields)


def declared_roles(settings: object, section: str) -> dict[str, list[str]]:
    """The columns that a section of a recipe lists, for each role that it has a setting for."""
    return {
        name: getattr(settings, role.setting) for name, role in ROLES.items() if section in (role.sections or ["data"])
    }
