"""What the champion's own rows were like. It has learnt them, so its loss on them says nothing."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from trainshed.data.prepare.profile import Profile
from trainshed.data.source import Source
from trainshed.data.stretches import pieces_of
from trainshed.exported import ExportedModel
from trainshed.kinds.table.breakages.raw_rows import RawRows, affordable, drawn
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.encoder import Encoder

_MOST_PERIODS, _FEWEST_PERIODS = 24, 8
_MOST_ROWS = 24_000
_SHORTEST_PERIOD, _LONGEST_STRETCH = 200, 40_000
_MADE_UP_ROWS = 2_000


@dataclass
class History:
    rows: RawRows
    starts: list[int]  # of each period but the first; none where the rows are made up
    length: int = 0  # how many rows a period has, of which `rows` may have only some

    def by_period(self, values: Floats) -> list[Floats]:
        """Oldest first."""
        return np.split(values, self.starts)

    def filled_periods(self, values: Floats) -> list[Floats]:
        return [filled for period in self.by_period(values) if len(filled := period[~np.isnan(period)])]

    @classmethod
    def of(
        cls, champion: ExportedModel, encoder: Encoder, sources: list[Source], period: int, blanked: Collection[str]
    ) -> "History":
        """Periods of so many rows, from all over its files, show how much one arrival differs from the next."""
        files = [(source, places) for source in _files(champion, sources) if len(places := _ready(champion, source))]
        if not files:
            return cls(RawRows([_made_up(Profile.read(champion.data), encoder)], encoder.features), [])
        ends = np.cumsum([len(places) for _, places in files])
        length = max(min(max(period, _SHORTEST_PERIOD), ends[-1] // _FEWEST_PERIODS), 1)
        count = min(ends[-1] // length, _MOST_PERIODS)
        most = affordable(encoder.features, _MOST_ROWS) // count
        starts = np.linspace(0, ends[-1] - length, count).astype(np.int64)
        # Each part of a file takes time to open, so a long period is drawn from a stretch at its middle.
        span = min(length, _LONGEST_STRETCH)
        chosen = np.concatenate([start + (length - span) // 2 + drawn(np.arange(span), most) for start in starts])
        pieces = []
        for (source, places), end, inner in zip(
            files, ends, np.split(chosen, np.searchsorted(chosen, ends)), strict=False
        ):
            pieces += pieces_of(source, np.asarray(places[inner - end]))
        size = len(chosen) // count
        return cls(RawRows.of(pieces, encoder.features, blanked), list(range(size, len(chosen), size)), int(length))


def _earlier_copy(source: Source, ingested: str) -> Source | None:
    """The file as a model had it, if the cache still does."""
    earlier = source.model_copy(update={"folder": source.folder.with_name(ingested)})
    return earlier if earlier.folder.exists() else None


def _files(champion: ExportedModel, sources: list[Source]) -> list[Source]:
    present = {source.digest: source for source in sources}
    seen = [file for file in champion.lineage.files if file.split == "train"]
    return list(filter(None, [present.get(file.digest) or _earlier_copy(sources[0], file.ingested) for file in seen]))


def _ready(champion: ExportedModel, source: Source) -> np.ndarray:
    splitter = champion.lineage.splitter
    if not splitter.time:
        return np.arange(source.manifest.rows)
    times = splitter.positions(source)
    return np.flatnonzero((times >= splitter.oldest) & (times <= splitter.newest))


def _made_up(profile: Profile, encoder: Encoder) -> pa.Table:
    """Where its files have gone, the model still knows how each column was spread."""
    features, vocabulary, random = encoder.features, encoder.vocabulary, np.random.default_rng(0)
    columns = dict(
        zip(
            (feature.column for feature in features.numeric),
            profile.typical_numbers(features, _MADE_UP_ROWS, random).T,
            strict=True,
        )
    )
    for name in features.categorical:
        entries = profile.shapes[name].spread(_MADE_UP_ROWS, 0, random) - vocabulary.reserved
        columns[name] = vocabulary.entries["text"].take(pa.array(entries, mask=entries < 0))
    target = features.target
    if target.classes:
        columns[target.column] = random.choice(target.classes, _MADE_UP_ROWS, p=profile.class_shares(target))
    elif target.percentiles:
        columns[target.column] = random.choice(target.percentiles, _MADE_UP_ROWS)
    return pa.table(columns)
