"""The members' weights, from their logits for rows that they have not learnt."""

import numpy as np
from scipy.optimize import minimize

from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.target import Target
from trainshed.training.losses import mean_loss

_PULL = 6.0  # towards the usual weights, in rows' losses
_PULL_ON_A_RECORD = 0.1  # the next period may be unlike the last ones, however many rows those had
_LEAST_WEIGHT = 0.08  # a lighter member is not worth its time

Weights = dict[str, float]


def weigh(
    logits: dict[str, Floats],
    labels: Floats,
    weights: Floats,
    target: Target,
    may_rescale: bool,
    usual: Weights | None = None,
) -> Weights:
    """Of each one's distance from the best constant. Unless the blend `may_rescale`, they add up to one.

    `usual` is for a record on later rows. Without it, weights are drawn towards equal ones.
    """
    start = target.objective.constant_logits(target)
    gains = np.stack([found - start for found in logits.values()], axis=2)
    standardised, shares_of_rows = target.standardised(labels), weights / weights.mean(dtype=np.float64)

    def loss_and_gradient(shares: Floats) -> tuple[float, Floats]:
        loss, gradients = mean_loss(target.objective, start + gains @ shares, standardised, shares_of_rows)
        moved = shares - first
        return float(loss / scale + pull * moved @ moved), np.tensordot(gradients, gains, 2) / scale + 2 * pull * moved

    first = np.array([usual[name] if usual else 1.0 for name in logits])
    first /= first.sum()
    loss, gradients = mean_loss(target.objective, start + gains @ first, standardised, shares_of_rows)
    # Where a few rows make up most of the loss, the best weights are mostly chance, however many rows there are.
    squares = np.square(gradients).sum(axis=1) + 1e-100
    scale, pull = (
        max(abs(loss), 1e-9),
        _PULL * (squares @ squares) / squares.sum() ** 2 + _PULL_ON_A_RECORD * bool(usual),
    )
    whole = [] if may_rescale else [{"type": "eq", "fun": lambda shares: shares.sum() - 1}]
    shares = minimize(
        loss_and_gradient, first, jac=True, method="SLSQP", bounds=[(0, 2)] * len(first), constraints=whole, tol=1e-7
    ).x
    if len(shares) > 1 and shares.min() < _LEAST_WEIGHT:
        others = {name: logits[name] for name in logits if name != list(logits)[shares.argmin()]}
        return weigh(others, labels, weights, target, may_rescale, usual)
    return dict(zip(logits, shares.tolist(), strict=True))
