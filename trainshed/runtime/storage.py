"""Writing aside and renaming into place, so that a reader never meets half of anything."""

import hashlib
import json
import os
import secrets
import shutil
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import AliasChoices, BaseModel, ConfigDict, Field
from pydantic_core import to_jsonable_python

from trainshed.runtime.errors import InputError
from trainshed.runtime.machine import machine_name

PARTIAL = ".partial-"
_LONGEST_WRITE_SECONDS = 7 * 86_400


def _draft_name() -> str:
    return f"{PARTIAL}{os.getpid()}-{machine_name()}-{secrets.token_hex(4)}"


@contextmanager
def publishing(target: Path) -> Iterator[Path]:
    """Yield a free path for a file or folder, which becomes `target` if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f"{_draft_name()}-{target.name}")
    try:
        yield draft
        flush(draft)
        try:
            draft.replace(target)
        except OSError:
            # Folders are named after their content, so one that got there first is as good.
            if not (draft.is_dir() and target.is_dir()):
                raise
    finally:
        remove(draft)


def _is_abandoned(draft: Path) -> bool:
    """Its writer has been killed. Of another machine's, only its age tells."""
    if draft.name.split("-")[2:3] != [machine_name()]:
        return time.time() - draft.stat().st_mtime > _LONGEST_WRITE_SECONDS
    try:
        os.kill(int(draft.name.split("-")[1]), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def sweep_drafts(folder: Path, pattern: str = f"{PARTIAL}*") -> None:
    for draft in folder.glob(pattern):
        with suppress(FileNotFoundError):  # it has just been published
            if _is_abandoned(draft):
                remove(draft)


def flush(path: Path) -> None:
    """After a power cut, a rename can outlive the bytes that it named."""
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file():
            with file.open("r+b") as handle:
                os.fsync(handle)


@contextmanager
def flushing(folder: Path) -> Iterator[None]:
    """Keep the disk busy while a few large files are written, so that publishing them has little to wait for."""
    done = threading.Event()

    def work() -> None:
        while not done.wait(0.2):
            flush(folder)

    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(work)
        try:
            yield
        finally:
            done.set()
    working.result()


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """For a published file, which never changes: within one file system, a second name costs neither time nor room."""
    with publishing(Path(target)) as draft:
        try:
            draft.hardlink_to(source)
        except OSError:
            shutil.copyfile(source, draft)


def remove(path: Path) -> None:
    if not path.is_dir():
        path.unlink(missing_ok=True)
        return
    if not path.name.startswith(PARTIAL):
        # A half-deleted folder must not pass for a finished one.
        path = path.rename(path.with_name(_draft_name()))
    shutil.rmtree(path, ignore_errors=True)


def fingerprint(*values: Any) -> str:
    text = json.dumps(to_jsonable_python(values), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def stored_as(key: str, name: str) -> Any:
    """For a record's field whose key in stored files differs from its name."""
    return Field(validation_alias=AliasChoices(key, name), serialization_alias=key)


class Record(BaseModel):
    """A value that tasks hand on or that is part of a stored document."""

    model_config = ConfigDict(defer_build=True, ser_json_inf_nan="constants", serialize_by_alias=True)


class Document(Record):
    """A JSON file with a fixed name in its folder, and a format version."""

    FILE: ClassVar[str]
    format: int = 1

    def write(self, folder: Path) -> None:
        with publishing(folder / self.FILE) as draft:
            current = self.model_copy(update={"format": type(self).model_fields["format"].default})
            draft.write_text(current.model_dump_json(indent=1), encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> Self:
        fields = json.loads((folder / cls.FILE).read_bytes())
        if fields["format"] > cls.model_fields["format"].default:
            raise InputError(f"{folder / cls.FILE} was written by a newer Trainshed; upgrade to open it")
        return cls.model_validate(fields)
