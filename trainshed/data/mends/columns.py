"""Deciding what becomes of the columns that some files have and others lack."""

import shlex
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, takewhile
from pathlib import Path
from typing import NamedTuple

from trainshed.data.mends.renames import first_names, header_of, in_order_of_arrival
from trainshed.data.mends.steps import AlignedColumns
from trainshed.data.settings import COLUMN_USES, DataSettings
from trainshed.data.source import Source
from trainshed.data.splits.lineage import Lineage
from trainshed.runtime.errors import listing
from trainshed.runtime.reading import plain_name
from trainshed.runtime.settings import as_list

LACKS = "no column "  # begins the reason of a file that waits for a column
_CONFIRMING = 2  # arrivals
_IN_EVERY_ROW = ("data.label", "data.user", "data.item", "data.time", "data.id", "data.weight")


class Use(NamedTuple):
    name: str
    setting: str


def column_uses(data: DataSettings, slices: Sequence[str]) -> dict[str, Use]:
    """The columns that a recipe names, by their plain names. The use that needs a column most comes last, and wins."""
    tables = {"data.users": data.users, "data.items": data.items}
    named = {
        "data.ignore": data.ignore,
        "gate.slices": slices,
        "data.crosses": list(chain(*data.crosses)),
        **{key: list(table.declared) for key, table in tables.items() if table and not table.path},
        **{f"data.{key}": as_list(getattr(data, key, None) or []) for key in COLUMN_USES if key != "ignore"},
    }
    named |= {"data.id": as_list(data.id or []), "data.time": as_list(data.time or [])}
    return {plain_name(name): Use(name, setting) for setting, names in named.items() for name in names}


@dataclass
class Before:
    """What the champion knows of the columns. Without one, nothing."""

    asked: Sequence[str] = ()  # of its callers
    had: Sequence[str] = ()  # all of its training files'
    uses: Mapping[str, Use] = field(default_factory=dict)
    lineage: Lineage | None = None
    replaced: Sequence[Source] = ()  # its files that have since changed or gone, as they were


class Wait(NamedTuple):
    reason: str
    needs_a_person: bool  # or else another arrival may end it


