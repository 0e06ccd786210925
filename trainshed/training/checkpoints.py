"""Checkpoints: a learner's arrays and the loop's position, each in a folder that appears whole."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import ClassVar

from trainshed.runtime.arrays import Arrays, map_arrays, save_arrays
from trainshed.runtime.storage import PARTIAL, Document, flush, publishing, remove
from trainshed.training.distributed.process_group import current_process_group

PART_MARK = "@"  # `table@8` is one worker's part of `table`, from its column 8 on


class Position(Document):
    """All that the loop knows about a run."""

    FILE: ClassVar[str] = "position.json"
    updates: int = 0
    examples: int = 0
    tokens: int = 0
    epoch: float = 0.0
    validations: int = 0
    further_batches: int = 0  # beyond one for each update
    usual_batch_size: float = 0.0  # a running mean, where batches are accumulated
    weighted_loss: float = 0.0  # since the last report
    loss_tokens: int = 0
    records: dict[str, float] = {}  # each metric's best figure
    stalls: dict[str, int] = {}  # and the validations since
    best_updates: int | None = None
    best_metrics: dict[str, float] = {}
    first_figure: float | None = None  # of the stopping metric
    validations_since_best: int = 0
    is_finished: bool = False

    @property
    def batches(self) -> int:
        return self.updates + self.further_batches

    @property
    def pass_number(self) -> int:
        """Of the epoch that the last update was in, counted from 0."""
        return max(math.ceil(self.epoch - 1e-9) - 1, 0)

    def count(self, unit: str) -> int:
        return {"update": self.updates, "example": self.examples, "token": self.tokens, "batch": self.batches}[unit]


def write_checkpoint(state: Arrays, position: Position, folder: Path) -> None:
    """Each worker writes its own parts, and the leader all that they have in common."""
    process_group, parts = current_process_group(), {name: array for name, array in state.items() if PART_MARK in name}
    with publishing(folder) if process_group.is_leader else nullcontext(folder) as own_draft:
        (draft := Path(process_group.agreed(str(own_draft)))).mkdir(parents=True, exist_ok=True)
        if parts:
            save_arrays(parts, file := draft / f"worker-{process_group.rank}.safetensors")
            flush(file)
        if process_group.is_leader:
            save_arrays({name: state[name] for name in state if name not in parts}, draft / "state.safetensors")
            position.write(draft)
        process_group.agreed("written")
    process_group.agreed("published")


def read_state(checkpoint: Path) -> Arrays:
    """Mapped, so that a worker reads only what it uses."""
    state = map_arrays(checkpoint / "state.safetensors")
    for file in checkpoint.glob("worker-*"):
        state |= map_arrays(file)
    return state


class Checkpoints:
    def __init__(self, folder: Path, keep: int = 1, on_saved: Callable[[Path], None] | None = None) -> None:
        """`on_saved` is called with each one before any is pruned."""
        self._on_saved = on_saved
        self.folder = folder
        self._keep = keep

    @staticmethod
    def name(updates: int) -> str:
        return f"step-{updates:09}"

    def all(self) -> list[Path]:
        return sorted(self.folder.glob("step-*"))

    def stages(self) -> "list[Checkpoints]":
        """Those of the stages that train first."""
        return [Checkpoints(folder) for folder in self.folder.glob("[!.]*") if not folder.name.startswith("step-")]

    def latest(self) -> Path | None:
        return next(reversed(self.all()), None)

    def best(self, position: Position) -> Path:
        assert position.best_updates is not None
        return self.folder / self.name(position.best_updates)

    def final(self) -> Path:
        """The best of a training that has ended."""
        return self.best(Position.read(self.all()[-1]))

    def discard_drafts(self) -> None:
        """Those of writers that were killed, for when none is at work."""
        for draft in list(self.folder.glob(f"**/{PARTIAL}*")):
            remove(draft)

    def save(self, state: Arrays, position: Position) -> None:
        write_checkpoint(state, position, self.folder / self.name(position.updates))
        if not current_process_group().is_leader:
            return
        if self._on_saved:
            self._on_saved(self.folder / self.name(position.updates))
        for old in self.all()[: -self._keep]:
            if position.best_updates is None or old.name != self.name(position.best_updates):
                remove(old)
