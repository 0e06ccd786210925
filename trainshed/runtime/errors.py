"""Faults whose messages are complete, and are shown without a traceback."""

import difflib
from collections.abc import Iterable, Mapping


class InputError(ValueError):
    """A recipe, file or argument that the user has to correct."""


class FileError(InputError):
    """A fault in one data file, which a retrain can set aside."""

    def __init__(self, path: str, cause: str, place: str = "") -> None:
        super().__init__(path, cause, place)
        self.path = path
        self.fault = f"{place}: {cause}" if place else cause
        self._message = f"{path}{', ' if place else ': '}{self.fault}"

    def __str__(self) -> str:
        return self._message


class CellError(InputError):
    """A fault at a position in a block of rows. Whoever knows the file turns it into a FileError."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(row, cause)
        self.row = row
        self.cause = cause

    def __str__(self) -> str:
        return f"row {self.row + 1}: {self.cause}"


class Outage(ConnectionError):
    """A server does not answer. Tasks wait and try again."""


class TakenOver(OSError):
    """A run goes on elsewhere."""


class Diverged(RuntimeError):
    """Training's loss is no longer a number."""


def suggestion(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" (did you mean {close[0]!r}?)" if close else ""


def listing(names: Iterable[str], most: int = 12) -> str:
    names = list(names)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def by_reason(reasons: Mapping[str, str]) -> str:
    """Every column is named, however many there are."""
    columns: dict[str, list[str]] = {}
    for column, reason in reasons.items():
        columns.setdefault(reason, []).append(column)
    return "; ".join(f"{', '.join(names)} ({reason})" for reason, names in columns.items())
