"""The first stage: which files there are, and whether anything has changed. It parses none of them."""

import logging
import os
import time
from pathlib import Path
from typing import Literal

from trainshed.data.files import DataFile, identify, list_files, partners_of, still_being_written, unpaired
from trainshed.data.remote.mirrors import fetch
from trainshed.home import Home
from trainshed.moves import moves_between
from trainshed.recipe.schema import Recipe
from trainshed.storage import Record, fingerprint
from trainshed.tasks.credentials import read_secrets
from trainshed.tasks.stage import stage
from trainshed.tracking.registry import read_standing
from trainshed.tracking.standing import Standing

log = logging.getLogger(__name__)

Mode = Literal["train", "retrain"]


class Listing(Record):
    recipe: Recipe
    recipe_file: str = ""
    mode: Mode
    files: list[DataFile]
    unsettled: list[str]  # still being written
    standing: Standing
    newest_file_at: float

    @property
    def job_folder(self) -> Path:
        recipe = self.recipe
        return Home.current().jobs(recipe.name) / fingerprint(recipe.learning_key, recipe.gate, recipe.retrain)

    def moves_since(self, earlier: Recipe) -> dict[str, str]:
        """Where the files of an earlier run are now, if the recipe or the home has moved with them."""
        home = Home.current()
        anchors = [home.root, *([Path(self.recipe_file).parent] if self.recipe_file else [])]
        return home.moves() | moves_between(earlier, self.recipe, anchors)

    def inputs(self, standing: Standing) -> str:
        """All that could make another run end differently."""
        files = [(file.digest, file.side) for file in self.files]
        recipe = self.recipe
        return fingerprint(
            files,
            recipe.learning_key,
            recipe.gate,
            recipe.retrain,
            standing.champion,
            standing.hold,
            standing.released,
        )

    def unchanged(self) -> str | None:
        """The reason to skip, if the last conclusion still stands."""
        last = self.standing.last_attempt
        if self.mode == "train" or last is None or last.inputs != self.inputs(self.standing):
            return None
        if last.next_label_at is not None and last.next_label_at <= time.time():
            return None
        if self.unsettled:
            return f"nothing has changed but {Path(self.unsettled[0]).name}, which is still being written"
        return f"data and recipe are unchanged since the last run ({last.outcome}: {last.reason})"


@stage
def list_arrivals(recipe: Recipe, recipe_file: str, mode: Mode) -> Listing:
    if recipe.train.device.startswith("cuda"):
        from trainshed.training.devices import choose_device

        choose_device(recipe.train.device, recipe.train.workers)  # before hours of parsing
    fetch(recipe.data.places, read_secrets(recipe.data.credentials))
    sides, partners = list_files(recipe.data), partners_of(recipe.data)
    newest_file_at = max(path.stat().st_mtime for path in sides)
    unsettled = []
    if mode == "retrain":
        training = {own: path for path in sides if sides[path] == "train" for own in (path, *partners.get(path, []))}
        changing = still_being_written(list(training), recipe.retrain.quiet_period.total_seconds())
        unsettled = list(dict.fromkeys(training[path] for path in changing))
    for path in unpaired(recipe.data):
        log.warning("%s has no partner yet, and waits for it", path)
    for path in unsettled:
        log.info("%s is still being written, and waits for the next run", path)
        del sides[path]
    memory = Home.current().cache("digests")
    return Listing(
        recipe=recipe,
        recipe_file=os.path.normpath(Path(recipe_file).absolute()),
        mode=mode,
        files=[identify(path, side, memory, partners.get(path, ())) for path, side in sides.items()],
        unsettled=list(map(str, unsettled)),
        standing=read_standing(recipe.name),
        newest_file_at=newest_file_at,
    )
