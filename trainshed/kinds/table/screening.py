"""New rows of a table against what the champion saw: which of them to judge, and the order of the checks."""

import logging
import tempfile
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainshed.data.mends.mending import gone_columns
from trainshed.data.prepare.labels import new_classes
from trainshed.data.prepare.profile import Change, Profile
from trainshed.data.prepare.sample import PartRows
from trainshed.data.settings import DataSettings, SplitSettings
from trainshed.data.source import Source
from trainshed.data.splits.selection import Selection
from trainshed.data.stretches import pieces_of, with_rows
from trainshed.evaluation.comparison import NOISE, skill
from trainshed.evaluation.metrics import evaluate
from trainshed.exported import ExportedModel
from trainshed.kinds.registry import kind_of
from trainshed.kinds.screening import Arrival, Objection, Screening
from trainshed.kinds.table.breakages.case import Case
from trainshed.kinds.table.breakages.fit import Fit
from trainshed.kinds.table.breakages.history import History
from trainshed.kinds.table.breakages.labels import ENOUGH_ROWS, inverted_labels, odd_classes, one_label, shifted_level
from trainshed.kinds.table.breakages.parts import later_words, surroundings, worst_stretch
from trainshed.kinds.table.breakages.raw_rows import RawRows, affordable, drawn
from trainshed.kinds.table.breakages.swaps import swapped_columns
from trainshed.kinds.table.breakages.units import features_in_another_unit, label_in_another_unit
from trainshed.models.fitting import fitted
from trainshed.recipe.schema import Recipe
from trainshed.runtime.columns.names import ColumnNames
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.encoding.features import Features
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.errors import FileError, listing
from trainshed.runtime.parallel import ordered_map
from trainshed.training.checkpoints import Checkpoints

log = logging.getLogger(__name__)

_PLAIN_SIGNAL = 8  # in standard errors; one that is so strong all but never falls below NOISE
_MOST_ROWS = 50_000
_MOST_TRIED_ROWS = 10_000
_FEWEST_ROWS = 10


@dataclass
class Scored:
    """Usable rows, as the champion encodes and scores them."""

    rows: Rows
    scores: Floats
    sources: list[Source]
    places: NDArray[np.int64]  # [rows, 2]: which of the sources each is from, and where in it

    def __getitem__(self, chosen: NDArray[np.int64]) -> "Scored":
        return Scored(self.rows[chosen], self.scores[chosen], self.sources, self.places[chosen])

    def pieces(self, most: int) -> list[PartRows]:
        owners, places = self.places[drawn(np.arange(len(self.places)), most)].T
        return [piece for at, source in enumerate(self.sources) for piece in pieces_of(source, places[owners == at])]


