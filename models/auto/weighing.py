"""The members' weights, from their logits for held-out rows."""

import numpy as np
from scipy.optimize import minimize

from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.encoding.target import Target
from trainshed.training.losses import mean_loss

_PULL = 6.0  # towards equal weights, in rows' losses
_LEAST_WEIGHT = 0.08  # a lighter member is not worth its time


def weigh(logits: dict[str, Floats], rows: Rows, target: Target, may_rescale: bool) -> dict[str, float]:
    """Of each one's distance from the best constant. Unless the blend `may_rescale`, they add up to one."""
    start = target.objective.constant_logits(target)
    gains = np.stack([found - start for found in logits.values()], axis=2)
    labels, weights = target.standardised(rows.labels), rows.weights / rows.weights.mean(dtype=np.float64)

    def loss_and_gradient(shares: Floats) -> tuple[float, Floats]:
        loss, gradients = mean_loss(target.objective, start + gains @ shares, labels, weights)
        moved = shares - equal
        return float(loss / scale + pull * moved @ moved), np.tensordot(gradients, gains, 2) / scale + 2 * pull * moved

    equal = np.full(len(logits), 1 / len(logits))
    loss, gradients = mean_loss(target.objective, start + gains @ equal, labels, weights)
    # Where a few rows make up most of the loss, the best weights are mostly chance, however many rows there are.
    squares = np.square(gradients).sum(axis=1) + 1e-100
    scale, pull = max(abs(loss), 1e-9), _PULL * (squares @ squares) / squares.sum() ** 2
    whole = [] if may_rescale else [{"type": "eq", "fun": lambda shares: shares.sum() - 1}]
    shares = minimize(
        loss_and_gradient, equal, jac=True, method="SLSQP", bounds=[(0, 2)] * len(equal), constraints=whole, tol=1e-7
    ).x
    if len(shares) > 1 and shares.min() < _LEAST_WEIGHT:
        lightest = list(logits)[shares.argmin()]
        return weigh({name: logits[name] for name in logits if name != lightest}, rows, target, may_rescale)
    return dict(zip(logits, shares.tolist(), strict=True))
