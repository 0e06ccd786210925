"""What a model sets on its held-out rows once it has learnt: where its quantiles lie, and from where it flags."""

import numpy as np

from trainshed.evaluation.metrics import flagged_by_score
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.decision import Decision
from trainshed.runtime.encoding.objectives import Regression
from trainshed.runtime.encoding.target import Target


def needs_calibration(target: Target) -> bool:
    return bool(target.quantiles or target.decision)


def calibrated(target: Target, logits: Floats, labels: Floats, weights: Floats) -> Target:
    if target.decision:
        threshold = _threshold(target.decision, target.scores(logits), labels, weights)
        return target.model_copy(update={"threshold": threshold})
    if not (target.quantiles and isinstance(objective := target.objective, Regression)):
        return target
    # Each quantile moves until its level's share of the labels is below it, after Romano et al. (2019).
    offsets = [
        float(np.quantile(labels - found, _widened(level, len(labels)), weights=weights, method="inverted_cdf"))
        for level, found in zip(target.quantiles, objective.quantiles(target, logits), strict=True)
    ]
    return target.model_copy(update={"offsets": offsets})


def as_wide_as(target: Target, logits: Floats, judged: Floats) -> Target:
    """A refit has no held-out rows, so its quantiles go as far from its point, on average, as the judged ones."""
    objective = target.objective
    assert isinstance(objective, Regression)
    quantiles = np.column_stack(objective.quantiles(unset := target.model_copy(update={"offsets": []}), logits))
    own = quantiles - target.scores(logits)[:, :1]
    return unset.model_copy(update={"offsets": ((judged[:, 1:] - judged[:, :1]).mean(0) - own.mean(0)).tolist()})


def _widened(level: float, rows: int) -> float:
    """A new row may fall beyond all of those that are held out."""
    return float(np.clip(0.5 + (level - 0.5) * (1 + 1 / rows), 0, 1))


def _threshold(rule: Decision, scores: Floats, labels: Floats, weights: Floats) -> float:
    if rule.threshold or not labels.any():
        return rule.threshold or 0.5
    cuts, flagged = flagged_by_score(scores, labels)
    wrong, right = flagged(weights * weights.sum() / (weights @ weights))  # in rows' worth of evidence
    if rule.metric:
        best = np.argmax(right / (right + wrong + right[-1]))
    elif rule.recall:
        best = np.argmax(right >= min(rule.recall * (right[-1] + 1), right[-1]))
    else:
        # The last cut that happens to reach a precision would overstate it, so it must do so by a standard error.
        precision = (right + 0.5) / (right + wrong + 1)
        assured = precision - np.sqrt(precision * (1 - precision) / (right + wrong))
        best = np.flatnonzero(assured >= min(rule.precision or 0, assured.max()))[-1]
    return float(np.append(cuts, 0)[best : best + 2].mean())
