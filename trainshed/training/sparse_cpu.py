"""The row-sparse update on the CPU, where torch's scatter operations take ten times as long."""

import numba
import numpy as np
from numpy.typing import NDArray

from trainshed.compiled import parallel_kernel
from trainshed.training.vectors import Width, add_scaled, dot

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
