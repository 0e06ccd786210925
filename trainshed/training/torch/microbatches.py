"""Cutting an update's batches into the pieces that one worker works on at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from trainshed.training.distributed.process_group import ProcessGroup, share_of
from trainshed.training.learner import Group, tokens_in


@dataclass
class Share:
    """A batch of which only this worker's part was loaded."""

    local: Any
    examples: int

    def __len__(self) -> int:
        return self.examples


class Microbatch(NamedTuple):
    batch: Any
    tokens: float  # what its mean loss counts for


def _terms(batch: Any) -> int:
    """What the loss is a mean of, where that is neither the examples nor the tokens."""
    return getattr(batch, "terms", None) or tokens_in(batch)


def _part(batch: Any, index: int, parts: int) -> Any:
    if parts == 1:
        return batch
    rows = share_of(getattr(batch, "divisible", len(batch)), index, parts)
    return batch[rows] if rows.start < rows.stop else None


def pieces_of(group: Group, process_group: ProcessGroup, microbatches: int) -> Iterator[Microbatch]:
    for batch in group.batches:
        local = batch.local if isinstance(batch, Share) else _part(batch, process_group.rank, process_group.size)
        for index in range(microbatches if local else 0):
            if piece := _part(local, index, microbatches):
                yield Microbatch(piece, tokens_in(batch) * _terms(piece) / _terms(batch))
