"""Rows that were exported twice, as opposed to rows that are alike by nature."""

from collections.abc import Sequence
from itertools import accumulate
from math import inf

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainshed.data.settings import DataSettings
from trainshed.data.source import Source
from trainshed.runtime.columns.hashing import Keys, mix

Mask = NDArray[np.bool_]

# Chance does not repeat so many rows in order, if most of them differ from the few before.
_STRETCH, _LEAST_VARIED, _NEIGHBOURS = 16, 12, 4
_SAMPLED_STRETCHES = 200_000


class Repeats:
    """By path, the rows that count in another file. `sources` are in the order in which they came."""

    def __init__(self, sources: Sequence[Source], settings: DataSettings, day_first: bool | None = None) -> None:
        self.rows: dict[str, Mask] = {}
        self.corrected_by: dict[str, set[str]] = {}  # the files that have a later word on some of its rows
        sources = [source for source in sources if source.manifest.rows]
        if len(sources) > 1 and settings.time:
            sources = _overlapping(sources, settings.time, day_first)
        if len(sources) < 2:
            return
        for source, rows in _by_stretch(sources):
            self._add(source, rows)
        if settings.id and settings.time:
            self._by_id(sources, settings.id, settings.time, day_first)

    def bounds(self) -> dict[str, list[int]]:
        """The starts and ends, in turn, of each file's runs of them."""
        return {path: np.flatnonzero(np.diff(rows, prepend=0, append=0)).tolist() for path, rows in self.rows.items()}

    def _add(self, source: Source, rows: Mask) -> None:
        if rows.any():
            self.rows[source.path] = rows | self.rows.get(source.path, False)

    def _by_id(self, sources: Sequence[Source], column: str, time: str, day_first: bool | None) -> None:
        """A row counts as the last file has it, in the first file that has it so."""
        names = [mix(source.row_keys(column)) ^ source.times(time, day_first).view(np.uint64) for source in sources]
        files = np.repeat(np.arange(len(sources)), list(map(len, names)))
        codes = pd.factorize(np.concatenate(names))[0]
        # The lines of an order share an id and a time within one file, and then the two name no row.
        is_named = ~np.isin(codes, codes[pd.Series(codes * len(sources) + files).duplicated()])
        rows = np.flatnonzero(is_named & (np.bincount(codes)[codes] > 1))
        if not len(rows):
            return
        contents = np.concatenate([source.row_keys() for source in sources])[rows]
        found = pd.DataFrame({"code": codes[rows], "content": contents, "file": files[rows]}, rows)
        last = found.groupby("code").transform("last")
        is_outdated = found["content"] != last["content"]
        is_repeated = np.zeros(len(codes), bool)
        is_repeated[rows] = is_outdated | found.duplicated(["code", "content"])
        for source, own in zip(sources, _by_file(is_repeated, names), strict=True):
            self._add(source, own)
        for earlier, later in set(zip(found["file"][is_outdated], last["file"][is_outdated], strict=True)):
            self.corrected_by.setdefault(sources[earlier].path, set()).add(sources[later].path)


def _by_file(rows: Mask, keys: list[Keys]) -> list[Mask]:
    return np.split(rows, list(accumulate(map(len, keys[:-1]))))


def _overlapping(sources: Sequence[Source], time: str, day_first: bool | None) -> list[Source]:
    """Those whose times reach into another's. The others need no hashing."""
    times = (source.times(time, day_first) for source in sources)
    spans = np.array([[np.fmin.reduce(own, initial=inf), np.fmax.reduce(own, initial=-inf)] for own in times])
    starts, ends = spans.T
    met = np.searchsorted(np.sort(starts), ends, "right") - np.searchsorted(np.sort(ends), starts, "left")
    return [source for source, count in zip(sources, np.asarray(met).tolist(), strict=True) if count > 1]


def _stretches(keys: Keys, starts: NDArray[np.int64]) -> tuple[NDArray[np.int64], Keys]:
    """Those that are varied enough, and a hash of each."""
    starts, is_varied = starts[starts <= len(keys) - _STRETCH], np.ones(len(keys), bool)
    for lag in range(1, _NEIGHBOURS + 1):
        is_varied[lag:] &= keys[lag:] != keys[:-lag]
    hashes, varied = np.zeros(len(starts), np.uint64), np.zeros(len(starts), np.int8)
    for place in range(_STRETCH):
        hashes, varied = mix(hashes + keys[starts + place]), varied + is_varied[starts + place]
    return starts[varied >= _LEAST_VARIED], hashes[varied >= _LEAST_VARIED]


def _met_before(hashes: list[Keys], last: bool = False) -> list[Mask]:
    """Whether an earlier file has each of them too, or with `last` a later one."""
    files = np.repeat(np.arange(len(hashes)), list(map(len, hashes)))
    owners = pd.Series(files).groupby(np.concatenate(hashes), sort=False).transform("last" if last else "first")
    return _by_file(np.asarray(owners != files), hashes)


def _by_stretch(sources: Sequence[Source]) -> list[tuple[Source, Mask]]:
    """A sample, drawn by content, finds the files that are worth going through."""
    stride = sum(source.manifest.rows for source in sources) // _SAMPLED_STRETCHES
    if mask := np.uint64((1 << min(stride.bit_length(), 6)) - 1):
        sampled = [_stretches(keys, np.flatnonzero(keys & mask == 0))[1] for keys in map(Source.row_keys, sources)]
        shared = zip(sources, _met_before(sampled), _met_before(sampled, last=True), strict=True)
        sources = [source for source, earlier, later in shared if earlier.any() or later.any()]
    if not sources:
        return []
    starts, hashes = zip(
        *(_stretches(keys, np.arange(len(keys))) for keys in map(Source.row_keys, sources)), strict=True
    )
    found = []
    for source, own, is_met in zip(sources, starts, _met_before(list(hashes)), strict=True):
        found.append((source, rows := np.zeros(source.manifest.rows, bool)))
        for place in range(_STRETCH):
            rows[own[is_met] + place] = True
    return found
