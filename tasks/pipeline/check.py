"""Check new files against the champion: set the broken ones aside, and measure drift."""

import logging

from trainshed.data.prepare.profile import NOTABLE_DRIFT
from trainshed.evaluation.metrics import describe
from trainshed.kinds.registry import kind_of
from trainshed.runs.inputs import RunInputs
from trainshed.runs.stage import stage
from trainshed.runtime.errors import FileError, listing

log = logging.getLogger(__name__)

_OTHER_QUESTION = {"data.label", "data.task", "data.user", "data.item"}


@stage
def check(inputs: RunInputs) -> RunInputs:
    champion, recipe, is_retrain = inputs.champion, inputs.recipe, inputs.listing.mode == "retrain"
    if champion is None or kind_of(champion.features) is not kind_of(recipe.data):
        return inputs
    if _OTHER_QUESTION & set(recipe.feature_changes(champion.origin.recipe)):
        return inputs
    inputs = inputs.model_copy(deep=True)
    if (selection := inputs.despite_broken_files(inputs.select)) is None:
        return inputs
    screening = kind_of(recipe.data).screening(champion, selection, recipe, is_retrain)
    doubted, samples = screening.new_files - set(inputs.registered.released), []
    for source in [source for source in inputs.sources if source.split == "train"]:
        try:
            sample = screening.sample(source)
        except FileError as fault:
            if is_retrain:  # from scratch, other columns are fine
                inputs.put_aside(fault)
            continue
        if sample is None:
            continue
        if source.digest in doubted and (cause := screening.objection(source, sample)):
            advice = "" if is_retrain else f"; if that is intended: trainshed release {recipe.name} {source.path}"
            inputs.put_aside(FileError(source.path, cause + advice), depends_on_recipe=False)
        else:
            samples.append(sample)
    if samples:
        inputs.champion_on_new_rows, inputs.drift = screening.summary(samples)
    if inputs.champion_on_new_rows:
        log.info("The champion on the new rows: %s", describe(inputs.champion_on_new_rows))
    if drifted := [name for name, change in inputs.drift.items() if change.drift > NOTABLE_DRIFT]:
        log.info("Drifted since the champion: %s", listing(drifted))
    return inputs