@dataclass
class Alignment:
    """Columns go by their plain names here."""

    sources: Sequence[Source]
    uses: Mapping[str, Use]
    before: Before
    name: str  # of the model
    released: Collection[str]
    set_aside: Collection[str]  # by earlier runs
    earlier_reasons: Sequence[str]  # of files that waited for a column, and have since changed or gone
    is_retrain: bool

    @cached_property
    def _files(self) -> list[Source]:
        return in_order_of_arrival([file for file in self.sources if file.split == "train" and file.manifest.rows])

    @cached_property
    def _written(self) -> dict[str, dict[str, str]]:
        return {source.path: header_of(source) for source in self.sources}

    @cached_property
    def _asked(self) -> set[str]:
        return set(map(plain_name, self.before.asked))

    @cached_property
    def _earlier_mends(self) -> dict[str, list[AlignedColumns]]:
        files = self.before.lineage.files if self.before.lineage else []
        return {file.path: [mend for mend in file.mends if isinstance(mend, AlignedColumns)] for file in files}

    @cached_property
    def _known_names(self) -> dict[str, str]:
        renames = (mend.renamed.items() for mend in chain(*self._earlier_mends.values()))
        return {plain_name(written): plain_name(name) for written, name in chain(*renames)}

    @cached_property
    def _spelt(self) -> dict[str, str]:
        names = [*chain(*(header.values() for header in self._written.values())), *self.before.had]
        return {plain_name(name): name for name in names}

    @cached_property
    def _expected(self) -> set[str]:
        """Whether or not any file still has them."""
        return self._asked | (self.uses.keys() & set(map(plain_name, self.before.had)))

    @property
    def is_needed(self) -> bool:
        layouts = {frozenset(self._written[file.path]) for file in self._files}
        return len(layouts) > 1 or any(self._expected - layout for layout in layouts)

    @cached_property
    def _alike(self) -> dict[str, str]:
        """For each other name of a column, the one that stays: the recipe's, the champion's, or else the newest."""
        label = next((use.name for use in self.uses.values() if use.setting == "data.label"), None)
        groups: dict[str, list[str]] = {}
        for new, old in first_names([*self.before.replaced, *self._files], self._known_names, label).items():
            groups.setdefault(old, [old]).append(new)
        alike: dict[str, str] = {}
        for names in groups.values():
            kept = max(reversed(names), key=lambda name: (self._is_required(name), name in self._asked))
            alike |= {name: kept for name in names if name != kept}
        return alike

    @cached_property
    def _renames(self) -> dict[str, str]:
        """Values alone do not show that a column is the label, or that it splits the rows as another did."""

        def is_accepted(written: str, name: str) -> bool:
            if self._setting(name) in _IN_EVERY_ROW or self._setting(written) == "data.ignore":
                return False
            if self._known_names.get(written) == name or name not in self._asked or not self.is_retrain:
                return True
            return self._is_confirmed(name, [file for file in self._files if written in self._written[file.path]])

        return {written: name for written, name in self._alike.items() if is_accepted(written, name)}

    @cached_property
    def _headers(self) -> dict[str, set[str]]:
        return {path: {self._renames.get(name, name) for name in header} for path, header in self._written.items()}

    @cached_property
    def _lacking(self) -> dict[str, list[Source]]:
        """The training files without each column, if there are any."""
        counts = Counter(chain(*(self._headers[file.path] for file in self._files)))
        names = sorted(name for name in {*counts, *self._expected} if counts[name] < len(self._files))
        return {name: [file for file in self._files if name not in self._headers[file.path]] for name in names}

    def _setting(self, name: str) -> str | None:
        return self.uses[name].setting if name in self.uses else None

    def _is_required(self, name: str) -> bool:
        return self._setting(name) not in (None, "data.ignore")

    def _is_confirmed(self, name: str, files: Sequence[Source]) -> bool:
        earlier = sum(f"{LACKS}{self._spelt[name]!r}" in reason for reason in self.earlier_reasons)
        return len(files) + earlier >= _CONFIRMING or any(file.digest in self.released for file in files)

    def _newest_without(self, name: str) -> list[Source]:
        return list(takewhile(lambda file: name not in self._headers[file.path], reversed(self._files)))

    def _was_taken_without(self, file: Source, name: str) -> bool:
        return any(name in map(plain_name, mend.added) for mend in self._earlier_mends.get(file.path, []))

    @cached_property
    def _is_another_table(self) -> bool:
        """Most of the champion's columns do not go at once."""
        return bool(self._files) and 2 * len(self._asked - self._headers[self._files[-1].path]) > len(self._asked)

    def _is_gone(self, name: str) -> bool:
        if not (newest := self._newest_without(name)) or self._is_required(name):
            return False
        if any(file.digest in self.released for file in newest):
            return True
        if self.before.uses.get(name) != self.uses.get(name):  # the recipe has let go of it
            return True
        if name not in self._asked:
            gone = (mend.gone for mend in chain(*self._earlier_mends.values()))
            return len(newest) >= _CONFIRMING or name in map(plain_name, chain(*gone))
        if self._is_another_table or all(self._was_taken_without(file, name) for file in newest):
            return False
        return self._is_confirmed(name, newest) or (not self.is_retrain and len(newest) == len(self._files))

    @cached_property
    def _gone(self) -> list[str]:
        return [name for name in self._lacking if self._is_gone(name)]

    def _has_to_wait(self, file: Source, name: str) -> bool:
        if self._setting(name) in _IN_EVERY_ROW:
            return True
        if name in self._gone or self._was_taken_without(file, name):
            return False
        newest = self._newest_without(name)
        if self._is_required(name) and file in newest:
            return True
        if name not in self._asked or file.digest in self.released:
            return False
        is_doubted = self.is_retrain or file.digest in self.set_aside
        return is_doubted or (file in newest and len(newest) < len(self._files))

    @cached_property
    def waits(self) -> dict[str, Wait]:
        """By path."""
        missed: dict[str, list[str]] = {}
        for name, files in self._lacking.items():
            for file in (file for file in files if self._has_to_wait(file, name)):
                missed.setdefault(file.path, []).append(name)
        return {file.path: self._wait(file, missed[file.path]) for file in self._files if file.path in missed}

    def _wait(self, file: Source, names: list[str]) -> Wait:
        lacks = listing((f"{LACKS}{self._spelt[name]!r}" for name in names), 5)
        blocking = [name for name in names if self._setting(name) in _IN_EVERY_ROW] or [
            name for name in names if self._is_required(name) and file in self._newest_without(name)
        ]
        other = self._stand_in(file, name := (blocking or names)[0])
        is_recognised = other is not None and self._alike.get(other) == name
        if blocking and not (is_recognised and self._setting(name) not in _IN_EVERY_ROW):
            return Wait(f"{lacks}; {self._step(name, other)}", True)
        hint = f", though {self._spelt[other]!r} has such values" if other and is_recognised else ""
        can_be_confirmed = is_recognised or (file in self._newest_without(name) and not self._is_another_table)
        release = f"trainshed release {self.name} {shlex.quote(Path(file.path).name)}"
        until = " for another arrival like it, or" * can_be_confirmed
        return Wait(f"{lacks}{hint}; the file waits{until} for: {release}", False)

    def _stand_in(self, file: Source, name: str) -> str | None:
        """The column that the file seems to have in its place."""
        header, setting = self._headers[file.path], self._setting(name)
        others = [layout for layout in self._headers.values() if name in layout] or [
            set(map(plain_name, self.before.had))
        ]
        unknown = header.difference(*others)
        earlier = [
            other for other in unknown if other in self.before.uses and self.before.uses[other].setting == setting
        ]
        found = earlier or [other for other in header if self._alike.get(other) == name] or list(unknown)
        return found[0] if len(found) == 1 else None

    def _step(self, name: str, other: str | None) -> str:
        use, earlier = self.uses[name], self.before.uses.get(other or "")
        if earlier and earlier.setting == use.setting:  # the recipe has taken the new name, which the champion lacks
            return f"keep {use.setting}: {earlier.name}, and set data.rename: {{{use.name}: {earlier.name}}}"
        called = f"if it is called {self._spelt[other]!r} here" if other else "if it has another name here"
        step = f"{called}, set data.rename: {{{self._spelt[other] if other else 'THAT_NAME'}: {use.name}}}"
        if use.setting in ("data.label", "data.user", "data.item"):
            return step
        return f"{step}; if it has gone for good, take it out of {use.setting}"

    @cached_property
    def _filled_in(self) -> list[str]:
        """What only a waiting file has is no column yet."""
        taken = set[str]().union(*(self._headers[file.path] for file in self._files if file.path not in self.waits))
        return [name for name in self._lacking if name in taken or name in self._gone or name in self.uses]

    def mend_of(self, source: Source) -> AlignedColumns | None:
        """A held-out file has to have every column that is not gone."""
        written, header, manifest = self._written[source.path], self._headers[source.path], source.manifest
        renamed = {written[old]: self._spelt[new] for old, new in self._renames.items() if old in written}
        wanted = self._filled_in if source.split == "train" else self._gone
        added = [self._spelt[name] for name in wanted if name not in header]
        gone = [self._spelt[name] for name in self._gone]
        return (
            AlignedColumns(renamed=renamed, added=added, gone=gone)
            if renamed or added or gone != manifest.gone
            else None
        )
