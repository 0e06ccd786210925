"""One shard's pass over its rows, compiled by numba.

A row's weights are gathered side by side, so that the arithmetic on them is vectorised. The changes are added to the
table once a mini-batch is whole, which also suits an id that occurs twice.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainshed.compiled import inlined, kernel, lean_kernel, prefetch
from trainshed.models.linear.rules import (
    ADAGRAD,
    DUAL_ADAGRAD,
    FTRL,
    HINGE,
    SGD,
    Float,
    Rule,
    dual_terms,
    dual_weight,
    margin_loss_and_gradients,
    rate_at,
    soft,
    stiffness,
)
from trainshed.runtime.encoding.features import BIN_SLOTS
from trainshed.training.losses import loss_and_gradients
from trainshed.training.torch.vectors import Width, add_scaled, constant, set_scaled

Float32s = NDArray[np.float32]
Floats = NDArray[np.float64]
Index = np.uint64  # spares each access a test for a negative index

_ROWS_AHEAD = 8
_IDS_AHEAD = 2
_LANES = 8
_MOST_VALUES_SCALED_BY = 1 << 22  # what 32 bits can still add up
_ONE, _TWO = Index(1), Index(2)


class Examples(NamedTuple):
    """The training rows, and how they are read."""

    numbers: Float32s
    bins: NDArray[np.uint8]
    ids: NDArray[np.int32]
    bag_ends: NDArray[np.int64]
    bag_ids: NDArray[np.int32]
    bag_values: Float32s  # empty where all are 1
    labels: Floats
    weights: Float32s
    scales: Float32s  # of each id's values
    class_weights: Floats  # or one for all
    label_mean: float
    label_scale: float
    loss_shape: Floats
    longest_bag: int
    mute_unknowns_below: int


class _Scratch(NamedTuple):
    features: NDArray[np.uint32]  # of the row in hand
    values: Float32s
    penalised: Float32s  # 0 for the bias
    state: Float32s  # its weights' pairs, output by output
    weights: Float32s  # where they have to be worked out
    slots: NDArray[np.uint32]  # of the pairs that the mini-batch changes
    changes: Float32s
    derivatives: Floats
    shrinkage: Floats


@inlined
def _first(place: Index) -> Index:
    return _TWO * place


@inlined
def _second(place: Index) -> Index:
    return _TWO * place + _ONE


@inlined
def _fetch_ahead(table: Float32s, rows: Examples, soon: int, later: int) -> None:
    columns, fields, outputs = rows.numbers.shape[1], rows.ids.shape[1], table.shape[1]
    first_id = 1 + columns * (1 + BIN_SLOTS)
    for column in range(0, columns + 15, 16):
        prefetch(rows.numbers, later * columns + column)
    for field in range(0, fields + 15, 16):
        prefetch(rows.ids, later * fields + field)
    prefetch(rows.bins, later * columns)
    prefetch(rows.labels, later)
    prefetch(rows.weights, later)
    for field in range(fields):
        prefetch(table, (first_id + rows.ids[Index(soon), Index(field)]) * outputs * 2)
    if len(rows.bag_ids):
        prefetch(rows.bag_ends, later)


@inlined
def _fetch_bag_ahead(table: Float32s, rows: Examples, soon: int, later: int) -> None:
    first_id = 1 + rows.numbers.shape[1] * (1 + BIN_SLOTS)
    for place in range(rows.bag_ends[later - 1] if later else 0, rows.bag_ends[later] + 15, 16):
        prefetch(rows.bag_ids, place)
        prefetch(rows.bag_values, place)
    for place in range(rows.bag_ends[soon - 1] if soon else 0, rows.bag_ends[soon]):
        prefetch(table, (first_id + rows.bag_ids[Index(place)]) * table.shape[1] * 2)


@inlined
def _spell_out(rows: Examples, row: Index, features: NDArray[np.uint32], values: Float32s) -> int:
    """Returns the count of the row's features. The bias and the numbers' own are in place already."""
    columns, fields = rows.numbers.shape[1], rows.ids.shape[1]
    first_bin, first_id, count = 1 + columns, 1 + columns * (1 + BIN_SLOTS), 1 + 2 * columns
    for column in range(columns):
        values[Index(1 + column)] = rows.numbers[row, Index(column)]
        features[Index(first_bin + column)] = first_bin + column * BIN_SLOTS + rows.bins[row, Index(column)]
    for field in range(fields):
        features[Index(count + field)] = first_id + rows.ids[row, Index(field)]
    count += fields
    if len(rows.bag_ids):
        start = rows.bag_ends[row - Index(1)] if row else 0
        size = rows.bag_ends[row] - start
        for place in range(size):
            features[Index(count + place)] = first_id + rows.bag_ids[Index(start + place)]
            values[Index(count + place)] = 1
        for place in range(size if len(rows.bag_values) else 0):
            value = rows.bag_values[Index(start + place)]
            values[Index(count + place)] = value * rows.scales[Index(rows.bag_ids[Index(start + place)])]
        count += size
    for place in range(1 + 2 * columns, count if rows.mute_unknowns_below else 0):
        index = features[Index(place)] - first_id
        is_heard = index >= rows.mute_unknowns_below or index % 2 == 0
        values[Index(place)] = is_heard * (values[Index(place)] if place >= 1 + 2 * columns + fields else 1)
    return int(count)


@kernel
def _shrinkage(rule: Rule, first_step: float, steps: int) -> Floats:
    """SGD's penalties up to each step: the log of L2's factor, and what L1 has taken off a large weight."""
    totals = np.zeros((steps + 1, 2))
    for step in range(steps):
        rate = rate_at(rule, first_step + step)
        factor = max(1 - rate * rule.l2, 1e-30)
        totals[step + 1, 0] = totals[step, 0] + np.log(factor)
        totals[step + 1, 1] = totals[step, 1] * factor + rate * rule.l1
    return totals


@inlined
def _catch_up(pairs: Float32s, slot: Index, totals: Floats, step: int) -> None:
    """The penalties of all steps since a weight was last touched, at once."""
    last = int(pairs[slot, 1])
    if pairs[slot, 0]:
        factor = np.exp(totals[step, 0] - totals[last, 0])
        pairs[slot, 0] = soft(Float(pairs[slot, 0] * factor), Float(totals[step, 1] - totals[last, 1] * factor))
    pairs[slot, 1] = step


def train_rows(table: Float32s, rows: Examples, order: NDArray[np.int64], rule: Rule, first_step: float) -> float:
    """Updates `table` [features, outputs, 2]. Returns the weighted sum of losses, each taken before its update."""
    outputs = table.shape[1]
    longest = 1 + 2 * rows.numbers.shape[1] + rows.ids.shape[1] + rows.longest_bag + _LANES
    room = min(rule.batch, len(order)) * outputs * longest
    is_lazy = rule.optimizer == SGD and rule.l1 + rule.l2 > 0
    scratch = _Scratch(
        np.arange(longest, dtype=np.uint32),
        np.ones(longest, Float),
        (np.arange(longest) > 0).astype(Float),
        np.ones(2 * outputs * longest, Float),
        np.ones(outputs * longest, Float),
        np.empty(room, np.uint32),
        np.empty(2 * room, Float),
        np.empty(outputs),
        _shrinkage(rule, first_step, -(-len(order) // rule.batch)) if is_lazy else np.zeros((0, 2)),
    )
    return _train(table, table.reshape(-1, 2), rows, order, rule, first_step, scratch, constant(2))


@lean_kernel
def _train(
    table: Float32s,
    pairs: Float32s,
    rows: Examples,
    order: NDArray[np.int64],
    rule: Rule,
    first_step: float,
    scratch: _Scratch,
    pair: Width,
) -> float:
    features, values, penalised, state, weights, slots, changes, derivatives, totals = scratch
    outputs, longest, is_lazy, l2 = table.shape[1], len(features), len(totals) > 0, Float(rule.l2)
    total, step, filled, batched, last = 0.0, 0, 0, 0, len(order) - 1
    for position in range(len(order)):
        row, soon = Index(order[position]), order[min(position + _IDS_AHEAD, last)]
        _fetch_ahead(table, rows, soon, order[min(position + _ROWS_AHEAD, last)])
        if len(rows.bag_ids):
            _fetch_bag_ahead(table, rows, soon, order[min(position + _ROWS_AHEAD // 2, last)])
        count = _spell_out(rows, row, features, values)
        # Whole vectors leave no remainder to be worked one number at a time. The surplus counts for nothing.
        padded = Index(count + _LANES - 1 & -_LANES)
        for place in range(_LANES):
            features[Index(count + place)], values[Index(count + place)] = 0, 0
        terms = dual_terms(rule, first_step + step)

        for output in range(outputs):
            row_start, kept = Index(output * longest), Index(filled + output * count)
            for place in range(Index(1), Index(count * is_lazy)):
                _catch_up(pairs, Index(features[place] * outputs + output), totals, step)
            for place in range(padded):
                slots[kept + place] = np.uint32(features[place] * np.uint32(outputs)) + np.uint32(output)
            for start in range(Index(0), padded, Index(_LANES)):
                for place in range(Index(_LANES)):  # a fixed count, which is unrolled
                    set_scaled(
                        state, _first(row_start + start + place), pairs, _first(slots[kept + start + place]), 1.0, pair
                    )
            margin = Float(0)
            if rule.optimizer in (DUAL_ADAGRAD, FTRL):
                for place in range(padded):
                    weights[row_start + place] = dual_weight(
                        state[_first(row_start + place)], state[_second(row_start + place)], terms, penalised[place]
                    )
                    margin += weights[row_start + place] * values[place]
            else:
                for place in range(padded):
                    margin += state[_first(row_start + place)] * values[place]
            derivatives[output] = margin

        label = rows.labels[row]
        weight = rows.weights[row] * rows.class_weights[int(label) if len(rows.class_weights) > 1 else 0]
        label = (label - rows.label_mean) / rows.label_scale
        if rule.loss < HINGE:
            total += weight * loss_and_gradients(rule.loss, derivatives, label, rows.loss_shape)
            for output in range(outputs):
                derivatives[output] *= weight
        else:
            norm = Float(0)
            for place in range(padded):
                norm += values[place] * values[place]
            total += weight * margin_loss_and_gradients(rule, derivatives, label, float(norm), weight)

        rate, decay = Float(rate_at(rule, first_step + step)), l2 * Float(weight)
        for output in range(outputs):
            row_start, kept, derivative = Index(output * longest), Index(filled), Float(derivatives[output])
            if rule.optimizer == ADAGRAD:
                for place in range(padded):
                    gradient = derivative * values[place] + decay * penalised[place] * state[_first(row_start + place)]
                    changes[_first(kept + place)] = (
                        -rate * gradient / np.sqrt(state[_second(row_start + place)] + gradient * gradient)
                    )
                    changes[_second(kept + place)] = gradient * gradient
            elif rule.optimizer == DUAL_ADAGRAD:
                for place in range(padded):
                    gradient = derivative * values[place] + decay * penalised[place] * weights[row_start + place]
                    changes[_first(kept + place)], changes[_second(kept + place)] = gradient, gradient * gradient
            elif rule.optimizer == FTRL:
                for place in range(padded):
                    gradient, squares = derivative * values[place], state[_second(row_start + place)]
                    growth = np.sqrt(squares + gradient * gradient) - np.sqrt(squares)
                    changes[_first(kept + place)] = gradient - weights[row_start + place] * growth * terms[2]
                    changes[_second(kept + place)] = gradient * gradient
            else:
                for place in range(padded):
                    changes[_first(kept + place)], changes[_second(kept + place)] = (
                        -rate * derivative * values[place],
                        0,
                    )
            filled += count

        batched += 1
        if batched == rule.batch or position == last:
            share = Float(1 / batched)
            for place in range(Index(filled)):
                add_scaled(pairs, _TWO * slots[place], changes, _TWO * place, share, pair)
            step, filled, batched = step + 1, 0, 0
    for place in range(outputs, len(pairs) * is_lazy):
        _catch_up(pairs, Index(place), totals, step)
        pairs[place, 1] = 0
    return total


@kernel
def move_towards(mean: Float32s, other: Float32s, share: Float) -> None:
    for place in range(len(mean)):
        mean[place] += share * (other[place] - mean[place])


@kernel
def dual_weights(table: Float32s, rule: Rule, steps: float) -> Float32s:
    weights, terms = np.empty(table.shape[:2], Float), dual_terms(rule, steps)
    for feature in range(len(table)):
        for output in range(table.shape[1]):
            total, squares = table[feature, output]
            weights[feature, output] = dual_weight(total, squares, terms, Float(feature > 0))
    return weights


@kernel
def set_dual_weights(
    table: Float32s, weights: Float32s, is_changed: NDArray[np.bool_], rule: Rule, steps: float
) -> None:
    terms = dual_terms(rule, steps)
    for feature in range(len(table)):
        for output in range(table.shape[1]):
            if is_changed[feature, output]:
                weight, penalised = weights[feature, output], Float(feature > 0)
                total = weight * stiffness(table[feature, output, 1], terms, penalised)
                table[feature, output, 0] = -total - np.sign(weight) * terms[0] * penalised


def value_scales(ids: NDArray[np.int32], values: Float32s, size: int) -> Float32s:
    """For each id, the power of two that brings its values' root mean square to about 1, if it is larger."""
    sums = np.zeros((size, 2), Float)
    _sum_squares(ids, values, sums)
    return np.asarray(2 ** -np.round(np.log2((sums[:, 0] / sums[:, 1].clip(1)).clip(1)) / 2), Float)


@kernel
def _sum_squares(ids: NDArray[np.int32], values: Float32s, sums: Float32s) -> None:
    """Only of values other than 1, which spares a visit to most ids."""
    for place in range(len(values)):
        if values[place] != 1 and sums[Index(ids[place]), 1] < _MOST_VALUES_SCALED_BY:
            sums[Index(ids[place]), 0] += values[place] ** 2
            sums[Index(ids[place]), 1] += 1
