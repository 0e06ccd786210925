"""Following a column through files that call it by different names."""

import re
from collections.abc import Mapping, Sequence

from trainshed.data.mends.likeness import Columns, are_alike
from trainshed.data.source import Source
from trainshed.runtime.reading import plain_name

_MOST_PAIRS = 400  # beyond so many, only columns in the same place are compared


def in_order_of_arrival(sources: Sequence[Source]) -> list[Source]:
    """By the numbers in their names where those differ in nothing else, since copying files changes their times."""
    if len({re.sub(r"\d+", "", source.path) for source in sources}) == 1:
        return sorted(sources, key=lambda source: [int(number) for number in re.findall(r"\d+", source.path)])
    return sorted(sources, key=lambda source: (source.changed_at, source.path))


def header_of(source: Source) -> dict[str, str]:
    """Each column's spelling, by its plain name."""
    return {plain_name(name): name for name in source.manifest.columns}


def first_names(files: Sequence[Source], known: Mapping[str, str], label: str | None) -> dict[str, str]:
    """The first name of each column that a later file calls otherwise, beginning with the `known` ones. All plain."""
    headers = [header_of(source) for source in files]
    layouts = set(map(frozenset, headers))

    def can_be_one(old: str, new: str) -> bool:
        names = {old, *(name for name in first if first[name] == old)}
        return not any(new in layout and names & layout for layout in layouts)

    first: dict[str, str] = {}
    first |= {new: old for new, old in known.items() if can_be_one(old, new)}
    latest: dict[str, tuple[Columns, str, int]] = {}  # where each column was last met, with its spelling and place
    for source, header in zip(files, headers, strict=True):
        columns, present = Columns(source, label), {first.get(name, name) for name in header}
        came = {name: place for place, name in enumerate(header) if name not in latest and name not in first}
        pairs = [(old, new) for old in latest if old not in present for new in came if can_be_one(old, new)]
        in_place = {(old, new) for old, new in pairs if latest[old][2] == came[new]}
        alike = [
            (old, new)
            for old, new in (pairs if len(pairs) <= _MOST_PAIRS else sorted(in_place))
            if are_alike(latest[old][0][latest[old][1]], columns[header[new]])
        ]
        for old, new in alike:  # where values fit several, the place decides
            if (old, new) in in_place or sum(old == other[0] or new == other[1] for other in alike) == 1:
                first[new] = old
        latest |= {first.get(name, name): (columns, header[name], place) for place, name in enumerate(header)}
    return first
