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
        row_start, place = row * count * size, np.uint64(size)
        set_scaled(vectors, row_start, dense, row * size, 1.0, width)
        set_scaled(output, row * output.shape[1], dense, row * size, 1.0, width)
        for field in range(1, count):
            set_scaled(vectors, row_start + field * size, table, ids[row, np.uint64(field - 1)] * size, 1.0, width)
        for first in range(1, count):
            for second in range(first):
                output[row, place] = dot(vectors, row_start + first * size, vectors, row_start + second * size, width)
                place += np.uint64(1)


@parallel_kernel
def interact_backwards(
    gradients: Float32s, vectors: Float32s, dense_gradients: Float32s, field_gradients: Float32s, width: Width
) -> None:
    size, count = width.itemsize, vectors.shape[1]
    for row in numba.prange(len(gradients)):
        row_start, fields, place = row * count * size, (row * (count - 1) - 1) * size, np.uint64(size)
        set_scaled(dense_gradients, row * size, gradients, row * gradients.shape[1], 1.0, width)
        for first in range(1, count):
            left, left_gradients = row_start + first * size, fields + first * size
            add_scaled(dense_gradients, row * size, vectors, left, gradients[row, place], width)
            set_scaled(field_gradients, left_gradients, vectors, row_start, gradients[row, place], width)
            place += np.uint64(1)
            for second in range(1, first):
                gradient = gradients[row, place]
                add_scaled(field_gradients, left_gradients, vectors, row_start + second * size, gradient, width)
                add_scaled(field_gradients, fields + second * size, vectors, left, gradient, width)
                place += np.uint64(1)


@kernel
def through_relu(gradients: Float32s, outputs: Float32s, bias_gradient: Float32s) -> None:
    """Zero the slopes where the ReLU was off, and sum them over the rows, in one pass."""
    bias_gradient[:] = 0
    for row in range(len(gradients)):
        row_gradients, active = gradients[row], outputs[row]
        for column in range(len(row_gradients)):
            gradient = row_gradients[column] if active[column] > 0 else np.float32(0)
            row_gradients[column] = gradient
            bias_gradient[column] += gradient
