"""Check what has arrived against the champion: set aside what is broken, and measure drift."""

import logging
from typing import Any

from trainshed.data.prepare.profile import NOTABLE_DRIFT
from trainshed.evaluation.metrics import describe
from trainshed.kinds.registry import kind_of
from trainshed.kinds.screening import Arrival, Objection, Screening
from trainshed.runs.inputs import RunInputs
from trainshed.runs.stage import stage
from trainshed.runs.verdicts import Verdict, judge_together
from trainshed.runs.waiting import Waiting
from trainshed.runtime.errors import FileError, listing

log = logging.getLogger(__name__)

_OTHER_QUESTION = {"data.label", "data.task", "data.user", "data.item"}


@stage
def check(inputs: RunInputs) -> RunInputs:
    inputs = inputs.model_copy(deep=True)
    champion, recipe, waiting = inputs.champion, inputs.recipe, Waiting(inputs)
    waiting.keep_waiting()
    if champion is None or kind_of(champion.features) is not kind_of(recipe.data):
        return inputs
    if _OTHER_QUESTION & set(recipe.feature_changes(champion.origin.recipe)):
        return inputs
    if (selection := inputs.despite_broken_files(inputs.select)) is None:
        return inputs
    screening = kind_of(recipe.data).screening(champion, selection, recipe)
    verdicts, taken = _verdicts(inputs, screening, waiting)
    judge_together(screening, verdicts)
    for verdict in verdicts:
        if verdict.objection and inputs.listing.mode == "retrain":
            waiting.set_aside(verdict.arrival, verdict.objection)
        elif verdict.objection and _stops_train(verdict.objection, screening):
            path = verdict.arrival.source.path
            advice = f"if that is intended: trainshed release {recipe.name} {path}"
            raise FileError(path, f"{verdict.objection.cause}; {advice}")
        else:
            taken.append(verdict)
    waiting.mark_new_rows([verdict.arrival for verdict in taken])
    waiting.take_out()
    if taken:
        inputs.champion_on_new_rows, inputs.drift = screening.summary([verdict.sample for verdict in taken])
    if inputs.champion_on_new_rows:
        log.info("The champion on the new rows: %s", describe(inputs.champion_on_new_rows))
    if drifted := [name for name, change in inputs.drift.items() if change.drift > NOTABLE_DRIFT]:
        log.info("Drifted since the champion: %s", listing(drifted))
    return inputs


def _verdicts(inputs: RunInputs, screening: Screening[Any], waiting: Waiting) -> tuple[list[Verdict], list[Verdict]]:
    """On each arrival by itself, and then on the rows that a person has released."""
    verdicts, released = [], []
    for source in [source for source in inputs.sources if source.split == "train"]:
        arrival = screening.arrival(source)
        if not arrival.rows.any():
            continue
        doubted = waiting.unreleased(arrival)
        vouched = Arrival(source, arrival.rows & ~doubted.rows)
        try:
            samples = [(part, screening.sample(part)) for part in waiting.apart(doubted)]
            released += [Verdict(vouched, screening.sample(vouched), None)] if vouched.rows.any() else []
        except FileError as fault:
            if inputs.listing.mode == "retrain":  # from scratch, other columns are fine
                inputs.put_aside(fault)
            continue
        verdicts += [Verdict(part, sample, screening.objection(part, sample)) for part, sample in samples]
    return verdicts, released


def _stops_train(objection: Objection, screening: Screening[Any]) -> bool:
    """`train` learns from scratch, and so takes a new level, and data that has nothing to do with the champion's."""
    has_old_rows = any(screening.champion.lineage.known_rows(source).any() for source in screening.selection.sources)
    return objection.is_explained or (has_old_rows and objection.level is None)
