"""Sentences as padded tensors, and how likely a network finds their translations."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainshed.models.transformer.network import Transformer
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.tokenizer import END, Sentence, flattened
from trainshed.runtime.torch.tensors import to_device

_CELLS_AT_ONCE = 4_096
_PLACES_AT_ONCE = 1_024


def padded(pieces: NDArray[np.int32], sizes: NDArray[np.int32]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Each sentence with its end, and which places it takes."""
    places = np.arange(sizes.max() + 1)
    table = np.full((len(sizes), len(places)), END, np.int64)
    table[places < sizes[:, None]] = pieces
    return table, places <= sizes[:, None]


@dataclass
class Pairs:
    sources: Tensor
    is_source: Tensor
    previous: Tensor  # the targets, one place later
    places: Tensor  # of the targets' pieces among all cells
    wanted: Tensor  # those pieces
    bounds: NDArray[np.int64]  # of each sentence among them, on the host
    alignment: Tensor | None = None  # [sentences, target places, source places], each row adding up to 1 or 0

    @classmethod
    def of(cls, *sides: tuple[NDArray[np.int32], NDArray[np.int32]], device: torch.device) -> "Pairs":
        (sources, is_source), (targets, is_target) = (padded(*side) for side in sides)
        arrays = sources, is_source, np.roll(targets, 1, axis=1), np.flatnonzero(is_target), targets[is_target]
        bounds = np.append(0, np.cumsum(sides[1][1] + 1))
        return cls(*(to_device(array, device) for array in arrays), bounds)  # type: ignore[call-arg,arg-type]

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, rows: slice) -> "Pairs":
        bounds = self.bounds[rows.start : rows.stop + 1]
        pieces = slice(bounds[0], bounds[-1])
        return Pairs(
            self.sources[rows],
            self.is_source[rows],
            self.previous[rows],
            self.places[pieces] - rows.start * self.previous.shape[1],
            self.wanted[pieces],
            bounds - bounds[0],
            None if self.alignment is None else self.alignment[rows],
        )

    @property
    def tokens(self) -> int:
        return len(self.wanted)

    def all_ids(self) -> Tensor:
        """The embeddings are dense weights, since the output layer may share them."""
        return self.wanted.new_zeros(0, dtype=torch.int32)


def by_length(lengths: list[int], most: int, cells: int = _CELLS_AT_ONCE) -> Iterator[list[int]]:
    """Places of sentences of about one length, longest first."""
    order, start = np.argsort(lengths, kind="stable")[::-1].tolist(), 0
    while start < len(order):
        count = min(max(cells // (lengths[order[start]] + 1), 1), most)
        yield order[start : start + count]
        start += count


@torch.inference_mode()
def surprises(network: Transformer, sources: list[Sentence], targets: list[Sentence], most: int = 128) -> Floats:
    """Each target's negative log-probability, with its end."""
    (weight, bias), found = network.output, np.zeros(len(sources))
    for rows in by_length(list(map(max, map(len, sources), map(len, targets))), most):
        pairs = Pairs.of(*(flattened([side[row] for row in rows]) for side in (sources, targets)), device=bias.device)
        vectors = network.decode(pairs.previous, network.encode(pairs.sources, pairs.is_source)).flatten(0, 1)
        chunks = zip(vectors[pairs.places].split(_PLACES_AT_ONCE), pairs.wanted.split(_PLACES_AT_ONCE), strict=True)
        costs = [
            torch.addmm(bias, chunk, weight.T).float().log_softmax(1).gather(1, wanted[:, None])
            for chunk, wanted in chunks
        ]
        owners = pairs.places.cpu().numpy() // pairs.previous.shape[1]
        found[rows] = -np.bincount(owners, torch.cat(costs)[:, 0].cpu().numpy())
    return found
