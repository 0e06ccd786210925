"""The files that a run goes on with, and what it has found out about the others."""

import logging
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

from trainshed.data.ingest import ChangedWhileRead
from trainshed.data.prepare.profile import Change
from trainshed.data.source import Source
from trainshed.data.splits.selection import Selection
from trainshed.exported import ExportedModel
from trainshed.home import Home
from trainshed.kinds.registry import kind_of
from trainshed.moves import moved, with_paths
from trainshed.recipe.schema import Recipe
from trainshed.runs.effort import is_cheap_to_rebuild, min_new_rows
from trainshed.runs.listing import Listing
from trainshed.runtime.errors import FileError
from trainshed.runtime.storage import Record
from trainshed.tracking.registry.model import RegisteredModel, SetAside

log = logging.getLogger(__name__)


_opened = lru_cache(1)(ExportedModel)  # a version's folder never changes, and every task asks for it


@lru_cache(1)
def _opened_after(folder: Path, *moves: tuple[str, str]) -> ExportedModel:
    model, follow = ExportedModel(folder), partial(moved, moves=dict(moves))
    model.origin, model.lineage = with_paths(model.origin, follow), with_paths(model.lineage, follow)
    return model


class RunInputs(Record):
    listing: Listing
    champion_folder: Path | None = None
    sources: list[Source] = []
    set_aside: dict[str, SetAside] = {}  # all that are left out, by digest
    drift: dict[str, Change] = {}
    champion_on_new_rows: dict[str, float] = {}

    @property
    def recipe(self) -> Recipe:
        return self.listing.recipe

    @property
    def registered(self) -> RegisteredModel:
        return self.listing.registered

    @property
    def champion(self) -> ExportedModel | None:
        """With its recipe's and its files' paths as they are now."""
        if not self.champion_folder:
            return None
        model = _opened(self.champion_folder)
        moves = self.listing.moves_since(model.origin.recipe)
        return _opened_after(self.champion_folder, *moves.items()) if moves else model

    @property
    def has_training_files(self) -> bool:
        return any(source.split == "train" for source in self.sources)

    @property
    def min_new_rows(self) -> int:
        return min_new_rows(self.recipe, self.sources)

    def select(self) -> Selection:
        recipe, champion = self.listing.recipe, self.champion
        now = Home.current().now()
        selection = kind_of(recipe.data).preparation.select(
            self.sources, recipe.data, champion.lineage if champion else None, now, self.min_new_rows, recipe.refits
        )
        if recipe.data.time and recipe.refits and is_cheap_to_rebuild(recipe, self.sources):
            selection.trend = recipe.model.TREND
        selection.champions_target = champion.features.target if champion else None
        return selection

    def put_aside(self, fault: FileError, depends_on_recipe: bool = True) -> None:
        """Go on without a new training file. Where the recipe is the likelier culprit, raise the fault."""
        recipe, champion = self.listing.recipe, self.champion
        file = next(file for file in self.listing.files if file.path == fault.path)
        was_trained_on = champion is not None and any(seen.digest == file.digest for seen in champion.lineage.files)
        others = [
            other
            for other in self.listing.files
            if other.split == "train" and other.digest not in {*self.set_aside, file.digest}
        ]
        is_proven_recipe = champion is not None and champion.origin.recipe.data_key == recipe.data_key
        if self.listing.mode == "train" or file.split != "train" or was_trained_on or not (others or is_proven_recipe):
            raise fault
        self.sources = [source for source in self.sources if source.digest != file.digest]
        if isinstance(fault, ChangedWhileRead):
            log.info("%s is still being written, and waits for the next run", file.path)
            self.listing.files.remove(file)
            self.listing.unsettled.append(file.path)
        else:
            log.warning("Setting aside %s", fault)
            data_key = recipe.data_key if depends_on_recipe else None
            self.set_aside[file.digest] = SetAside(path=file.path, reason=fault.fault[:500], data_key=data_key)

    def despite_broken_files[Value](self, attempt: Callable[[], Value]) -> Value | None:
        """None once no training file is left."""
        while self.has_training_files:
            try:
                return attempt()
            except FileError as fault:
                self.put_aside(fault)
        return None
