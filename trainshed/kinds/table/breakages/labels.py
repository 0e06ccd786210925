"""Labels that are inverted, lack most of a class, or lie at another level."""

from math import log

import numpy as np

from trainshed.evaluation.comparison import NOISE
from trainshed.kinds.screening import Objection
from trainshed.kinds.table.breakages.case import Case
from trainshed.kinds.table.breakages.fit import Fit, sigmas
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.errors import listing

ENOUGH_ROWS = 30
_MOST_CLASSES = 200  # the commonest are tried in each other's places
_MOST_MISSING = log(2.5)  # a fall in a class's log odds
_SWAYS = 4  # times as far as the periods before lay from their mean
_FAR = 10  # times the odds, or standard deviations of a number


def inverted_labels(fit: Fit, usual_skill: float) -> Objection | None:
    target = fit.target
    if target.task == "multiclass":
        return _permuted_classes(fit, usual_skill)
    if not (fit.skill * np.sqrt(len(fit)) < -NOISE and -fit.skill > usual_skill / 2):
        return None
    return Objection(
        f"the labels are inverted: their correlation with the champion's scores is {fit.skill:.2f}, "
        f"where {usual_skill:.2f} is usual"
    )


def _permuted_classes(fit: Fit, usual_skill: float) -> Objection | None:
    labels, classes = fit.labels.astype(np.int64), fit.target.classes
    # Less their means, so that a class which has only become rarer does not take another's place.
    leads = fit.scores - fit.scores.mean(axis=0)
    counts = np.bincount(labels, minlength=len(classes))
    common = np.argsort(-counts - fit.scores.sum(axis=0))[:_MOST_CLASSES]
    common = common[fit.scores[:, common].any(axis=0)]  # a new class has no place yet
    support = np.array([leads[labels == index][:, common].sum(axis=0) for index in common])
    if (support.argmax(axis=1) == np.arange(len(common))).all():
        return None
    from scipy.optimize import linear_sum_assignment  # takes longer to import than the checks to run

    meant = np.arange(len(classes))
    meant[common] = common[linear_sum_assignment(support, maximize=True)[1]]
    moved, rows = np.flatnonzero(meant != np.arange(len(classes))), np.flatnonzero(meant[labels] != labels)
    if len(rows) < ENOUGH_ROWS / 2:
        return None
    # The best of many orders gains something by chance.
    is_plain = sigmas(leads[rows, meant[labels[rows]]] - leads[rows, labels[rows]]) > NOISE + np.sqrt(len(moved))
    if not (is_plain and Fit(fit.target, fit.scores, meant[labels].astype(np.float64)).skill > usual_skill / 2):
        return None
    changes = listing((f"{classes[index]} stands for {classes[meant[index]]}" for index in moved), 4)
    return Objection(f"the labels are inverted or mixed up: to the champion, {changes}")


def _log_odds(count: Floats | float, rows: Floats | float) -> Floats:
    return np.asarray(np.log((count + 0.5) / (rows - count + 0.5)))


def odd_classes(case: Case) -> Objection | None:
    fit, classes = case.fit, case.fit.target.classes
    if not classes:
        return None
    shares, rows = case.profile.class_shares(fit.target), len(fit)
    counts = np.bincount(fit.labels.astype(np.int64), minlength=len(classes)).astype(np.float64)
    falls = np.log(shares.clip(1e-9) / (1 - shares).clip(1e-9)) - _log_odds(counts, rows)
    # Twice the log of how much likelier the count is under its own share than under the usual one.
    surprise = 2 * sum(
        found * np.log(found.clip(1e-9) / (rows * share).clip(1e-9))
        for found, share in ((counts, shares), (rows - counts, 1 - shares))
    )
    suspects = np.flatnonzero((falls > _MOST_MISSING) & (surprise > (NOISE + 1) ** 2))
    objections = (
        _rarer_class(case, index, shares[index], falls[index]) for index in suspects[np.argsort(-falls[suspects])][:3]
    )
    return next(filter(None, objections), None)


def _rarer_class(case: Case, index: int, usual: float, fall: float) -> Objection | None:
    fit, name = case.fit, case.fit.target.classes[index]
    is_it, chances = fit.labels == index, fit.chances[:, index]
    periods = case.history.filled_periods(case.history.rows.labels())
    counts, rows = np.array([(np.sum(labels == index), len(labels)) for labels in periods] or [(0, 0)], np.float64).T
    past, now = _log_odds(counts, rows), _log_odds(float(is_it.sum()), len(fit))
    sway = np.sqrt(max(past.var() - np.mean(1 / (counts + 0.5) + 1 / (rows - counts + 0.5)), 0))
    is_far = fall > log(_FAR)
    if (
        past[-1] - now < _MOST_MISSING / 2 and len(past) > 1 and counts[-1] and is_it.any()
    ):  # the champion has learnt the new level
        return None
    if not (is_far or fall > _SWAYS * sway):
        return None
    # Dropping rows of a class lowers its odds alike for every row. A season that the features tell of does not.
    support = -fall * is_it.sum() - np.log1p(chances * np.expm1(-fall)).sum()
    if not (support > NOISE or not is_it.any()):
        return None
    found = f"{is_it.mean():.1%} of the labels are {name}, against {usual:.1%} for the champion"
    if fit.target.task == "binary" and fit.skill < 0 and abs(1 - is_it.mean() - usual) < min(usual, 1 - usual) / 2:
        return Objection(f"the labels are inverted: {found}")
    if _has_usual_rows(case, index, usual):
        return Objection(f"the level has shifted: {found}", False, level=float(-fall if index else fall))
    return Objection(f"most of one class is missing: {found}", lacks_rows=True)


def _has_usual_rows(case: Case, index: int, usual: float) -> bool:
    """Rows that are dropped take their high scores with them. Where only the rate has moved, the scores have not."""
    is_it, chances = case.fit.labels == index, case.fit.chances[:, index]
    if not (case.history.starts and min(is_it.sum(), (~is_it).sum()) >= ENOUGH_ROWS / 3):
        return False
    put_back = usual * chances[is_it].mean() + (1 - usual) * chances[~is_it].mean()
    past = np.array(
        [scores.mean() for scores in case.history.by_period(case.scored(case.history.rows).chances[:, index])]
    )
    gap = put_back - chances.mean()
    sway = past.std() * np.sqrt(min(case.history.length / len(chances), 1))
    doubt = np.hypot(sway, chances.std() / np.sqrt(len(chances)))
    return bool(gap > 2 * doubt and abs(chances.mean() - past.mean()) < gap / 3)


def one_label(fit: Fit) -> Objection | None:
    target = fit.target
    if np.ptp(fit.labels) or (target.classes and (1 - target.prior[int(fit.labels[0])]) * len(fit) < ENOUGH_ROWS):
        return None
    return Objection("every row has the same label", is_explained=False)


def shifted_level(case: Case) -> Objection | None:
    target, mean, usual = case.fit.target, case.fit.labels.mean(), case.profile.label_mean
    if target.classes or abs(mean - usual) <= _FAR * target.scale:
        return None
    periods = case.history.filled_periods(case.history.rows.labels())
    if periods and abs(mean - np.median(periods[-1])) <= _FAR * target.scale / 2:  # the champion has learnt it
        return None
    cause = f"the level has shifted: the mean label is {mean:.4g}, and was {usual:.4g} for the champion"
    return Objection(cause, False, level=float(mean - usual))
