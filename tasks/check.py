"""Check new files against the champion: set the broken ones aside, and measure drift."""

import logging
import tempfile
from pathlib import Path

import numpy as np

from trainshed.data.prepare.labels import new_classes
from trainshed.data.prepare.prepared import prepare
from trainshed.data.prepare.profile import NOTABLE_DRIFT, Change, Profile
from trainshed.data.settings import DataSettings, SplitSettings
from trainshed.data.source import Source
from trainshed.data.splits.selection import Selection, select
from trainshed.evaluation.comparison import skill
from trainshed.evaluation.metrics import describe, evaluate
from trainshed.evaluation.screening import (
    NOISE,
    Arrival,
    defeats_champion,
    emptied_columns,
    odd_labels,
    sample_arrival,
)
from trainshed.exported import ExportedModel
from trainshed.kinds.text.evaluation import misalignment, overlap_figures, sentence_pairs
from trainshed.recipe.schema import Recipe
from trainshed.runs.inputs import Intake
from trainshed.runtime.columns.names import ColumnNames
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.encoding.features import Features
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.errors import FileError, listing
from trainshed.tasks.stage import stage
from trainshed.training.checkpoints import Checkpoints
from trainshed.training.loop import fit

log = logging.getLogger(__name__)

_MOST_ROWS = 50_000
_OTHER_QUESTION = {"data.label", "data.task", "data.user", "data.item"}
_MOST_SENTENCES = 500


@stage
def check(intake: Intake) -> Intake:
    champion, recipe = intake.champion, intake.listing.recipe
    if champion is None or _OTHER_QUESTION & set(recipe.feature_changes(champion.origin.recipe)):
        return intake
    intake = intake.model_copy(deep=True)
    selection = intake.despite_broken_files(intake.select)
    if selection is None:
        return intake
    if champion.features.translates or recipe.model.TAKES == "text":
        return _check_text(intake, champion) if champion.features.translates else intake
    screen = _Screen(intake, champion, selection)
    arrivals = [
        arrival for source in list(intake.sources) if source.side == "train" and (arrival := screen.admit(source))
    ]
    if arrivals and len(rows := Rows.joined([arrival.rows for arrival in arrivals])):
        scores = np.concatenate([screen.for_every_class(arrival.scores) for arrival in arrivals])
        task = champion.features.target.task
        if champion.features.target.column:
            intake.champion_on_new_rows = evaluate(task, scores, rows.labels, rows.weights.astype(np.float64))
            log.info("The champion on the new rows: %s", describe(intake.champion_on_new_rows))
        changes = screen.changes(rows)
        # A new day always differs in its weekday.
        calendar = {feature.name for feature in champion.features.calendar}
        intake.drift = {name: change for name, change in changes.items() if name not in calendar}
        if drifted := [name for name, change in intake.drift.items() if change.drift > NOTABLE_DRIFT]:
            log.info("Drifted since the champion: %s", listing(drifted))
    return intake


def _check_text(intake: Intake, champion: ExportedModel) -> Intake:
    listing, known, admitted = intake.listing, {file.digest for file in champion.lineage.files}, []
    if listing.mode == "train":  # which stops only at what cannot be learnt from at all
        return intake
    for source in [source for source in intake.sources if source.side == "train" and source.digest not in known]:
        new = np.flatnonzero(~champion.lineage.known_rows(source))
        new = new[:: len(new) // _MOST_SENTENCES + 1]
        pieces = [
            (part, new[(new >= part.span.start) & (new < part.span.stop)] - part.span.start) for part in source.parts()
        ]
        if not len(new):
            continue
        try:
            pairs = sentence_pairs([own for own in pieces if len(own[1])])
            if source.digest not in listing.standing.released and (cause := misalignment(champion, pairs)):
                intake.put_aside(FileError(source.path, cause), depends_on_recipe=False)
            else:
                admitted.append(pairs)
        except FileError as fault:
            intake.put_aside(fault)
    if admitted:
        intake.champion_on_new_rows = overlap_figures(champion, admitted, _MOST_SENTENCES)
        log.info("The champion on the new rows: %s", describe(intake.champion_on_new_rows))
    return intake


class _Screen:
    def __init__(self, intake: Intake, champion: ExportedModel, selection: Selection) -> None:
        self._profile = Profile.read(champion.data)
        self._intake = intake
        self._champion = champion
        self._selection = selection
        self._encoder = Encoder.read(champion.data)
        known = {file.digest for file in champion.lineage.files}
        self._new = {source.digest for source in intake.sources} - known
        # The recipe may have changed. A column that it now reads otherwise, or not at all, is no file's fault.
        data, features = intake.listing.recipe.data, self._encoder.features
        before, now = (_declared(own, features) for own in (champion.origin.recipe.data, data))
        self._blanked = [
            name
            for role, names in features.roles.items()
            for name in names
            if now.get(name, role) != role or (name in before and name not in now)
        ]
        features.weight = data.weight

    def admit(self, source: Source) -> Arrival | None:
        """A sample of the file's new rows; None if it has none, or is set aside."""
        listing = self._intake.listing
        try:
            arrival = self._sample(source)
        except FileError as fault:
            if listing.mode == "retrain":  # from scratch, other columns are fine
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

    def changes(self, rows: Rows) -> dict[str, Change]:
        features = self._champion.features
        changes = self._profile.changes(rows, self._encoder)
        return {name: changes[name] for name in changes if not set(features.columns_behind(name)) & set(self._blanked)}

    def for_every_class(self, scores: Floats) -> Floats:
        """The champion gives a new class no chance."""
        target = self._encoder.features.target
        return np.pad(scores, [(0, 0), (0, target.outputs - scores.shape[1])]) if scores.ndim == 2 else scores

    def _sample(self, source: Source) -> Arrival | None:
        champion, target = self._champion, self._encoder.features.target
        most = max(_MOST_ROWS // max(len(self._new), 1), 5_000)

        def sample() -> Arrival | None:
            reading = self._encoder, champion.score_encoded, most, self._blanked
            return sample_arrival(source, self._selection, champion.lineage, *reading)

        try:
            return sample()
        except FileError:
            alone = self._selection.model_copy(update={"sources": [source]})
            if not (classes := new_classes(alone, self._intake.listing.recipe.data, target)):
                raise
        # A new class calls for a rebuild, and is no reason to spare the file the other checks.
        target.classes += classes
        target.prior += [0.0] * len(classes)
        return sample()

    def _fault(self, source: Source, arrival: Arrival) -> str | None:
        if len(arrival.rows) and (cause := emptied_columns(self.changes(arrival.rows), arrival)):
            return cause
        if self._intake.listing.mode == "train":
            return None
        if cause := odd_labels(arrival, self._encoder.features.target, self._profile):
            return cause
        if defeats_champion(arrival, self._champion.origin.skill) and not _can_be_learnt(
            source, self._intake.listing.recipe
        ):
            return "neither the champion nor a model trained on it beats a constant prediction there"
        return None


def _declared(data: DataSettings, features: Features) -> dict[str | None, str]:
    """The role that the recipe gives to each of a model's columns that it names."""
    columns = ColumnNames([*features.notation, *features.columns])
    roles = data.declared_roles | {"ignored": data.ignore}
    return {columns.find(name): role for role, names in roles.items() for name in names}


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
