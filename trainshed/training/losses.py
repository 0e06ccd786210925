"""Losses and their gradients, compiled. `task` is an objective's `kernel`, and `shape` is what `shape_of` gives."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainshed.compiled import inlined, kernel
from trainshed.runtime.encoding.objectives import MOST_LOG_MEAN, Floats, Objective
from trainshed.runtime.errors import InputError


def shape_of(objective: Objective) -> Floats:
    """A number for each of a regression's outputs: Tweedie's power, and then the quantiles' levels."""
    return np.array([objective.power, *objective.levels])


@inlined
def _regression_loss(task: int, logits: Floats, label: float, shape: Floats) -> float:
    error = logits[0] - label
    if task == 2:
        loss, logits[0] = error**2 / 2, error
    elif task == 3:
        loss, logits[0] = abs(error), np.sign(error)
    else:
        logit, rise = min(max(logits[0], -MOST_LOG_MEAN), MOST_LOG_MEAN), 2 - shape[0]
        up, down = np.exp(rise * logit), label * np.exp((rise - 1) * logit)
        loss, logits[0] = up / rise - (label * logit if rise == 1 else down / (rise - 1)), up - down
    for output in range(1, len(logits)):
        error = logits[output] - label
        logits[output] = (error > 0) - shape[output]
        loss += error * logits[output]
    return float(loss)


@inlined
def loss_and_gradients(task: int, logits: Floats, label: float, shape: Floats) -> float:
    """Turns the margins into the loss's derivatives, in place."""
    if task >= 2:
        return _regression_loss(task, logits, label, shape)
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


def mean_loss(objective: Objective, logits: Floats, labels: Floats, weights: NDArray[Any]) -> tuple[float, Floats]:
    """With its gradient for each logit."""
    if objective.kernel is None:
        raise InputError(f"model.family: it has no kernel for {objective.title}")
    gradients = np.empty(logits.shape)
    arrays = (np.require(array, np.float64, ["C", "W"]) for array in (logits, labels, weights, gradients))
    return mean_loss_and_gradients(objective.kernel, shape_of(objective), *arrays), gradients


@kernel
def mean_loss_and_gradients(
    task: int,
    shape: Floats,
    logits: NDArray[Any],
    labels: NDArray[Any],
    weights: NDArray[Any],
    gradients: NDArray[Any],
) -> float:
    total, row_logits = 0.0, np.empty(logits.shape[1])
    for row in range(len(labels)):
        for output in range(len(row_logits)):
            row_logits[output] = logits[row, output]
        total += weights[row] * loss_and_gradients(task, row_logits, labels[row], shape)
        for output in range(len(row_logits)):
            gradients[row, output] = row_logits[output] * weights[row] / len(labels)
    return total / len(labels)
