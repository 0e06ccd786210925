"""From margins to probabilities, after Platt (1999): one factor for all weights, and a shift for each bias."""

import numpy as np
from scipy.optimize import minimize

from trainshed.evaluation.metrics import METRICS
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.target import Target

_RIDGE = 0.1  # keeps the factor finite where the margins separate the classes


def calibrate(logits: Floats, labels: Floats, weights: Floats, target: Target) -> Floats:
    """The factor, then the shifts."""
    centre = logits.mean(axis=0)
    spread = (logits - centre).std() or 1.0
    logits, start = (logits - centre) / spread, np.append(0, target.objective.constant_logits(target))
    truth = labels[:, None] == (np.arange(target.outputs) if target.task == "multiclass" else 1)
    weights, ridge = weights / weights.sum(), _RIDGE / len(labels)

    def loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        scores, moved = target.scores(parameters[0] * logits + parameters[1:]), parameters - start
        gradients = (scores.reshape(truth.shape) - truth) * weights[:, None]
        loss = METRICS["logloss"].over(scores, labels)(weights) + ridge * moved @ moved / 2
        return loss, np.append(np.sum(gradients * logits), gradients.sum(axis=0)) + ridge * moved

    found = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B").x
    return np.append(found[0] / spread, found[1:] - found[0] * centre / spread)
