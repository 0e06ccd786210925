"""What a column can be to a model. This table needs no numeric library, since recipes are checked against it."""

from typing import Any, NamedTuple


class Role(NamedTuple):
    setting: str  # lists such columns in a recipe
    example: Any = "example"


ROLES = {
    "numeric": Role("numeric", 0.0),
    "categorical": Role("categorical"),
    "date": Role("dates", "2000-01-01 00:00:00"),
    "multi_valued": Role("multi_valued"),
    "sparse": Role("sparse", ["example:1"]),
    "text": Role("text"),
}


def declared_roles(settings: object) -> dict[str, list[str]]:
    """The columns that a section of a recipe lists, for each role that it has a setting for."""
    return {name: getattr(settings, role.setting) for name, role in ROLES.items() if hasattr(settings, role.setting)}
