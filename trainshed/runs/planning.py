"""Whether a run rebuilds or continues, which columns it may take, and how it refits."""

from trainshed.data.prepare.labels import new_classes
from trainshed.data.prepare.prepared import Prepared
from trainshed.data.splits.lineage import TEST, VALID
from trainshed.data.splits.selection import Refit, Selection
from trainshed.home import Home
from trainshed.recipe.schema import Recipe
from trainshed.runs.effort import is_cheap_to_rebuild
from trainshed.runs.inputs import RunInputs
from trainshed.runtime.errors import listing
from trainshed.runtime.settings import spell_duration


def why_from_scratch(inputs: RunInputs, selection: Selection) -> str | None:
    """None for a warm start."""
    recipe, champion = inputs.recipe, inputs.champion
    if inputs.listing.mode == "train":
        return ""
    if champion is None:
        return ": there is no champion"
    if changes := recipe.feature_changes(champion.origin.recipe) + recipe.shape_changes(champion.origin.recipe):
        return f": {listing(changes)} changed"
    if gone := inputs.champions_gone_columns:
        return f": {listing(gone)} has gone from the newest files"
    if selection.new_rows < inputs.min_new_rows or recipe.data.split.valid_from:
        return ": the recipe changed, and there are too few new rows to continue with"
    if recipe.data.split.days:
        return ": a split by days has no warm start"
    if selection.splitter.hashed != champion.lineage.splitter.hashed:
        return ": copies of one row were on both sides of the champion's split"
    every = recipe.retrain.rebuild_every
    if every is not None and Home.current().now() - champion.origin.rebuilt_at >= every.total_seconds():
        return f": the last rebuild is over {spell_duration(every)} old"
    unseen = selection.model_copy(update={"parent": champion.lineage})
    if classes := new_classes(unseen, recipe.data, champion.features.target):
        return f": the label has the new class {listing(classes)}"
    if not champion.family.CONTINUES:
        return ": such a model is built anew from all rows"
    if (
        not _is_told_to_continue(recipe)
        and is_cheap_to_rebuild(recipe, selection.sources)
        and _has_the_history(unseen, recipe)
    ):
        return ": a rebuild on all rows is cheap"
    theirs, ours = champion.lineage.splitter, selection.splitter
    is_stale = bool(ours.time) and min(ours.test_from, ours.dealt_from) <= theirs.newest
    if champion.lineage.refitted and (is_stale or not all(any(unseen.pieces(split)) for split in (VALID, TEST))):
        return ": the champion has learnt the rows that would judge a warm start"
    return None


def _has_the_history(unseen: Selection, recipe: Recipe) -> bool:
    """Where new files take the place of old ones, only the champion still knows those."""
    assert unseen.parent
    had = sum(file.rows for file in unseen.parent.files if file.split == "train")
    return bool(recipe.data.window) or unseen.parents_rows > had / 2


def why_continued(inputs: RunInputs, selection: Selection) -> str:
    recipe = inputs.recipe
    replayed = f"; old rows replayed for each new one: {selection.replay:.3g}"
    if _is_told_to_continue(recipe):
        return f"the recipe's retrain section says so{replayed}"
    is_cheap = is_cheap_to_rebuild(recipe, selection.sources)
    return f"{'most of its rows have gone from the files' if is_cheap else 'a rebuild is dear'}{replayed}"


def _is_told_to_continue(recipe: Recipe) -> bool:
    return recipe.retrain.replay is not None or recipe.retrain.rebuild_every is not None


def callers_columns(inputs: RunInputs) -> list[str] | None:
    """Nobody expects a retrain to make the model need more columns, but for those that the recipe asks for."""
    champion, data = inputs.champion, inputs.recipe.data
    if inputs.listing.mode == "train" or champion is None or champion.origin.recipe.data.label != data.label:
        return None
    return [*champion.features.columns, *champion.origin.recipe.data.ignore]


def planned_refit(recipe: Recipe, selection: Selection, data: Prepared, is_continued: bool) -> Refit | None:
    if not recipe.refits:
        return None
    is_whole = not is_continued and (
        is_cheap_to_rebuild(recipe, selection.sources) or not recipe.family.continues_on(data)
    )
    splitter = selection.splitter
    # Later rows of a tested id or copy will test too, and a warm start would know them already.
    is_test_kept = bool(splitter.hashed) if splitter.time else not is_whole and bool(splitter.id or splitter.hashed)
    splits = [VALID] * (not recipe.data.valid) + [TEST] * (not recipe.data.test and not is_test_kept)
    return Refit(splits=splits, is_whole=is_whole) if splits else None
