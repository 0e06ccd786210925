"""Check new files against the champion: set the broken ones aside, and measure drift."""

import logging
import tempfile
from pathlib import Path

import numpy as np

from trainshed.data.encoder import Encoder
from trainshed.data.prepare import new_classes, prepare
from trainshed.data.profile import NOTABLE_DRIFT, Profile
from trainshed.data.rows import Rows
from trainshed.data.selection import Selection, select
from trainshed.data.settings import SplitSettings
from trainshed.data.source import Source
from trainshed.errors import FileError, listing
from trainshed.recipe.schema import Recipe
from trainshed.tasks.intake import Intake
from trainshed.tasks.stage import stage
from trainshed.tracking.exported import ExportedModel
from trainshed.training.checkpoints import Checkpoints
from trainshed.training.comparison import skill
from trainshed.training.loop import fit
from trainshed.training.metrics import describe, evaluate
from trainshed.training.screening import (
    NOISE,
    Arrival,
    defeats_champion,
    emptied_columns,
    odd_labels,
    sample_arrival,
)

log = logging.getLogger(__name__)

_MOST_ROWS = 50_000


@stage
def check(intake: Intake) -> Intake:
    champion, recipe = intake.champion, intake.listing.recipe
    if champion is None or recipe.feature_changes(champion.origin.recipe):
        return intake
    intake = intake.model_copy(deep=True)
    selection = intake.despite_broken_files(intake.select)
    if selection is None:
        return intake
    screen = _Screen(intake, champion, selection)
    arrivals = [
        arrival for source in list(intake.sources) if source.side == "train" and (arrival := screen.admit(source))
    ]
    if arrivals and len(rows := Rows.joined([arrival.rows for arrival in arrivals])):
        scores = np.concatenate([arrival.scores for arrival in arrivals])
        task = champion.features.target.task
        intake.champion_on_new_rows = evaluate(task, scores, rows.labels, rows.weights.astype(np.float64))
        changes = screen.profile.changes(rows, champion.features)
        # A new day always differs in its weekday.
        calendar = {feature.name for feature in champion.features.calendar}
        intake.drift = {name: change for name, change in changes.items() if name not in calendar}
        log.info("The champion on the new rows: %s", describe(intake.champion_on_new_rows))
        if drifted := [name for name, change in intake.drift.items() if change.drift > NOTABLE_DRIFT]:
            log.info("Drifted since the champion: %s", listing(drifted))
    return intake


class _Screen:
    def __init__(self, intake: Intake, champion: ExportedModel, selection: Selection) -> None:
        self.profile = Profile.read(champion.data)
        self._intake = intake
        self._champion = champion
        self._selection = selection
        self._encoder = Encoder.read(champion.data)
        known = {file.digest for file in champion.lineage.files}
        self._new = {source.digest for source in intake.sources} - known

    def admit(self, source: Source) -> Arrival | None:
        """A sample of the file's new rows; None if it has none, or is set aside."""
        listing, champion = self._intake.listing, self._champion
        most = max(_MOST_ROWS // max(len(self._new), 1), 5_000)
        try:
            arrival = sample_arrival(source, self._selection, champion.lineage, self._encoder, champion.scores, most)
        except FileError as fault:
            # From scratch, other columns are fine; and a new class calls for a rebuild.
            alone = self._selection.model_copy(update={"sources": [source]})
            if listing.mode == "retrain" and not self._has_new_class(alone):
                self._intake.put_aside(fault)
            return None
        if arrival is None or source.digest not in self._new or source.digest in listing.standing.released:
            return arrival
        if not (cause := self._fault(source, arrival)):
            return arrival
        advice = f"; if that is intended: trainshed release {listing.recipe.name} {source.path}"
        self._intake.put_aside(
            FileError(source.path, cause + advice * (listing.mode == "train")), depends_on_recipe=False
        )
        return None

    def _has_new_class(self, selection: Selection) -> bool:
        try:
            return bool(new_classes(selection, self._intake.listing.recipe.data, self._champion.features.target))
        except FileError:
            return False

    def _fault(self, source: Source, arrival: Arrival) -> str | None:
        features = self._champion.features
        if len(arrival.rows) and (cause := emptied_columns(self.profile.changes(arrival.rows, features), arrival)):
            return cause
        if self._intake.listing.mode == "train":
            return None
        if cause := odd_labels(arrival, features.target, self.profile):
            return cause
        if defeats_champion(arrival, self._champion.origin.skill) and not _can_be_learnt(
            source, self._intake.listing.recipe
        ):
            return "neither the champion nor a model trained on it beats a constant prediction there"
        return None


def _can_be_learnt(source: Source, recipe: Recipe) -> bool:
    """Tell a changed world, which a new model can learn, from labels that carry no signal."""
    log.info("The champion does no better than chance on %s; training on it alone to see why", source.path)
    by_hash = dict.fromkeys(["time", "id", "label_delay", "window"])
    data = recipe.data.model_copy(
        update={**by_hash, "valid": [], "test": [], "split": SplitSettings(valid=0.15, test=0.35)}
    )
    with tempfile.TemporaryDirectory(dir=source.folder.parent.parent) as scratch:
        prepared = prepare(select([source], data, None, 0, 0), data, Path(scratch))
        learner = recipe.model.learner(prepared, recipe.train)
        fit(learner, recipe.train, Checkpoints(Path(scratch) / "checkpoints"), lambda figures, update: None)
        labels = prepared.rows("test").labels
        return bool(skill(learner.scores("test"), labels) * np.sqrt(len(labels)) > NOISE)
