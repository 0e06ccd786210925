"""What a run can afford. It follows from sizes alone, so the same files give the same run on any machine."""

from trainshed.data.source import Source
from trainshed.recipe.schema import Recipe

_MOST_CHEAP_CELLS = 20_000_000
_LEAST_REPLAY, _MOST_REPLAY = 0.25, 1.0
_REPLAYED_ROWS, _REPLAY_POOL = 40_000, 100_000
_SHARE_WORTH_A_RUN, _FEWEST_NEW_ROWS, _PLENTY_OF_NEW_ROWS = 0.02, 100, 1_000


def is_cheap_to_rebuild(recipe: Recipe, sources: list[Source]) -> bool:
    manifests = [source.manifest for source in sources if source.split == "train"]
    # A column of named values holds many cells.
    width = max(len(manifest.columns) for manifest in manifests) + 40 * bool(recipe.data.traits.is_sparse)
    return recipe.model.SCORES_ROWS and sum(manifest.rows for manifest in manifests) * width <= _MOST_CHEAP_CELLS


def min_new_rows(recipe: Recipe, sources: list[Source]) -> int:
    share = int(_SHARE_WORTH_A_RUN * sum(source.manifest.rows for source in sources if source.split == "train"))
    usual = min(max(share, _FEWEST_NEW_ROWS), _PLENTY_OF_NEW_ROWS) if recipe.model.SCORES_ROWS else _PLENTY_OF_NEW_ROWS
    return recipe.retrain.min_new_rows or usual


def replay(recipe: Recipe, new_rows: int) -> tuple[float, int | None]:
    """The old rows for each new one, and how many they are drawn from, if not from all."""
    if recipe.retrain.replay is not None or not recipe.model.SCORES_ROWS:
        return recipe.retrain.replay or 0.0, None
    # Replay steadies a small arrival, but old rows that come back too often are learnt by heart.
    return min(max(_LEAST_REPLAY, _REPLAYED_ROWS / max(new_rows, 1)), _MOST_REPLAY), _REPLAY_POOL
