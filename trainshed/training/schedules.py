"""How the rate and the size of an update change over a run. The formulas are Marian's."""

import math
from typing import Any

from trainshed.training.checkpoints import Position
from trainshed.training.learner import Batch, Group, Learner, tokens_in
from trainshed.training.settings import Accumulation, GradientSettings

_ROUNDING_MARGIN = 0.25
_SIZE_MEMORY = 0.01


def rate_factor(finished_updates: int, settings: GradientSettings) -> float:
    warmth = min(finished_updates / settings.warmup_updates, 1) if settings.warmup_updates else 1
    return warmth * (math.sqrt(start / max(finished_updates, start)) if (start := settings.decay_from_update) else 1)


def averaging_decay(updates: int, averaging: float) -> float:
    """Early on the average follows closely, or it would hold on to the random start."""
    return min(averaging, updates / (updates + 9))


def rounded_up(ratio: float) -> float:
    """To a multiple of the largest power of two that adds at most a quarter, if any does."""
    steps = (2**power for power in reversed(range(int(ratio).bit_length() + 1)))
    multiples = (math.ceil(ratio / step) * step for step in steps)
    return next((multiple for multiple in multiples if multiple <= ratio * (1 + _ROUNDING_MARGIN)), ratio)


def batches_in_update(wanted: Accumulation, position: Position) -> int:
    share = 1.0
    if warmup := wanted.warmup:
        share = min(position.count(warmup.unit) / warmup.amount, 1) ** (1 if warmup.unit == "update" else 0.5)
    ratio = share * wanted.size.amount / position.usual_batch_size
    return max(round(rounded_up(ratio) if wanted.round_up else ratio), 1)


def next_update(learner: Learner, seed: int, wanted: Accumulation | None, position: Position) -> Batch:
    """One batch, or a group that adds up to about the wanted size. The position moves past them."""
    group = Group([])
    while not group.batches or (wanted and len(group.batches) < batches_in_update(wanted, position)):
        batch: Any = learner.batch(seed, *divmod(position.batches + len(group.batches), learner.steps_per_epoch))
        group.batches.append(batch)
        if wanted:
            size = tokens_in(batch) if wanted.size.unit == "token" else len(batch)
            usual = position.usual_batch_size or size
            position.usual_batch_size = usual + _SIZE_MEMORY * (size - usual)
    position.updates += 1
    position.further_batches += len(group.batches) - 1
    position.examples += len(group)
    position.tokens += group.tokens
    return group if len(group.batches) > 1 else group.batches[0]
