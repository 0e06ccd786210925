"""Checking a new file against the champion, before any of it is trained on."""

from abc import ABC, abstractmethod

from trainshed.data.prepare.profile import Change
from trainshed.data.source import Source
from trainshed.data.splits.selection import Selection
from trainshed.exported import ExportedModel
from trainshed.recipe.schema import Recipe


class Screening[Sampled](ABC):
    def __init__(self, champion: ExportedModel, selection: Selection, recipe: Recipe, is_retrain: bool) -> None:
        self.champion, self.selection, self.recipe, self.is_retrain = champion, selection, recipe, is_retrain
        digests = {source.digest for source in selection.sources + selection.tables}
        self.new_files = digests - {file.digest for file in champion.lineage.files}

    @abstractmethod
    def sample(self, source: Source) -> Sampled | None:
        """Some of a file's new rows, if it has any to check. Raises FileError if they cannot be read."""

    @abstractmethod
    def objection(self, source: Source, sample: Sampled) -> str | None: ...

    @abstractmethod
    def summary(self, samples: list[Sampled]) -> tuple[dict[str, float], dict[str, Change]]:
        """The champion's metrics on the files that passed, and how far each feature has drifted."""
