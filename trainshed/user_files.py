"""Writing into a folder of the user's own, where a file that Trainshed did not write must never be lost."""

import hashlib
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import xxhash

from trainshed.runtime.storage import fingerprint, publishing, remove

log = logging.getLogger(__name__)

LEDGER = ".trainshed-written"  # in such a folder, a line for each file or folder that Trainshed put there
KEPT = "before-trainshed"


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """As `publishing`. What is at `target` is first moved into a folder beside it, unless Trainshed wrote it."""
    with publishing(target) as draft:
        yield draft
        with target.with_name(LEDGER).open("a", encoding="ascii") as ledger:
            ledger.write(f"{_mark(target.name, draft)}\n")
        if target.is_symlink() or (target.exists() and not is_ours(target)):
            _keep(target)
        elif target.is_dir():
            remove(target)


def copy_into(source: Path, folder: Path) -> None:
    """Each file and folder in `source`."""
    for path in source.iterdir():
        with replacing(folder / path.name) as draft:
            (shutil.copytree if path.is_dir() else shutil.copyfile)(path, draft)


def is_ours(path: Path) -> bool:
    """Whether Trainshed wrote this very content under this name."""
    ledger = path.with_name(LEDGER)
    return ledger.exists() and _mark(path.name, path).encode() in ledger.read_bytes().split()


def _mark(name: str, path: Path) -> str:
    # Loading a model leaves compiled code in its folder.
    files = (
        sorted(file for file in path.rglob("*") if file.is_file() and file.suffix != ".pyc")
        if path.is_dir()
        else [path]
    )
    return fingerprint(
        os.fsencode(name).hex(), [(bytes(file.relative_to(path)).hex(), _digest(file)) for file in files]
    )


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, xxhash.xxh3_128).hexdigest()


def _keep(target: Path) -> None:
    places = (target.with_name(KEPT if number == 1 else f"{KEPT}-{number}") / target.name for number in count(1))
    kept = next(place for place in places if not os.path.lexists(place))
    kept.parent.mkdir(exist_ok=True)
    target.rename(kept)
    log.warning("%s was not written by Trainshed, and is kept as %s", target, kept)
