"""Rows that wait for a person, in a file that may go on growing around them."""

import logging
from pathlib import Path

import numpy as np

from trainshed.data.source import Source
from trainshed.data.stretches import Mask, marked_rows, marks_of, rows_to_leave, with_rows
from trainshed.home import Home
from trainshed.kinds.screening import Arrival, Objection
from trainshed.runs.inputs import RunInputs
from trainshed.tracking.registry.model import SetAside, key_of_rows, stretches_among

log = logging.getLogger(__name__)


class Waiting:
    """Takes such rows out of a run's sources, and notes them in its `set_aside`."""

    def __init__(self, inputs: RunInputs) -> None:
        self._inputs = inputs
        self._digests = {file.path: file.digest for file in inputs.listing.files}
        self._left: dict[str, Mask] = {}

    def keep_waiting(self) -> None:
        """Those that earlier runs set aside, wherever they now are."""
        inputs, follow = self._inputs, Home.current().follow
        learnt = {file.digest for file in inputs.champion.lineage.files} if inputs.champion else set()
        for key, note in inputs.registered.set_aside.items():
            path = follow(note.path)
            if (
                path not in self._digests
                and Path(path).exists()
                and (note.learnt_by or path in inputs.listing.unsettled)
            ):
                inputs.set_aside.setdefault(key, note)  # it only sits this run out
            if note.level is not None or not (note.marks or note.learnt_by):
                continue
            for source in inputs.sources:
                if source.split == "train" and (source.path == path or source.digest not in learnt):
                    self._find(source, key, note.model_copy(update={"path": source.path}), source.path == path)
        self.take_out()

    def _find(self, source: Source, key: str, note: SetAside, is_same_file: bool) -> None:
        if note.marks:
            rows = rows_to_leave(source, note.marks, may_have_moved=is_same_file)
        else:  # nothing tells which rows a withdrawn version had
            rows = np.full(source.manifest.rows, is_same_file)
        if rows.any():
            log.info("Leaving out %s rows of %s, which are set aside: %s", f"{rows.sum():,}", source.path, note.reason)
            if is_same_file and rows.all() and key != source.digest:  # so that `release` frees it as it now is
                key = key_of_rows(self._digests.get(source.path, source.digest), note.marks)
            self._inputs.set_aside.setdefault(key, note)
            self._leave(source, rows)

    def apart(self, arrival: Arrival) -> list[Arrival]:
        """In the order of their coming, where some of its rows have waited for the others to confirm them."""
        source, rest, found = arrival.source, arrival.rows, []
        for note in self._inputs.registered.set_aside.values():
            if note.level is not None and Home.current().follow(note.path) == source.path:
                found.append(rest & marked_rows(source, note.marks))
                rest = rest & ~found[-1]
        return [Arrival(source, rows) for rows in sorted([*found, rest], key=np.argmax) if rows.any()]

    def unreleased(self, arrival: Arrival) -> Arrival:
        """Rows stay released when their file grows."""
        source, released = arrival.source, self._inputs.registered.released
        if self._digests.get(source.path) in released:
            return Arrival(source, np.zeros_like(arrival.rows))
        marks = stretches_among(released)
        return Arrival(source, arrival.rows & ~marked_rows(source, marks)) if marks else arrival

    def set_aside(self, arrival: Arrival, objection: Objection) -> None:
        source, rows, reason = arrival.source, arrival.rows, objection.cause[:500]
        marks, digest = marks_of(source, rows, not objection.lacks_rows), self._digests.get(source.path, source.digest)
        if not stretches_among(marks):
            rows = np.ones(len(rows), bool)
        elif not rows.all():
            reason = f"{rows.sum():,} of its rows: {reason}"
        if objection.level is not None:
            reason += "; it is taken in if the next arrival confirms that"
        log.warning("Setting aside %s: %s", source.path, reason)
        # A file under its own digest is not even parsed again.
        is_settled = rows.all() and source.digest == digest and objection.level is None
        note = SetAside(path=source.path, reason=reason, marks=marks, level=objection.level)
        earlier = (key for key, other in self._inputs.registered.set_aside.items() if marks and other.marks == marks)
        self._inputs.set_aside[digest if is_settled else next(earlier, key_of_rows(digest, marks))] = note
        self._leave(source, rows)

    def _leave(self, source: Source, rows: Mask) -> None:
        self._left[source.path] = rows | self._left.get(source.path, False)

    def mark_new_rows(self, arrivals: list[Arrival]) -> None:
        """For a rollback: the rows that are new in each file that the champion had."""
        champion = self._inputs.champion
        for source in self._inputs.sources:
            if champion and source.split == "train" and champion.lineage.seen(source):
                added = [arrival.rows for arrival in arrivals if arrival.source.path == source.path]
                source.marks = marks_of(source, np.any(added, axis=0)) if added else []

    def take_out(self) -> None:
        left, self._left = self._left, {}
        self._inputs.sources = [
            with_rows(source, ~left[source.path]) if source.path in left else source
            for source in self._inputs.sources
            if not (source.path in left and left[source.path].all())
        ]
        if not self._inputs.recipe.data.label_delay:  # or the older rows may be the broken ones, which have ripened
            for path in (path for path, rows in left.items() if rows.all()):
                self._inputs.keep_older_rows(path)
