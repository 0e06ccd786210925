"""Losses and their gradients, compiled. `task` is an objective's `kernel`."""

import numpy as np
from numpy.typing import NDArray

from trainshed.compiled import inlined, kernel


@inlined
def loss_and_gradients(task: int, logits: NDArray[np.float64], label: float) -> float:
    """Turns the margins into the loss's derivatives, in place."""
    if task == 2:
        logits[0] -= label
        return float(logits[0] ** 2 / 2)
    if task == 0:
        odds = np.exp(-abs(logits[0]))  # of the less likely class
        loss = max(logits[0], 0) + np.log(1 + odds) - label * logits[0]
        logits[0] = (1 if logits[0] > 0 else odds) / (1 + odds) - label
        return float(loss)
    highest, total, labels_logit = logits[0], 0.0, logits[int(label)]
    for output in range(len(logits)):
        highest = max(highest, logits[output])
    for output in range(len(logits)):
        logits[output] = np.exp(logits[output] - highest)
        total += logits[output]
    for output in range(len(logits)):
        logits[output] = logits[output] / total - (output == label)
    return float(np.log(total) + highest - labels_logit)


@kernel
def mean_loss_and_gradients(
    task: int,
    logits: NDArray[np.float32],
    labels: NDArray[np.float32],
    weights: NDArray[np.float32],
    gradients: NDArray[np.float32],
) -> float:
    total, row_logits = 0.0, np.empty(logits.shape[1])
    for row in range(len(labels)):
        for output in range(len(row_logits)):
            row_logits[output] = logits[row, output]
        total += weights[row] * loss_and_gradients(task, row_logits, labels[row])
        for output in range(len(row_logits)):
            gradients[row, output] = row_logits[output] * weights[row] / len(labels)
    return total / len(labels)
