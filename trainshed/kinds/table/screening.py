"""A new table against what the champion saw: its gaps, its labels, and whether anything can be learnt from it."""

import logging
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trainshed.data.mends.mending import gone_columns
from trainshed.data.prepare.labels import new_classes
from trainshed.data.prepare.profile import Change, Profile
from trainshed.data.prepare.sample import PartRows
from trainshed.data.settings import DataSettings, SplitSettings
from trainshed.data.source import Source
from trainshed.data.splits.selection import Selection
from trainshed.evaluation.comparison import NOISE, skill
from trainshed.evaluation.metrics import evaluate
from trainshed.exported import ExportedModel
from trainshed.kinds.registry import kind_of
from trainshed.kinds.screening import Screening
from trainshed.models.fitting import fitted
from trainshed.recipe.schema import Recipe
from trainshed.runtime.columns.names import ColumnNames
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.encoding.features import Features
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.encoding.target import Target
from trainshed.runtime.errors import FileError, listing
from trainshed.runtime.parallel import ordered_map
from trainshed.training.checkpoints import Checkpoints

log = logging.getLogger(__name__)

_ENOUGH_ROWS = 30
_PLAIN_SIGNAL = 8  # in standard errors; one that is so strong all but never falls below NOISE
_MOST_ROWS = 50_000


@dataclass
class Arrival:
    """A sample of a file's new rows, as the champion encodes and scores them."""

    rows: Rows
    scores: Floats


class TableScreening(Screening[Arrival]):
    def __init__(self, champion: ExportedModel, selection: Selection, recipe: Recipe, is_retrain: bool) -> None:
        super().__init__(champion, selection, recipe, is_retrain)
        self._profile, self._encoder = Profile.read(champion.data), Encoder.read(champion.data)
        # The recipe may have changed. A column that it now reads otherwise, or not at all, is no file's fault.
        features = self._encoder.features
        before, now = (_declared(data, features) for data in (champion.origin.recipe.data, recipe.data))
        self._blanked = [
            name
            for role, names in features.roles.items()
            for name in names
            if now.get(name, role) != role or (name in before and name not in now)
        ]
        self._blanked += [name for name in gone_columns(selection.sources) if name not in self._blanked]
        features.weight = recipe.data.weight

    def sample(self, source: Source) -> Arrival | None:
        try:
            return self._sample(source)
        except FileError:
            alone, target = self.selection.model_copy(update={"sources": [source]}), self._encoder.features.target
            if not (classes := new_classes(alone, self.recipe.data, target)):
                raise
        # A new class calls for a rebuild, and is no reason to spare the file the other checks.
        target.classes += classes
        target.prior += [0.0] * len(classes)
        return self._sample(source)

    def _sample(self, source: Source) -> Arrival | None:
        lineage, splitter = self.champion.lineage, self.selection.splitter
        is_new = ~lineage.known_rows(source)
        if splitter.time:
            times = splitter.positions(source)
            has_waited = times > (lineage.splitter.newest if splitter.time == lineage.splitter.time else np.inf)
            is_new = (is_new | has_waited) & (times <= splitter.newest)
        count, most = np.count_nonzero(is_new), max(_MOST_ROWS // max(len(self.new_files), 1), 5_000)
        random, pieces = np.random.default_rng(0), []
        for part in source.parts() if count else []:
            chosen = np.flatnonzero(is_new[part.span])
            if len(chosen := chosen[random.random(len(chosen)) * count < most]):
                pieces.append((part, chosen))

        def encode(piece: PartRows) -> Rows:
            with piece[0].cells(piece[1], self._blanked) as cells:
                return self._encoder.encode_labelled(cells)[0]

        if not pieces:
            return None
        return Arrival(rows := Rows.joined(list(ordered_map(encode, pieces))), self.champion.score_encoded(rows))

    def objection(self, source: Source, sample: Arrival) -> str | None:
        if len(sample.rows) and (cause := emptied_columns(self._changes(sample.rows), sample)):
            return cause
        if not self.is_retrain:
            return None
        if cause := odd_labels(sample, self._encoder.features.target, self._profile):
            return cause
        if defeats_champion(sample, self._encoder.features.target, self.champion.origin.skill) and not _can_be_learnt(
            source, self.recipe
        ):
            return "neither the champion nor a model trained on it beats a constant prediction there"
        return None

    def summary(self, samples: list[Arrival]) -> tuple[dict[str, float], dict[str, Change]]:
        if not len(rows := Rows.joined([sample.rows for sample in samples])):
            return {}, {}
        target, scores = self._encoder.features.target, np.concatenate([sample.scores for sample in samples])
        if target.task == "multiclass":  # the champion gives a new class no chance
            scores = np.pad(scores, [(0, 0), (0, target.outputs - scores.shape[1])])
        metrics = evaluate(target, scores, rows.labels, rows.weights.astype(np.float64)) if target.column else {}
        calendar = {feature.name for feature in self.champion.features.calendar}  # a new day always differs in these
        return metrics, {name: change for name, change in self._changes(rows).items() if name not in calendar}

    def _changes(self, rows: Rows) -> dict[str, Change]:
        changes, behind = self._profile.changes(rows, self._encoder), self.champion.features.columns_behind
        return {name: changes[name] for name in changes if not set(behind(name)) & set(self._blanked)}


def emptied_columns(changes: Mapping[str, Change], arrival: Arrival) -> str | None:
    if len(arrival.rows) < _ENOUGH_ROWS:
        return None
    emptied = [name for name, change in changes.items() if change.missing_before < 0.5 and change.missing_now > 0.99]
    return f"{listing(emptied)} is empty, which was filled for the champion" if emptied else None


def odd_labels(arrival: Arrival, target: Target, profile: Profile) -> str | None:
    labels = arrival.rows.labels
    if not len(labels):
        return "no row has a label"
    if len(labels) < _ENOUGH_ROWS or not target.column:
        return None
    if not target.classes:
        if abs(labels.mean() - profile.label_mean) > 10 * target.scale:
            return f"the mean label is {labels.mean():.4g}, and was {profile.label_mean:.4g} for the champion"
    elif target.task == "binary":
        for index, before in enumerate([1 - profile.label_mean, profile.label_mean]):
            now, expected = int(np.count_nonzero(labels == index)), before * len(labels)
            if max(now, expected) >= _ENOUGH_ROWS and not expected / 10 <= now <= expected * 10:
                share = now / len(labels)
                return f"{share:.1%} of the labels are {target.classes[index]}, against {before:.1%} for the champion"
    if np.ptp(labels) == 0 and (not target.classes or (1 - target.prior[int(labels[0])]) * len(labels) >= _ENOUGH_ROWS):
        return "every row has the same label"
    return None


def defeats_champion(arrival: Arrival, target: Target, usual_skill: float) -> bool:
    """Whether the champion does no better than chance, on enough rows that it plainly should."""
    root = np.sqrt(len(arrival.rows))
    is_plain = usual_skill * root > _PLAIN_SIGNAL
    return bool(is_plain and skill(target, arrival.scores, arrival.rows.labels) * root < NOISE)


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
        preparation = kind_of(data).preparation
        prepared = preparation.prepare(preparation.select([source], data), data, Path(scratch))
        with fitted(recipe.family, prepared, recipe.train, Checkpoints(Path(scratch) / "checkpoints")) as (learner, _):
            labels = prepared.rows("test").labels
            return bool(skill(learner.target, learner.scores("test"), labels) * np.sqrt(len(labels)) > NOISE)
