"""Which kind of data a recipe has, and which settings suit it. Recipes load this, so it needs no numeric library."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from trainshed.runtime.roles import ROLES

if TYPE_CHECKING:
    from trainshed.data.settings import DataSettings

Fields = dict[str, Any]

_FOR_TEXT = ("vocabulary", "max_length", "deduplicate", "all_caps_every", "title_case_every")
_ALSO_FOR_TEXT = ("credentials", "train", "valid", "test", "format", "encoding", "bad_rows", "max_rows", "id", "split")
_TEXT_SHARE = 0.02
_NOT_FOR_EVENTS = (
    *("weight", "positive", *(role.setting for role in ROLES.values())),
    *("crosses", "max_ind_range", "scaling", "sub_sample_rate", "randomize"),
)


class Rules(NamedTuple):
    check: Callable[["DataSettings", list[str]], None]  # raises ValueError, given the settings that the recipe states
    with_defaults: Callable[[Fields], Fields] = dict
    hint: str = ""  # for a recipe whose data and family differ in kind


def kind_name(fields: Fields) -> str:
    has_events = fields.get("user") or fields.get("item")
    return "text" if fields.get("format") == "parallel" else "events" if has_events else "table"


def _check_text(data: "DataSettings", given: list[str]) -> None:
    for key in (key for key in given if key not in _FOR_TEXT + _ALSO_FOR_TEXT):
        raise ValueError(f"{key} does not apply to parallel text")


def _with_a_split_for_text(fields: Fields) -> Fields:
    """A sentence is in one split with all its translations."""
    split = fields.get("split", {})
    shares = {"split": {"valid": _TEXT_SHARE, "test": _TEXT_SHARE} | split} if isinstance(split, dict) else {}
    return {"id": "source"} | fields | shares


def _refuse_text(data: "DataSettings", given: list[str]) -> None:
    for key in (key for key in _FOR_TEXT if key in given):
        raise ValueError(f"{key} is for the transformer family")
    if data.pairs:
        raise ValueError("a source and a target are for the transformer family")


def _check_table(data: "DataSettings", given: list[str]) -> None:
    _refuse_text(data, given)
    if not data.label:
        raise ValueError("label is missing")
    for key in sorted({"users", "items", "relevant_from"} & set(given)):
        raise ValueError(f"{key} needs user and item")


def _check_events(data: "DataSettings", given: list[str]) -> None:
    _refuse_text(data, given)
    if not (data.user and data.item):
        raise ValueError("give both user and item")
    for key in (key for key in _NOT_FOR_EVENTS if key in given):
        raise ValueError(f"{key} does not apply to events; data.users and data.items describe those")
    if data.task not in (None, "regression"):
        raise ValueError("a recommender's label is a number, such as a rating or 0 and 1; leave task out")
    if data.relevant_from is not None and not data.label:
        raise ValueError("relevant_from needs a label")


RULES = {
    "events": Rules(_check_events, hint="data.user and data.item go with the recommender family, which needs both"),
    "text": Rules(
        _check_text,
        _with_a_split_for_text,
        "data.format: parallel goes with the transformer family, which reads nothing else",
    ),
    "table": Rules(_check_table),
}