class TableScreening(Screening[Scored]):
    def __init__(self, champion: ExportedModel, selection: Selection, recipe: Recipe) -> None:
        super().__init__(champion, selection, recipe)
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
        self._history = cache(partial(History.of, champion, self._encoder, selection.sources, blanked=self._blanked))

    def sample(self, arrival: Arrival) -> Scored:
        try:
            return self._sample(arrival)
        except FileError:
            alone = self.selection.model_copy(update={"sources": [arrival.source]})
            if not (classes := new_classes(alone, self.recipe.data, target := self._encoder.features.target)):
                raise
        # A new class calls for a rebuild, and is no reason to spare the file the other checks.
        target.classes += classes
        target.prior += [0.0] * len(classes)
        return self._sample(arrival)

    def _sample(self, arrival: Arrival) -> Scored:
        def encode(piece: PartRows) -> tuple[Rows, NDArray[np.int64]]:
            with piece[0].cells(piece[1], self._blanked) as cells:
                rows, usable = self._encoder.encode_labelled(cells)
            return rows, piece[0].span.start + piece[1][usable]

        most = max(_MOST_ROWS // max(len(self.new_files), 1), 5_000)
        pieces = pieces_of(arrival.source, drawn(np.flatnonzero(arrival.rows), most))
        blocks, places = zip(*ordered_map(encode, pieces), strict=True)
        rows, found = Rows.joined(blocks), np.concatenate(places)
        return Scored(rows, self.champion.score_encoded(rows), [arrival.source], np.column_stack([0 * found, found]))

    def objection(self, arrival: Arrival, sample: Scored) -> Objection | None:
        if not len(sample.rows):
            return Objection("no row has a label", is_explained=False)
        label = self._encoder.features.target.column
        relabelled = arrival.rows & (self.champion.lineage.corrected_rows(arrival.source, label) if label else False)
        corrections = relabelled | later_words(arrival, self.selection, self.recipe.data)
        if not corrections.any():
            return self._to_rows(sample, arrival)
        # Corrections are the very rows on which the champion's labels were wrong, and say little alone.
        is_corrected = corrections[sample.places[:, 1]]
        added, corrected = sample[np.flatnonzero(~is_corrected)], sample[np.flatnonzero(is_corrected)]
        objection = self._to_rows(added, Arrival(arrival.source, arrival.rows & ~corrections))
        if not objection and relabelled.any():
            around = surroundings(arrival, relabelled)
            objection = self._to_rows(self._sample(around), around, in_parts=False)
        if objection or len(corrected.rows) < ENOUGH_ROWS:
            return objection
        return label_in_another_unit(self._case(corrected), is_chosen=True)

    def joint_objection(self, samples: list[Scored]) -> Objection | None:
        return self._to_rows(self._joined(samples), None, in_parts=False)

    def _to_rows(self, sample: Scored, arrival: Arrival | None, in_parts: bool = True) -> Objection | None:
        if len(sample.rows) < _FEWEST_ROWS:
            return None
        case, is_enough = self._case(sample, arrival), len(sample.rows) >= ENOUGH_ROWS
        emptied = [name for name, now in case.changes.items() if now.missing_before < 0.5 and now.missing_now > 0.99]
        if emptied and is_enough:
            return Objection(f"{listing(emptied)} is empty, which was filled for the champion")
        if not case.fit.target.column:
            return None
        found = _explained(case) or (self._to_stretch(sample) if in_parts else None) or odd_classes(case)
        if found := found or (one_label(case.fit) if is_enough else None):
            return found
        if arrival and _defeats_champion(case) and not _can_be_learnt(arrival, self.recipe):
            return Objection("neither the champion nor a model trained on it beats a constant prediction there", False)
        return shifted_level(case)

    def _to_stretch(self, sample: Scored) -> Objection | None:
        """Sound rows and broken ones may have been added to one file since the last run."""
        stretch = worst_stretch(self._fit(sample.rows, sample.scores))
        if stretch is None or not (found := _explained(self._case(sample[stretch]), is_chosen=True)):
            return None
        first, last = sample.places[stretch[[0, -1]], 1] + 1
        return Objection(f"from about row {first:,} to {last:,}, {found.cause}")

    def _case(self, sample: Scored, arrival: Arrival | None = None) -> Case:
        features, rows = self._encoder.features, int(np.count_nonzero(arrival.rows)) if arrival else len(sample.rows)
        return Case(
            fit=self._fit(sample.rows, sample.scores),
            changes=self._changes(sample.rows),
            usual_skill=self.champion.origin.skill,
            encoder=self._encoder,
            profile=self._profile,
            unchecked={*self._blanked, self.recipe.data.time or ""},
            fit_of=lambda rows: self._fit(rows, self.champion.score_encoded(rows)),
            read_rows=lambda: RawRows.of(
                sample.pieces(affordable(features, _MOST_TRIED_ROWS)), features, self._blanked
            ),
            # Arrivals of about one size share it.
            read_history=lambda: self._history(2 ** round(np.log2(rows))),
        )

    def _fit(self, rows: Rows, scores: Floats) -> Fit:
        target = self._encoder.features.target
        return Fit(target, target.objective.points(self._padded(scores)), rows.labels)

    def _padded(self, scores: Floats) -> Floats:
        """The champion gives a new class no chance."""
        target = self._encoder.features.target
        return (
            np.pad(scores, [(0, 0), (0, target.outputs - scores.shape[1])]) if target.task == "multiclass" else scores
        )

    def _joined(self, samples: list[Scored]) -> Scored:
        return Scored(
            Rows.joined([sample.rows for sample in samples]),
            np.concatenate([sample.scores for sample in samples]),
            [sample.sources[0] for sample in samples],
            np.concatenate([sample.places + np.array([at, 0]) for at, sample in enumerate(samples)]),
        )

    def summary(self, samples: list[Scored]) -> tuple[dict[str, float], dict[str, Change]]:
        if not len(rows := (joined := self._joined(samples)).rows):
            return {}, {}
        target, weights = self._encoder.features.target, rows.weights.astype(np.float64)
        metrics = evaluate(target, self._padded(joined.scores), rows.labels, weights) if target.column else {}
        calendar = {feature.name for feature in self.champion.features.calendar}  # a new day always differs in these
        return metrics, {name: change for name, change in self._changes(rows).items() if name not in calendar}

    def _changes(self, rows: Rows) -> dict[str, Change]:
        changes = self._profile.changes(rows, self._encoder)
        behind = self.champion.features.columns_behind_each(list(changes))
        return {
            name: changes[name]
            for name, columns in zip(changes, behind, strict=True)
            if set(columns).isdisjoint(self._blanked) and name != self.champion.features.trend_name
        }


def _explained(case: Case, is_chosen: bool = False) -> Objection | None:
    """Columns come first, since the champion's scores mean little while one is broken."""
    return (
        swapped_columns(case, is_chosen)
        or features_in_another_unit(case)
        or label_in_another_unit(case, is_chosen)
        or inverted_labels(case.fit, case.usual_skill)
    )


def _defeats_champion(case: Case) -> bool:
    """Whether the champion does no better than chance, on enough rows that it plainly should."""
    root = np.sqrt(len(case.fit))
    return bool(case.usual_skill * root > _PLAIN_SIGNAL and case.fit.skill * root < NOISE)


def _declared(data: DataSettings, features: Features) -> dict[str | None, str]:
    """The role that the recipe gives to each of a model's columns that it names."""
    columns = ColumnNames([*features.notation, *features.columns])
    roles = data.declared_roles | {"ignored": data.ignore}
    return {columns.find(name): role for role, names in roles.items() for name in names}


def _can_be_learnt(arrival: Arrival, recipe: Recipe) -> bool:
    """Tell a changed world, which a new model can learn, from labels that carry no signal."""
    source = arrival.source if arrival.rows.all() else with_rows(arrival.source, arrival.rows)
    log.info("The champion does no better than chance on %s; training on its new rows alone to see why", source.path)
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
