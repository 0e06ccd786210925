"""Each task's loss and its derivative, for gradients that are written out."""

import numpy as np
from numpy.typing import NDArray

from trainshed.compiled import inlined, kernel

TASK_CODES = {"binary": 0, "multiclass": 1, "regression": 2}


@inlined
def loss_and_slopes(task: int, margins: NDArray[np.float64], label: float) -> float:
    """Turns the margins into the loss's derivatives, in place."""
    if task == 2:
        margins[0] -= label
        return float(margins[0] ** 2 / 2)
    if task == 0:
        odds = np.exp(-abs(margins[0]))  # of the less likely class
        loss = max(margins[0], 0) + np.log(1 + odds) - label * margins[0]
        margins[0] = (1 if margins[0] > 0 else odds) / (1 + odds) - label
        return float(loss)
    highest, total, own = margins[0], 0.0, margins[int(label)]
    for output in range(len(margins)):
        highest = max(highest, margins[output])
    for output in range(len(margins)):
        margins[output] = np.exp(margins[output] - highest)
        total += margins[output]
    for output in range(len(margins)):
        margins[output] = margins[output] / total - (output == label)
    return float(np.log(total) + highest - own)


@kernel
def mean_loss_and_slopes(
    task: int,
    margins: NDArray[np.float32],
    labels: NDArray[np.float32],
    weights: NDArray[np.float32],
    slopes: NDArray[np.float32],
) -> float:
    total, own = 0.0, np.empty(margins.shape[1])
    for row in range(len(labels)):
        for output in range(len(own)):
            own[output] = margins[row, output]
        total += weights[row] * loss_and_slopes(task, own, labels[row])
        for output in range(len(own)):
            slopes[row, output] = own[output] * weights[row] / len(labels)
    return total / len(labels)
