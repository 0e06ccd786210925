"""Handing checkpoints to the testers that follow a run, as hard links, which pruning leaves alone."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trainshed.home import Home, is_held
from trainshed.runtime.storage import link_or_copy, publishing, remove
from trainshed.training.checkpoints import Position

_SECONDS_PER_POLL = 0.2


def _inboxes(name: str) -> Path:
    return Home.current().root / "followers" / name


def deliver(inbox: Path, token: str, description: Path, checkpoint: Path) -> None:
    """Nothing arrives of a checkpoint that is pruned meanwhile."""
    with suppress(FileNotFoundError):
        link_or_copy(description, inbox / token / description.name)
        with publishing(inbox / token / checkpoint.name) as draft:
            for file in [*checkpoint.glob("*.safetensors"), checkpoint / Position.FILE]:
                link_or_copy(file, draft / file.name)


def hand_over(name: str, token: str, description: Path, checkpoint: Path) -> None:
    for inbox in _inboxes(name).glob("[!.]*"):
        if is_held(Home.current().lock(f"follower-{inbox.name}")):
            deliver(inbox, token, description, checkpoint)
        else:
            with suppress(FileNotFoundError):
                remove(inbox)


@contextmanager
def following(name: str) -> Iterator[Path]:
    inbox = _inboxes(name) / uuid.uuid4().hex
    lock = Home.current().lock(f"follower-{inbox.name}")
    with lock:
        inbox.mkdir(parents=True)
        try:
            yield inbox
        finally:
            remove(inbox)
            Path(lock.lock_file).unlink(missing_ok=True)


def arrivals(inbox: Path, token: str | None, patience: float | None) -> Iterator[Path]:
    """One run's checkpoints, each once and in order. Without patience, those that are there."""
    seen, since = set[str](), time.monotonic()
    while True:
        if waiting := sorted(inbox.glob(f"{token or '*'}/step-*")):
            checkpoint, token = waiting[0], waiting[0].parent.name
            if checkpoint.name not in seen:
                seen.add(checkpoint.name)
                yield checkpoint
            remove(checkpoint)
            since = time.monotonic()
        elif patience is None:
            return
        elif time.monotonic() - since > patience:
            raise TimeoutError(f"no checkpoint came in {patience:g} seconds")
        else:
            time.sleep(_SECONDS_PER_POLL)
