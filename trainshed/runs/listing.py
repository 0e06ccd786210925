"""The files that a run has found, and whether anything has changed since the last."""

import logging
from pathlib import Path
from typing import Literal

from trainshed.data.files import DataFile
from trainshed.home import Home
from trainshed.moves import moves_between
from trainshed.recipe.schema import Recipe
from trainshed.runtime.storage import Record, fingerprint, stored_as
from trainshed.tracking.registry.model import RegisteredModel

log = logging.getLogger(__name__)

Mode = Literal["train", "retrain"]


class Listing(Record):
    recipe: Recipe
    recipe_file: str = ""
    mode: Mode
    files: list[DataFile]
    unsettled: list[str]  # still being written
    registered: RegisteredModel = stored_as("standing", "registered")
    newest_file_at: float

    @property
    def job_folder(self) -> Path:
        recipe, retrain = self.recipe, self.recipe.retrain
        # A job that an earlier release left has that one's defaults written out.
        stated = retrain.min_new_rows or 1_000, retrain.replay or 0.0, retrain.rebuild_every
        return Home.current().jobs(recipe.name) / fingerprint(recipe.learning_key, recipe.gate, stated)

    def moves_since(self, earlier: Recipe) -> dict[str, str]:
        """Where the files of an earlier run are now, if the recipe or the home has moved with them."""
        home = Home.current()
        anchors = [home.root, *([Path(self.recipe_file).parent] if self.recipe_file else [])]
        return home.moves() | moves_between(earlier, self.recipe, anchors)

    def inputs(self, registered: RegisteredModel) -> str:
        """All that could make another run end differently."""
        files = [(file.digest, file.split) for file in self.files]
        recipe = self.recipe
        return fingerprint(
            files,
            recipe.learning_key,
            recipe.gate,
            recipe.retrain,
            registered.champion,
            registered.hold,
            registered.released,
        )

    def unchanged(self) -> str | None:
        """The reason to skip, if the last conclusion still stands."""
        last = self.registered.last_attempt
        if self.mode == "train" or last is None or last.inputs != self.inputs(self.registered):
            return None
        if last.next_label_at is not None and last.next_label_at <= Home.current().now():
            return None
        if self.unsettled:
            return f"nothing has changed but {Path(self.unsettled[0]).name}, which is still being written"
        return f"data and recipe are unchanged since the last run ({last.outcome}: {last.reason})"
