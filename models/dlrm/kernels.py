"""DLRM's dot products and their gradient on the CPU, and the step back through a ReLU."""

import numba
import numpy as np
from numpy.typing import NDArray

from trainshed.compiled import kernel, parallel_kernel
from trainshed.training.torch.vectors import Width, add_scaled, dot, set_scaled

Float32s = NDArray[np.float32]


@parallel_kernel
def interact(
    dense: Float32s,
    table: Float32s,
    ids: NDArray[np.int32],
    vectors: Float32s,
    output: Float32s,
    width: Width,
) -> None:
    """Gathers `vectors` [rows, 1 + fields, width], and writes the top's input as `Dlrm.interact` orders it."""
    size, count = width.itemsize, vectors.shape[1]
    for row in numba.prange(len(ids)):
        own, place = row * count * size, np.uint64(size)
        set_scaled(vectors, own, dense, row * size, 1.0, width)
        set_scaled(output, row * output.shape[1], dense, row * size, 1.0, width)
        for field in range(1, count):
            set_scaled(vectors, own + field * size, table, ids[row, np.uint64(field - 1)] * size, 1.0, width)
        for first in range(1, count):
            for second in range(first):
                output[row, place] = dot(vectors, own + first * size, vectors, own + second * size, width)
                place += np.uint64(1)


@parallel_kernel
def interact_backwards(
    slopes: Float32s, vectors: Float32s, dense_slopes: Float32s, field_slopes: Float32s, width: Width
) -> None:
    size, count = width.itemsize, vectors.shape[1]
    for row in numba.prange(len(slopes)):
        own, fields, place = row * count * size, (row * (count - 1) - 1) * size, np.uint64(size)
        set_scaled(dense_slopes, row * size, slopes, row * slopes.shape[1], 1.0, width)
        for first in range(1, count):
            left, left_slopes = own + first * size, fields + first * size
            add_scaled(dense_slopes, row * size, vectors, left, slopes[row, place], width)
            set_scaled(field_slopes, left_slopes, vectors, own, slopes[row, place], width)
            place += np.uint64(1)
            for second in range(1, first):
                slope = slopes[row, place]
                add_scaled(field_slopes, left_slopes, vectors, own + second * size, slope, width)
                add_scaled(field_slopes, fields + second * size, vectors, left, slope, width)
                place += np.uint64(1)


@kernel
def through_relu(slopes: Float32s, outputs: Float32s, bias_gradient: Float32s) -> None:
    """Zero the slopes where the ReLU was off, and sum them over the rows, in one pass."""
    bias_gradient[:] = 0
    for row in range(len(slopes)):
        own, active = slopes[row], outputs[row]
        for column in range(len(own)):
            slope = own[column] if active[column] > 0 else np.float32(0)
            own[column] = slope
            bias_gradient[column] += slope
