"""The files that a run goes on with, and what it has found out about the others."""

import logging
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

from trainshed.data.ingest import ChangedWhileRead
from trainshed.data.mends.mending import gone_columns, mended
from trainshed.data.mends.steps import AlignedColumns
from trainshed.data.prepare.profile import Change
from trainshed.data.source import Source
from trainshed.data.splits.lineage import SeenFile
from trainshed.data.splits.selection import Selection
from trainshed.exported import ExportedModel
from trainshed.home import Home
from trainshed.kinds.registry import kind_of
from trainshed.moves import moved, with_paths
from trainshed.recipe.schema import Recipe
from trainshed.runs.effort import is_cheap_to_rebuild, min_new_rows
from trainshed.runs.listing import Listing
from trainshed.runtime.columns.names import ColumnNames, all_columns
from trainshed.runtime.errors import FileError
from trainshed.runtime.storage import Record
from trainshed.tracking.registry.model import RegisteredModel, SetAside

log = logging.getLogger(__name__)


_opened = lru_cache(1)(ExportedModel)  # a version's folder never changes, and every task asks for it


@lru_cache(1)
def _opened_after(folder: Path, newest: float | None, *moves: tuple[str, str]) -> ExportedModel:
    model, follow = ExportedModel(folder), partial(moved, moves=dict(moves))
    model.origin, model.lineage = with_paths(model.origin, follow), with_paths(model.lineage, follow)
    if newest is not None:
        model.lineage.splitter.newest = newest
    return model


def as_it_was(seen: SeenFile) -> Source | None:
    """One of the champion's training files, for as long as the cache has it."""
    folder = Home.current().cache("ingested") / seen.ingested
    if seen.split != "train" or not folder.exists():
        return None
    source = Source(path=seen.path, split="train", digest=seen.digest, state="0-0", folder=folder, mends=seen.mends)
    return source if source.manifest.rows else None


class RunInputs(Record):
    listing: Listing
    champion_folder: Path | None = None
    sources: list[Source] = []
    set_aside: dict[str, SetAside] = {}  # all that are left out, by digest
    drift: dict[str, Change] = {}
    champion_on_new_rows: dict[str, float] = {}
    has_aligned_columns: bool = False
    champions_newest: float | None = None  # where the time that it stored as its newest is a stray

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
        if not moves and self.champions_newest is None:
            return model
        return _opened_after(self.champion_folder, self.champions_newest, *moves.items())

    @property
    def champions_gone_columns(self) -> list[str]:
        """Those that it asks for, and that no file gives any more."""
        asked = ColumnNames(self.champion.features.columns if self.champion else [])
        return list(filter(asked.find, gone_columns(self.sources)))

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

    def replace(self, source: Source) -> None:
        self.sources = [source if other.path == source.path else other for other in self.sources]

    def put_aside(self, fault: FileError, depends_on_recipe: bool = True) -> None:
        """Go on without a new training file. Where the recipe is the likelier culprit, raise the fault."""
        recipe, champion = self.listing.recipe, self.champion
        file = next(file for file in [*self.sources, *self.listing.files] if file.path == fault.path)
        was_trained_on = champion is not None and any(seen.digest == file.digest for seen in champion.lineage.files)
        others = [
            other
            for other in self.listing.files
            if other.split == "train" and other.digest not in {*self.set_aside, file.digest}
        ]
        is_proven_recipe = champion is not None and champion.origin.recipe.data_key == recipe.data_key
        if self.listing.mode == "train" or file.split != "train" or was_trained_on or not (others or is_proven_recipe):
            raise fault
        self.leave_out(fault, depends_on_recipe)

    def leave_out(self, fault: FileError, depends_on_recipe: bool = True) -> None:
        file = next(file for file in self.listing.files if file.path == fault.path)
        self.sources = [source for source in self.sources if source.path != file.path]
        if isinstance(fault, ChangedWhileRead):
            log.info("%s is still being written, and waits for the next run", file.path)
            self.listing.files.remove(file)
            self.listing.unsettled.append(file.path)
        else:
            log.warning("Setting aside %s", fault)
            data_key = self.recipe.data_key if depends_on_recipe else None
            self.set_aside[file.digest] = SetAside(path=file.path, reason=fault.fault[:500], data_key=data_key)
        self.keep_older_rows(file.path)

    def keep_older_rows(self, path: str) -> None:
        """While a changed file waits, go on with it as the champion had it."""
        files = self.champion.lineage.files if self.champion else []
        if not (seen := next((file for file in files if file.path == path and file.split == "train"), None)):
            return
        if any(seen.digest == source.digest for source in self.sources) or seen.digest in self.set_aside:
            return
        if not (source := as_it_was(seen)):
            log.warning("The cache no longer has %s as it was, so its older rows wait too", path)
            return
        # The other files may have been mended already.
        columns = ColumnNames(source.manifest.columns)
        others = all_columns(other.manifest.columns for other in self.sources if other.split == "train")
        added = [name for name in others if not columns.find(name)] if self.has_aligned_columns else []
        if added or (self.has_aligned_columns and source.manifest.gone != gone_columns(self.sources) and others):
            source = mended(source, AlignedColumns(added=added, gone=gone_columns(self.sources)))
        log.info("Going on with the %s rows that %s had before", f"{source.manifest.rows:,}", path)
        self.sources.append(source)

    def despite_broken_files[Value](self, attempt: Callable[[], Value]) -> Value | None:
        """None once no training file is left."""
        while self.has_training_files:
            try:
                return attempt()
            except FileError as fault:
                self.put_aside(fault)
        return None
