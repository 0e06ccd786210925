"""The row-sparse update on the CPU, where torch's scatter operations take ten times as long."""

import numba
import numpy as np
from numpy.typing import NDArray

from trainshed.compiled import kernel, parallel_kernel
from trainshed.training.torch.vectors import Width, add_scaled, dot

Float32s = NDArray[np.float32]


@parallel_kernel
def update_rows(
    table: Float32s,
    squares: Float32s,
    owners: NDArray[np.int32],  # -1 for every row, before and after
    ids: NDArray[np.int32],
    gradients: Float32s,  # overwritten
    rate: float,
    epsilon: float,  # 0 for SGD
    shares: int,
    width: Width,
) -> None:
    size = width.itemsize
    for share in numba.prange(shares):
        firsts, count = np.empty(len(ids), np.uint32), 0
        for place in range(len(ids)):
            row = np.uint32(ids[place])
            if (row >> 4) & (shares - 1) == share:
                if owners[row] < 0:
                    owners[row] = firsts[count] = place
                    count += 1
                else:
                    add_scaled(gradients, owners[row] * size, gradients, place * size, 1.0, width)
        for index in range(count):
            at, row = firsts[index] * size, np.uint32(ids[firsts[index]])
            owners[row] = -1
            step = np.float32(rate)
            if epsilon:
                squares[row] += dot(gradients, at, gradients, at, width) / np.float32(size)
                step /= np.sqrt(squares[row]) + np.float32(epsilon)
            add_scaled(table, row * size, gradients, at, -step, width)


@kernel
def update_rows_by_adam(
    table: Float32s,
    moments: Float32s,  # [rows, 2, width]
    owners: NDArray[np.int32],
    ids: NDArray[np.int32],
    gradients: Float32s,
    rate: float,  # over the first moment's correction
    correction: float,  # the second moment's
    epsilon: float,
) -> None:
    for place, row in enumerate(ids):
        if owners[row] < 0:
            owners[row] = place
        else:
            for at in range(table.shape[1]):
                gradients[owners[row], at] += gradients[place, at]
    for place, row in enumerate(ids):
        if owners[row] == place:
            owners[row] = -1
            for at, gradient in enumerate(gradients[place]):
                moments[row, 0, at] += 0.1 * (gradient - moments[row, 0, at])
                moments[row, 1, at] += 0.001 * (gradient * gradient - moments[row, 1, at])
                table[row, at] -= rate * moments[row, 0, at] / (np.sqrt(moments[row, 1, at] / correction) + epsilon)
