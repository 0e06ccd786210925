"""Which of a table's columns a name means. The exact name wins, and 'Dep Time' otherwise serves for `dep_time`."""

from collections.abc import Collection, Iterable
from functools import cached_property

from trainshed.runtime.errors import InputError, listing, suggestion
from trainshed.runtime.reading import plain_name


class ColumnNames:
    def __init__(self, names: Iterable[str]) -> None:
        self._names = dict.fromkeys(names)

    @cached_property
    def _alike(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for name in self._names:
            groups.setdefault(plain_name(name), []).append(name)
        return groups

    def find(self, name: str, known: Collection[str] = ()) -> str | None:
        """The `known` names are of different columns, so one never stands in for another."""
        if name in self._names:
            return name
        alike = [other for other in self._alike.get(plain_name(name), []) if name not in known or other not in known]
        if len(alike) > 1:
            raise InputError(f"column {name!r} could be {' or '.join(map(repr, alike))}; name one of them exactly")
        return alike[0] if alike else None

    def require(self, name: str, known: Collection[str] = ()) -> str:
        if (found := self.find(name, known)) is None:
            raise InputError(f"no column {name!r}{suggestion(name, self._names)}; there are: {listing(self._names)}")
        return found


def all_columns(headers: Iterable[Collection[str]]) -> list[str]:
    """Of several files, each by its first spelling. 'a' and 'A' in one file are two columns."""
    groups: dict[str, list[str]] = {}
    for header in dict.fromkeys(map(tuple, headers)):
        in_header: dict[str, list[str]] = {}
        for name in header:
            in_header.setdefault(plain_name(name), []).append(name)
        groups |= {plain: names for plain, names in in_header.items() if len(names) > len(groups.get(plain, []))}
    return [name for names in groups.values() for name in names]


def as_named(columns: list[str], names: Iterable[str]) -> list[str]:
    """The columns, of which those that a recipe names take its spelling."""
    present, known = ColumnNames(columns), dict.fromkeys(names)
    spelt = {present.find(name, known): name for name in reversed(known)}
    return [spelt.get(column, column) for column in columns]
