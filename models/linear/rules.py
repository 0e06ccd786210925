"""The losses and optimizers, for one row or one weight at a time. An optimizer keeps two numbers for each weight."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainshed.compiled import inlined

LOSSES = {"hinge": 10, "perceptron": 11, "squared": 12, "absolute": 13}  # after the objectives' kernels
HINGE, PERCEPTRON, SQUARED, ABSOLUTE = LOSSES.values()

OPTIMIZERS = {
    "adagrad": 0,  # the weight, and 1 plus its squared gradients
    "dual_adagrad": 1,  # the sum of gradients, and the same
    "ftrl": 2,  # z and n
    "sgd": 3,  # the weight, and the step of this round up to which it has been shrunk
    "passive_aggressive": 4,
    "mira": 5,
}
ADAGRAD, DUAL_ADAGRAD, FTRL, SGD, PASSIVE_AGGRESSIVE, MIRA = OPTIMIZERS.values()

SCHEDULES = {"constant": 0, "inverse": 1, "inverse_sqrt": 2, "exponential": 3}
CONSTANT, INVERSE, INVERSE_SQRT, EXPONENTIAL = SCHEDULES.values()

Float = np.float32


class Rule(NamedTuple):
    loss: int
    optimizer: int
    rate: float
    l1: float
    l2: float
    beta: float
    aggressiveness: float
    batch: int
    schedule: int
    schedule_rows: float
    schedule_base: float


@inlined
def rate_at(rule: Rule, steps: float) -> float:
    """After so many steps."""
    if rule.schedule == CONSTANT:
        return rule.rate
    time = max(1.0, (steps * rule.batch + 1) / rule.schedule_rows)
    if rule.schedule == EXPONENTIAL:
        return float(rule.rate * rule.schedule_base**time)
    return float(rule.rate / (time if rule.schedule == INVERSE else np.sqrt(time)))


@inlined
def soft(value: Float, amount: Float) -> Float:
    """Moved towards zero, and no further."""
    return value - min(max(value, -amount), amount)


@inlined
def dual_terms(rule: Rule, steps: float) -> tuple[Float, Float, Float, Float]:
    """FTRL's weight is -soft(z, l1) / ((beta + root n) / rate + l2). AdaGrad's with l1 has the same form."""
    if rule.optimizer == FTRL:
        return Float(rule.l1), Float(rule.beta), Float(1 / rule.rate), Float(rule.l2)
    return Float(rule.l1 * steps), Float(0), Float(1 / rule.rate), Float(0)


@inlined
def stiffness(squares: Float, terms: tuple[Float, Float, Float, Float], penalised: Float) -> Float:
    return Float((terms[1] + np.sqrt(squares)) * terms[2] + terms[3] * penalised)


@inlined
def dual_weight(total: Float, squares: Float, terms: tuple[Float, Float, Float, Float], penalised: Float) -> Float:
    return -soft(total, terms[0] * penalised) / stiffness(squares, terms, penalised)


@inlined
def margin_loss_and_gradients(
    rule: Rule, logits: NDArray[np.float64], label: float, norm: float, weight: float
) -> float:
    """As `loss_and_slopes`, but weighted, and each class against the rest. `norm` is the row's squared length."""
    total = 0.0
    for output in range(len(logits)):
        margin, sign = logits[output], 1.0 if label == (output if len(logits) > 1 else 1) else -1.0
        if rule.loss == SQUARED:
            loss, gradient = (margin - sign) ** 2 / 2, margin - sign
        elif rule.loss == ABSOLUTE:
            loss, gradient = abs(margin - label), np.sign(margin - label)
        elif rule.loss == HINGE:
            loss, gradient = max(1 - sign * margin, 0.0), -sign * (sign * margin < 1)
        else:  # a margin of zero is a mistake too, or a new model would never move
            loss, gradient = max(-sign * margin, 0.0), -sign * (sign * margin <= 0)
        if rule.optimizer == PASSIVE_AGGRESSIVE:
            logits[output] = gradient * loss / (norm + 1 / (2 * rule.aggressiveness * weight))
        elif rule.optimizer == MIRA:  # a full step leaves nothing for a greater weight to mend
            logits[output] = gradient * loss / norm * min(weight, 1.0)
        else:
            logits[output] = gradient * weight
        total += loss
    return total
