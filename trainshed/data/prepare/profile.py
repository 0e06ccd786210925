"""What a model's rows looked like, and how far other rows have moved from that."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.encoding.features import Features
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.encoding.target import Target
from trainshed.runtime.storage import Document, Record

NOTABLE_DRIFT = 0.25
_MOST_ROWS = 50_000
_COMMON_VALUES = 20


class Shape(Record):
    """The shares of a field's commonest codes. All other codes make up the rest."""

    codes: list[int]
    shares: list[float]
    missing: float

    def spread(self, count: int, rest: int, random: np.random.Generator) -> NDArray[np.int32]:
        """So many codes in their shares, shuffled. `rest` stands for all those that are not listed."""
        order, levels = np.argsort(self.codes), (np.arange(count) + 0.6) / count
        places = np.searchsorted(np.cumsum(np.take(self.shares, order)), levels)
        return random.permutation(np.append(np.take(self.codes, order), rest)[places]).astype(np.int32)


class Change(Record):
    drift: float  # population stability index
    missing_before: float
    missing_now: float


class Profile(Document):
    FILE: ClassVar[str] = "profile.json"
    label_mean: float
    shapes: dict[str, Shape]

    @classmethod
    def of(cls, rows: Rows, encoder: Encoder) -> "Profile":
        rows = thinned(rows)
        shapes = {}
        for name, (codes, is_missing) in _codes(rows, encoder).items():
            values, counts = np.unique(codes, return_counts=True)
            common = np.argsort(-counts, kind="stable")[:_COMMON_VALUES]
            shares = counts[common] / len(codes)
            shapes[name] = Shape(codes=values[common].tolist(), shares=shares.tolist(), missing=is_missing.mean())
        return cls(label_mean=rows.labels.mean(), shapes=shapes)

    def class_shares(self, target: Target) -> Floats:
        """By rows. The target's own are by weight, and serve for the classes that are not among the commonest."""
        shares, shape = np.array(target.prior), self.shapes[target.column]
        shares[shape.codes] = shape.shares
        return np.asarray(shares / shares.sum())

    def typical_numbers(self, features: Features, count: int, random: np.random.Generator) -> Floats:
        values = np.empty((count, len(features.numeric)))
        for place, feature in enumerate(features.numeric):
            values[:, place] = np.append(np.nan, feature.edges)[self.shapes[feature.column].spread(count, 0, random)]
        return values

    def typical_rows(self, encoder: Encoder, count: int) -> Rows:
        """Made-up rows, in which each feature is spread as it was in training. A list has one id, and text no word."""
        features, random = encoder.features, np.random.default_rng(0)
        numbers, bins, unclipped = encoder.encode_numbers(self.typical_numbers(features, count, random))
        unclipped += [random.permutation(np.resize(days, count)) for days in features.moments.values()]
        ids, singles = np.empty((count, len(features.fields)), np.int32), len(features.single_fields)
        texts = set(features.roles["free_text"])
        for field, name in enumerate(features.fields):
            ids[:, field] = 2 * field + 1 if name in texts else self.shapes[name].spread(count, 2 * field + 1, random)
        listed = ids[:, singles:]
        return Rows(
            *(numbers, bins, ids[:, :singles], np.ones_like(listed), np.arange(1, count + 1) * listed.shape[1]),
            *(listed.ravel(), np.zeros(count), np.ones(count, np.float32)),
            bag_values=np.ones(listed.size, np.float32) if features.has_values else None,
            unclipped=np.column_stack(unclipped).astype(np.float32) if unclipped else None,
        )

    def changes(self, rows: Rows, encoder: Encoder) -> dict[str, Change]:
        changes = {}
        for name, (codes, is_missing) in _codes(thinned(rows), encoder).items():
            shape = self.shapes[name]
            before, now = np.array(shape.shares), (codes[:, None] == shape.codes).mean(axis=0)
            before, now = (np.append(shares, 1 - shares.sum()).clip(1e-3) for shares in (before, now))
            drift = np.sum((now - before) * np.log(now / before))
            changes[name] = Change(drift=drift, missing_before=shape.missing, missing_now=is_missing.mean())
        return changes


def thinned(rows: Rows, most: int = _MOST_ROWS) -> Rows:
    if len(rows) <= most:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]


def _codes(rows: Rows, encoder: Encoder) -> dict[str, tuple[NDArray[np.int64], NDArray[np.bool_]]]:
    """Each feature's code in each row, and whether it is missing. A list counts as its first value."""
    features, gaps, sizes = encoder.features, encoder.gap_ids(), rows.bag_sizes
    first_values = rows.bag_ids[np.cumsum(sizes) - sizes.ravel()].reshape(sizes.shape)
    ids = np.hstack([rows.ids, first_values]).T.astype(np.int64)
    bins = rows.bins.T.astype(np.int64)
    codes = {feature.column: (bins[index], bins[index] == 0) for index, feature in enumerate(features.numeric)}
    codes |= {name: (ids[index], ids[index] == gaps[index]) for index, name in enumerate(features.fields)}
    if features.target.classes:
        codes[features.target.column] = (rows.labels.astype(np.int64), np.zeros(len(rows), bool))
    return codes
