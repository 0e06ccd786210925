"""After a rollback: what only the withdrawn version learnt from, which may be why it had to go."""

import logging

import numpy as np

from trainshed.data.splits.lineage import Lineage, SeenFile
from trainshed.data.stretches import marks_of
from trainshed.exported import DATA_FOLDER
from trainshed.home import Home
from trainshed.runs.inputs import as_it_was
from trainshed.tracking.registry.model import RegisteredModel, SetAside, key_of_rows
from trainshed.tracking.registry.stored import stored_file

log = logging.getLogger(__name__)


def withdrawn_rows(registered: RegisteredModel) -> dict[str, SetAside]:
    """For a model that has just been rolled back."""
    withdrawn, follow = registered.withdrawn(), Home.current().follow
    gone, live = (_lineage(registered.name, version) for version in (withdrawn[0], registered.require_champion()))
    if gone is None or live is None:
        log.warning("The files of a version are missing, so nothing tells what version %d learnt from", withdrawn[0])
        return {}
    by_digest, paths = {file.digest: file for file in live.files}, {follow(file.path) for file in live.files}
    reason, notes = f"learnt only by version {withdrawn[0]}, which was rolled back", {}
    for file in (file for file in gone.files if file.split == "train"):
        same = by_digest.get(file.digest)
        is_known = same is not None or follow(file.path) in paths
        if (is_known and file.marks == []) or (same and file.marks in (None, same.marks)):
            continue
        note = SetAside(path=follow(file.path), reason=reason, learnt_by=withdrawn)
        if is_known and file.marks:
            note.marks, note.reason = file.marks, f"some of its rows were {reason}"
        elif not is_known:
            note.marks = _all_rows(file)
        notes[key_of_rows(file.digest, note.marks) if is_known else file.digest] = note
    return notes


def _lineage(name: str, version: int) -> Lineage | None:
    file = stored_file(name, version, f"{DATA_FOLDER}/{Lineage.FILE}")
    return Lineage.read(file.parent) if file else None


def _all_rows(file: SeenFile) -> list[str]:
    """Their marks, if this machine has parsed the file."""
    source = as_it_was(file)
    return marks_of(source, np.ones(source.manifest.rows, bool)) if source else []
