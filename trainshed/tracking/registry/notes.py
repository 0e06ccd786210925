"""A standing as the registered model's tags, which every machine that shares the MLflow server sees.

A collection is spread over numbered pages, each a JSON object that fits a tag. An entry stays on its page, so a
change writes few of them. A tag for each entry would be slow: MLflow reads all tags before it sets one.
"""

import json
from collections.abc import Mapping
from itertools import count
from typing import Any

from trainshed.tracking.registry.model import RegisteredModel
from trainshed.tracking.text import MOST_CHARACTERS, storable

PREFIX = "trainshed."
_SINGLE = ("hold", "last_attempt", "recipe_file")
_COLLECTIONS = ("history", "set_aside", "released")

Page = dict[str, Any]


def _pages(tags: Mapping[str, str], note: str) -> dict[str, Page]:
    return {tag: json.loads(text) for tag, text in tags.items() if tag.startswith(f"{PREFIX}{note}.")}


def read_notes(tags: Mapping[str, str]) -> dict[str, Any]:
    """Format 1 had a whole collection in one tag, which stands until all its pages are written."""
    history, set_aside, released = (
        {key: entry for page in _pages(tags, note).values() for key, entry in page.items()} for note in _COLLECTIONS
    )
    notes: dict[str, Any] = {
        "history": [history[number] for number in sorted(history, key=int)],
        "history_start": min(map(int, history), default=0),
        "set_aside": set_aside,
        "released": sorted(released),
    }
    return notes | {note: json.loads(tags[PREFIX + note]) for note in _SINGLE + _COLLECTIONS if PREFIX + note in tags}


def changed_tags(registered: RegisteredModel, note: str, tags: Mapping[str, str]) -> dict[str, str | None]:
    """What to set, and after that what to delete (None), for `tags` to hold this note of the standing."""
    value = registered.model_dump(include={note})[note]
    if note in _SINGLE:
        return {PREFIX + note: json.dumps(_fitted(value))}
    if note == "history":
        value = {str(number): entry for number, entry in enumerate(value, registered.history_start)}
    elif note == "released":
        value = dict.fromkeys(value, True)
    before = _pages(tags, note)
    pages = {
        tag: {key: entry for key, entry in page.items() if value.get(key) == entry} for tag, page in before.items()
    }
    placed = set[str]().union(*pages.values())
    for key in (key for key in value if key not in placed):
        _place(_fitted({key: value[key]}), pages, note)
    changes: dict[str, str | None] = {
        tag: json.dumps(page) for tag, page in pages.items() if page and page != before.get(tag)
    }
    return changes | dict.fromkeys(tag for tag in (*pages, PREFIX + note) if tag in tags and not pages.get(tag))


def _place(entry: Page, pages: dict[str, Page], note: str) -> None:
    for number in count():
        page = pages.setdefault(f"{PREFIX}{note}.{number}", {})
        if len(json.dumps(page | entry)) <= MOST_CHARACTERS:
            page.update(entry)
            return


def _fitted(value: Any) -> Any:
    """With its texts shortened until it fits a tag."""
    most = MOST_CHARACTERS
    while len(json.dumps(value)) > MOST_CHARACTERS:
        most = most * 3 // 4
        value = _shortened(value, most)
    return value


def _shortened(value: Any, most: int) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(inner, most) for key, inner in value.items()}
    return storable(value, most) if isinstance(value, str) else value
