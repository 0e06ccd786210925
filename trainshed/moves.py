"""Recognising paths that were stored before their files were moved or copied."""

import glob
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import product, takewhile
from pathlib import Path
from typing import Any

from pydantic import BaseModel


def unescaped(pattern: str) -> str:
    return re.sub(r"\[([*?[])\]", r"\1", pattern)


def fixed_part(place: str) -> str:
    """A glob's folder, the file of a `file.py:Class#digest`, or else the path itself."""
    parts = re.sub(r"(?<=\.py):\w+(#\w+)?$", "", place).split("/")
    return unescaped("/".join(takewhile(lambda part: not glob.has_magic(re.sub(r"\[[*?[]\]", "", part)), parts)))


def moved(path: str, moves: Mapping[str, str]) -> str:
    """By the move of the file itself, or else of the innermost folder around it."""
    for old in sorted(moves, key=len, reverse=True):
        if path == old or path.startswith(f"{old}/"):
            return moves[old] + path.removeprefix(old)
    return path


def with_paths[Stored: BaseModel](stored: Stored, follow: Callable[[str], str]) -> Stored:
    """A copy in which `follow` has been applied to every absolute path."""

    def walk(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: walk(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(walk, value))
        return follow(value) if isinstance(value, str) and value.startswith("/") else value

    return type(stored).model_validate(walk(json.loads(stored.model_dump_json())))


def moves_between(earlier: BaseModel, later: BaseModel, anchors: Iterable[Path]) -> dict[str, str]:
    """The paths of two recipes that differ only by where an anchor, such as the recipe's folder, used to be."""
    moves: dict[str, str] = {}
    for (old, new), anchor in product(_changed_paths(earlier.model_dump(), later.model_dump()), anchors):
        shared = os.path.commonpath([unescaped(new), anchor])
        if shared != "/" and unescaped(old).endswith(unescaped(new).removeprefix(shared)):
            # Brackets in a file's own name are no glob.
            is_file = os.path.lexists(new)
            moves |= {old: new} if is_file else {fixed_part(old): fixed_part(new), old: new}
    return moves


def _changed_paths(old: Any, new: Any) -> Iterator[tuple[str, str]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old.keys() & new.keys():
            yield from _changed_paths(old[key], new[key])
    elif isinstance(old, list) and isinstance(new, list):
        for pair in product([item for item in old if item not in new], [item for item in new if item not in old]):
            yield from _changed_paths(*pair)
    elif old != new and all(isinstance(value, str) and value.startswith("/") for value in (old, new)):
        yield old, new
