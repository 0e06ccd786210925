"""What a run's arrivals say of each other: small ones are judged together, and a new level by what follows it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trainshed.kinds.screening import Arrival, Objection, Screening

_SMALL = 300  # rows


@dataclass
class Verdict:
    arrival: Arrival
    sample: Any
    objection: Objection | None


def judge_together(screening: Screening[Any], verdicts: list[Verdict]) -> None:
    if (splitter := screening.selection.splitter).time and len(verdicts) > 1:
        verdicts = sorted(verdicts, key=lambda of: splitter.positions(of.arrival.source)[of.arrival.rows].max())
    small = [verdict for verdict in verdicts if not verdict.objection and verdict.arrival.rows.sum() < _SMALL]
    if len(small) > 1 and (objection := screening.joint_objection([verdict.sample for verdict in small])):
        for verdict in small:
            verdict.objection = replace(objection, cause=f"taken with other small arrivals, {objection.cause}")
    _confirm_level([verdict for verdict in verdicts if not verdict.objection or verdict.objection.level is not None])


def _confirm_level(verdicts: list[Verdict]) -> None:
    """Only the newest level can still be confirmed. One that later arrivals have left waits for a person."""
    levels = [(verdict.objection and verdict.objection.level) or np.nan for verdict in verdicts]
    alike = int(np.cumprod([1 / 2 <= level / levels[-1] <= 2 for level in reversed(levels)]).sum())
    for age, verdict in enumerate(reversed(verdicts)):
        if verdict.objection and age >= alike:
            verdict.objection = replace(verdict.objection, level=None)
        elif alike > 1:
            verdict.objection = None
