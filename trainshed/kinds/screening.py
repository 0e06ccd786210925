"""Checking what has arrived against the champion, before any of it is trained on."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from trainshed.data.prepare.profile import Change
from trainshed.data.source import Source
from trainshed.data.splits.selection import Selection
from trainshed.data.stretches import Mask
from trainshed.exported import ExportedModel
from trainshed.recipe.schema import Recipe


@dataclass
class Arrival:
    """Rows of one file that the champion has not had, and that are ready to be learnt."""

    source: Source
    rows: Mask


@dataclass
class Objection:
    cause: str
    is_explained: bool = True  # or else the rows merely do not suit the champion
    level: float | None = None  # how far the label has shifted, where later arrivals may confirm that
    lacks_rows: bool = False  # then each row is right, and will be in the mended file too


class Screening[Sampled](ABC):
    def __init__(self, champion: ExportedModel, selection: Selection, recipe: Recipe) -> None:
        self.champion, self.selection, self.recipe = champion, selection, recipe
        digests = {source.digest for source in selection.sources + selection.tables}
        self.new_files = digests - {file.digest for file in champion.lineage.files}

    def arrival(self, source: Source) -> Arrival:
        """With the rows that the champion had to leave, until their labels were old enough."""
        lineage, splitter = self.champion.lineage, self.selection.splitter
        is_new = ~lineage.known_rows(source)
        if splitter.time:
            times = splitter.positions(source)
            has_waited = times > (lineage.splitter.newest if splitter.time == lineage.splitter.time else np.inf)
            is_new = (is_new | has_waited) & (times <= splitter.newest)
        return Arrival(source, is_new)

    @abstractmethod
    def sample(self, arrival: Arrival) -> Sampled:
        """Some of its rows. Raises FileError if they cannot be read."""

    @abstractmethod
    def objection(self, arrival: Arrival, sample: Sampled) -> Objection | None: ...

    def joint_objection(self, samples: list[Sampled]) -> Objection | None:
        """To arrivals that are each too small to tell."""
        return None

    @abstractmethod
    def summary(self, samples: list[Sampled]) -> tuple[dict[str, float], dict[str, Change]]:
        """The champion's metrics on the arrivals that passed, and how far each feature has drifted."""
