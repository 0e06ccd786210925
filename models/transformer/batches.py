"""Batches of sentences of about one length, from a corpus on disk of which only a window is ever in memory."""

from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray

from trainshed.models.transformer.pairs import Pairs
from trainshed.models.transformer.shape import Layout
from trainshed.runtime.columns.bags import places_of_runs
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.encoding.tokenizer import LINK_BITS
from trainshed.runtime.torch.tensors import to_device

Places = NDArray[np.int64]

_RUN = 256  # sentences that are read together, where windows draw from all over the corpus


def tokens_that_fit(layout: Layout, megabytes: int) -> int:
    """By the float32 values that a piece leaves for the backward pass. A trial might end otherwise on a resume."""
    width, inner = layout.embedding_dim, layout.decoder_ffn_dim or layout.ffn_dim
    values = layout.encoder_depth * (12 * width + 3 * layout.ffn_dim) + layout.decoder_depth * (20 * width + 3 * inner)
    return max((megabytes << 20) // (4 * (values + 8 * width)), 1)


def lists_of(rows: Rows, field: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """One of the three lists of every row, in one run, and their sizes."""
    sizes = rows.bag_sizes[:, field]
    return rows.bag_ids[places_of_runs(rows.bag_ends - rows.bag_sizes[:, field:].sum(axis=1), sizes)], sizes


def pairs_of(rows: Rows, device: torch.device, with_alignment: bool = False) -> Pairs:
    pairs = Pairs.of(lists_of(rows, 0), lists_of(rows, 1), device=device)
    if with_alignment:
        links, counts = lists_of(rows, 2)
        table = np.zeros((*pairs.previous.shape, pairs.sources.shape[1]), np.float32)
        table[np.repeat(np.arange(len(rows)), counts), links & (1 << LINK_BITS) - 1, links >> LINK_BITS] = 1
        pairs.alignment = to_device(table / table.sum(axis=2, keepdims=True).clip(1), device)
    return pairs


class Batcher:
    """A window is sorted by target and then source length, and cut. The cuts are the same in every epoch."""

    def __init__(self, rows: Rows, window: int, shuffle: str, tokens: int | None, sentences: int | None) -> None:
        self._rows, self._shuffle, self._tokens, self._sentences = rows, shuffle, tokens, sentences
        self._window, self._count = window, -(-len(rows) // window)
        self._counts = np.array([len(self._cut(self._sorted(window, None))) - 1 for window in range(self._count)])
        self.steps_per_epoch = int(self._counts.sum())
        self._dealt = lru_cache(1)(self._deal)

    def _sorted(self, window: int, random: np.random.Generator | None) -> Places:
        if self._shuffle == "data":
            run = min(_RUN, self._window)
            starts = np.arange(window * run, len(self._rows), self._count * run)
            places = places_of_runs(starts, np.minimum(run, len(self._rows) - starts))
            places = random.permutation(places) if random else places
        else:
            places = np.arange(window * self._window, min((window + 1) * self._window, len(self._rows)))
        sizes = self._rows.bag_sizes[places]
        return places[np.lexsort((sizes[:, 0], sizes[:, 1]))]

    def _cut(self, places: Places) -> list[int]:
        if self._sentences or not self._tokens:
            return [*range(0, len(places), self._sentences or 1), len(places)]
        lengths, bounds = self._rows.bag_sizes[places, :2].max(axis=1) + 1, [0]
        while (start := bounds[-1]) < len(places):
            longest = np.maximum.accumulate(lengths[start : start + self._tokens // lengths[start] + 1])
            cells = longest * np.arange(1, len(longest) + 1)
            bounds.append(start + max(int(np.searchsorted(cells, self._tokens, "right")), 1))
        return bounds

    def _deal(self, seed: int, epoch: int, window: int) -> list[Places]:
        random = np.random.default_rng([seed, epoch, window])
        places = self._sorted(window, random)
        batches = np.split(places, self._cut(places)[1:-1])
        return batches if self._shuffle == "none" else [batches[at] for at in random.permutation(len(batches))]

    def places(self, seed: int, epoch: int, position: int) -> Places:
        order = np.arange(self._count)
        order = np.random.default_rng([seed, epoch]).permutation(order) if self._shuffle == "data" else order
        ends = np.cumsum(self._counts[order])
        at = int(np.searchsorted(ends, position, "right"))
        return self._dealt(seed, epoch, int(order[at]))[position - int(ends[at])]
