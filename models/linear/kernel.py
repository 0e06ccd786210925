"""AdaGrad over one run of rows, compiled by numba."""

import numpy as np
from numpy.typing import NDArray

from trainshed.compiled import kernel
from trainshed.training.losses import loss_and_slopes

Float32s = NDArray[np.float32]


@kernel
def adagrad_pass(
    table: Float32s,  # [features, outputs, 2]: each weight beside its sum of squared gradients
    numbers: Float32s,
    bins: NDArray[np.uint8],
    ids: NDArray[np.int32],
    bag_ends: NDArray[np.int64],
    bag_ids: NDArray[np.int32],
    labels: NDArray[np.float64],
    weights: Float32s,
    bin_slots: int,
    task: int,
    rate: float,
    l2: float,
) -> float:
    """Returns the mean loss, each row's taken before its update."""
    columns, outputs = numbers.shape[1], table.shape[1]
    first_bin = 1 + columns
    first_id = first_bin + columns * bin_slots
    fixed = 1 + 2 * columns + ids.shape[1]
    features = np.arange(fixed + len(bag_ids))
    values = np.ones(len(features), np.float32)
    slopes = np.empty(outputs)
    total, bag_start = 0.0, 0
    for row in range(len(labels)):
        for column in range(columns):
            values[1 + column] = numbers[row, column]
            features[first_bin + column] = first_bin + column * bin_slots + bins[row, column]
        for field in range(ids.shape[1]):
            features[1 + 2 * columns + field] = first_id + ids[row, field]
        count = fixed
        for place in range(bag_start, bag_ends[row]):
            features[count] = first_id + bag_ids[place]
            count += 1
        bag_start = bag_ends[row]

        for output in range(outputs):
            margin = 0.0
            for index in range(count):
                margin += table[features[index], output, 0] * values[index]
            slopes[output] = margin
        total += weights[row] * loss_and_slopes(task, slopes, labels[row])
        for index in range(count):
            feature = features[index]
            for output in range(outputs):
                penalty = l2 * table[feature, output, 0] if index else 0.0
                gradient = np.float32(weights[row] * (slopes[output] * values[index] + penalty))
                table[feature, output, 1] += gradient * gradient
                table[feature, output, 0] -= np.float32(rate) * gradient / np.sqrt(table[feature, output, 1])
    return total / len(labels)
