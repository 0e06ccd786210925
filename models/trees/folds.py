"""Which rows each model of a bag learns from and is measured on, and those rows in flat form."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from trainshed.compiled import kernel
from trainshed.data.files import Split
from trainshed.data.prepare.prepared import Prepared
from trainshed.models.trees.flat import Flat, Flattener, Float32s
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.rows import Rows

Positions = NDArray[np.int64]

MOST_CODES = 32  # a field with more ids is summarised
MOST_MARKS = 48  # of one list
MOST_OUTCOMES = 8  # classes that an id has an effect on
_STRETCHES_PER_FOLD = 5
_PRIOR_ROWS = 10.0  # of no effect, which every id starts with


class Folds:
    """Where the validation rows come from the training files, a bag pools the two, and holds out each row once: by
    chance, or in stretches of time. Where they are the user's own, each model is measured on all of them.
    """

    def __init__(self, data: Prepared, count: int) -> None:
        self.encoder, contents = data.encoder, data.contents
        self.is_pooled = count > 1 and not data.judged and (contents.is_valid_random or contents.is_valid_later)
        splits: list[Split] = ["train", "valid"] if self.is_pooled else ["train"]
        self._order = np.concatenate(list(map(data.order, splits)))
        # Each row's share of the rows that are newer. Those of one time tie.
        self.ages = _ages(np.concatenate(list(map(data.times, splits)))) if contents.is_valid_later else None
        if self.is_pooled:
            self.rows = self.held_rows = Rows.joined(list(map(data.rows, splits)))
            dealt = np.unique(self._order, return_inverse=True)[1]  # rows of one `data.id` stay together
            if (
                self.ages is not None
            ):  # neighbours in time are so alike that a model would be praised for recalling them
                stretches = np.unique((self.ages * _STRETCHES_PER_FOLD * count).astype(int), return_inverse=True)[1]
                dealt = stretches if stretches.max() + 1 >= count else dealt
        else:
            # A refit measures nothing, and so keeps just one row for the form's sake.
            self.rows, self.held_rows = data.rows("train"), data.rows("valid")[: 1 if data.judged else None]
            dealt = np.random.default_rng(0).permutation(len(self.rows))
        self.count = count = min(count, int(dealt.max()) + 1)
        self.trained = [np.flatnonzero((dealt % count != fold) | (count == 1)) for fold in range(count)]
        self.held = [
            np.flatnonzero(dealt % count == fold) if self.is_pooled else np.arange(len(self.held_rows))
            for fold in range(count)
        ]

    def held_out(self, logits: list[Floats]) -> Floats:
        """From each model's logits for its own held-out rows to those of `held_rows`."""
        if not self.is_pooled:
            return np.asarray(np.mean(logits, axis=0))
        found = np.empty((len(self.held_rows), logits[0].shape[1]))
        found[np.concatenate(self.held)] = np.concatenate(logits)
        return found

    @cached_property
    def labels(self) -> Floats:
        """Standardised, unless they are classes."""
        target = self.encoder.features.target
        return target.standardised(self.rows.labels)

    @cached_property
    def weights(self) -> Float32s:
        return np.asarray(self.rows.weights / self.rows.weights.mean(dtype=np.float64), np.float32)

    @cached_property
    def _outcomes(self) -> Floats:
        target, outcomes = self.encoder.features.target, self.rows.labels[:, None]
        if len(target.classes) > 2:
            outcomes = outcomes == np.argsort(np.negative(target.prior), kind="stable")[:MOST_OUTCOMES]
        outcomes = outcomes - np.average(outcomes, axis=0, weights=self.weights)
        return np.ascontiguousarray(outcomes / outcomes.std(axis=0).clip(1e-300))

    def _tally(
        self, positions: Positions, fields: Positions, is_kept: bool = False
    ) -> tuple[Floats, Float32s, Float32s]:
        """Each id's weight and weighted outcomes over those rows. `is_kept` adds its effects as each row met them."""
        rows, outcomes = self.rows, self._outcomes.shape[1]
        sums = np.zeros((len(self.encoder.vocabulary), 1 + outcomes))
        singles = np.empty((len(rows) * is_kept, len(fields), outcomes), np.float32)
        listed = np.empty((len(rows.bag_ids) * is_kept, outcomes), np.float32)
        arrays = rows.ids, fields, rows.bag_ends, rows.bag_ids, self._outcomes, self.weights
        _tally(positions, self._order, *arrays, sums, singles, listed)
        return sums, singles, listed

    @cached_property
    def flattener(self) -> Flattener:
        rows, vocabulary = self.rows, self.encoder.vocabulary
        owners = np.append(np.arange(vocabulary.reserved) // 2, np.asarray(vocabulary.entries["field"], np.int64))
        counts = sum(np.bincount(ids, minlength=len(vocabulary)) for ids in (*rows.ids.T, rows.bag_ids))
        is_coded = np.bincount(owners[counts > 0], minlength=rows.ids.shape[1])[: rows.ids.shape[1]] <= MOST_CODES
        coded, summarised = np.flatnonzero(is_coded), np.flatnonzero(~is_coded)
        sums, places = self._tally(np.arange(len(rows)), summarised)[0], np.full(len(vocabulary), -1, np.int32)
        for field in coded:
            ids = np.flatnonzero((owners == field) & (counts > 0))
            places[ids] = np.arange(len(ids))
        marks = 0  # they go to the commonest ids: a choice by the labels would leak those of held-out rows
        for listed in range(rows.ids.shape[1], vocabulary.reserved // 2):
            ids = np.flatnonzero((owners == listed) & (counts >= 2 * _PRIOR_ROWS))
            ids = ids[np.argsort(-np.asarray(counts)[ids], kind="stable")[:MOST_MARKS]]
            places[ids], marks = marks + np.arange(len(ids)), marks + len(ids)
        frequencies, clipped = np.log1p(counts, dtype=np.float32), np.array(self.encoder.clipped_places, np.int64)
        return Flattener(_effects(sums), frequencies, places, coded, summarised, clipped, np.array(marks))

    def flat_for_training(self) -> Flat:
        """A row sees only the labels of rows before it in a random order, as in Prokhorenkova et al. (2018).

        In the order of time, a common id's effect would tell the day, which trees then learn by heart.
        """
        _, singles, listed = self._tally(np.argsort(self._order, kind="stable"), self.flattener.summarised, True)
        return self.flattener(self.rows, (singles, listed))

    @cached_property
    def held_flats(self) -> list[Flat]:
        if not self.is_pooled:
            return [self.flattener(self.held_rows)] * self.count
        sums = (self._tally(trained, self.flattener.summarised)[0] for trained in self.trained)
        return [
            replace(self.flattener, effects=_effects(found))(self.rows[held])
            for found, held in zip(sums, self.held, strict=True)
        ]


def _ages(times: Floats) -> Floats:
    return np.asarray(1 - np.searchsorted(np.sort(times), times, "right") / len(times))


def _effects(sums: Floats) -> Float32s:
    return np.asarray(sums[:, 1:] / (sums[:, :1] + _PRIOR_ROWS), np.float32)


@kernel
def _tally(
    positions: Positions,
    order: Floats,
    ids: NDArray[np.int32],
    fields: Positions,
    bag_ends: Positions,
    bag_ids: NDArray[np.int32],
    outcomes: Floats,
    weights: Float32s,
    sums: Floats,
    singles: Float32s,
    listed: Float32s,
) -> None:
    """Rows that tie in `order` are counted in only once all of them have been read."""
    counted = 0
    for at, row in enumerate(positions):
        for outcome in range(outcomes.shape[1] if len(singles) else 0):
            for place, field in enumerate(fields):
                index = ids[row, field]
                singles[row, place, outcome] = sums[index, 1 + outcome] / (sums[index, 0] + _PRIOR_ROWS)
            for place in range(bag_ends[row - 1] if row else 0, bag_ends[row]):
                listed[place, outcome] = sums[bag_ids[place], 1 + outcome] / (sums[bag_ids[place], 0] + _PRIOR_ROWS)
        if at + 1 < len(positions) and order[positions[at + 1]] == order[row]:
            continue
        for done in positions[counted : at + 1]:
            for column in range(sums.shape[1]):
                term = weights[done] * (outcomes[done, column - 1] if column else 1.0)
                for field in fields:
                    sums[ids[done, field], column] += term
                for place in range(bag_ends[done - 1] if done else 0, bag_ends[done]):
                    sums[bag_ids[place], column] += term
        counted = at + 1
