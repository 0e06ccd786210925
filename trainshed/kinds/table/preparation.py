"""Inferring a table's columns, and encoding its rows one part at a time."""

from collections import deque
from math import inf
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainshed.data.files import SPLITS, Split
from trainshed.data.prepare.encoding import tallied_parts
from trainshed.data.prepare.giveaways import giveaways
from trainshed.data.prepare.inference import fit_features, learn_notation
from trainshed.data.prepare.labels import choose_target, rows_that_count
from trainshed.data.prepare.prepared import Contents, Prepared, store_rows
from trainshed.data.prepare.profile import Profile, thinned
from trainshed.data.prepare.sample import Sample
from trainshed.data.prepare.spelling_scan import Scanned, scan_spellings
from trainshed.data.prepare.tally import Tally, renumber
from trainshed.data.prepare.trend import add_trend
from trainshed.data.settings import COLUMN_USES, DataSettings, dense_columns
from trainshed.data.splits.cuts import Copies
from trainshed.data.splits.lineage import TRAIN, UNUSED
from trainshed.data.splits.selection import HELD_OUT_TOO, Selection
from trainshed.kinds.preparation import Preparation, Suggestions
from trainshed.runtime.columns.names import ColumnNames, all_columns, as_named
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.encoding.features import DAY, Features
from trainshed.runtime.encoding.rows import Rows, StoredRows
from trainshed.runtime.encoding.target import Target
from trainshed.runtime.encoding.vocabulary import Vocabulary
from trainshed.runtime.errors import InputError, listing, suggestion
from trainshed.runtime.parallel import ordered_map
from trainshed.runtime.settings import as_list
from trainshed.runtime.storage import flushing

_RUN_ROWS = 100_000


class TablePreparation(Preparation):
    copies: Copies = "near"

    def build(
        self, selection: Selection, settings: DataSettings, parent: Path | None, inherited: Encoder | None, folder: Path
    ) -> None:
        contents = Contents(
            splits={split: StoredRows(name=split) for split in SPLITS}, has_test_files=bool(settings.test)
        )
        if inherited:
            features, vocabulary = self._inherit(inherited.features, selection, settings), inherited.vocabulary
            contents.is_inherited, contents.earlier_rows = True, selection.parents_rows
        else:
            features, contents.giveaways = self._infer(selection, settings)
            vocabulary = Vocabulary(len(features.fields), features.buckets)
        # Later rows are answered as the newest that were learnt. A warm start keeps the range that it knows.
        if features.trend and (not inherited or (selection.refit and selection.refit.is_whole)):
            splitter = selection.splitter
            features.numeric[-1].ceiling = min(splitter.newest, inf if selection.refit else splitter.test_from) / DAY
        if settings.sub_sample_rate and features.target.task != "binary":
            raise InputError("data.sub_sample_rate: only a binary task has negative rows to drop")
        contents.unused_columns = self._unused_columns(selection, settings, features)
        spellings, tally = (
            scan_spellings(features, self._with_ids(features, selection, settings), inherited),
            Tally(vocabulary),
        )
        with flushing(folder):
            store_rows(
                tallied_parts(selection, features, spellings, tally, settings), selection, settings, contents, folder
            )
            vocabulary, indices = self._settle(tally, Encoder(features, vocabulary, spellings), selection, settings)
            for split, stored in contents.splits.items():
                if not len(stored):
                    raise InputError(_no_rows(split, settings, selection))
                deque(ordered_map(lambda rows: renumber(rows, indices), stored.open(folder, "r+").runs(_RUN_ROWS)), 0)
        encoder = Encoder(features, vocabulary, spellings.of_known_ids(vocabulary))
        splits = {split: stored.open(folder) for split, stored in contents.splits.items()}
        _describe_labels(features.target, splits["train"], keep_scaling=bool(inherited) or not features.target.column)
        if not (features.target.classes or features.has_events):
            _describe_range(features.target, splits, is_inherited=bool(inherited))
        contents.passed_over |= self._complete(splits, encoder, selection, settings, parent, folder)
        Profile.of(splits["valid" if settings.sub_sample_rate else "train"], encoder).write(folder)
        encoder.write(folder)
        contents.write(folder)

    def suggestions(self, selection: Selection, settings: DataSettings) -> Suggestions:
        features, found = self._infer(selection, settings)
        return Suggestions(features.target.task, features.roles, features.left_out, found)

    def facts(self, data: Prepared) -> dict[str, str]:
        features = data.encoder.features
        positive = features.target.classes[1] if features.target.task == "binary" else ""
        return {"Trend": features.trend or "", "Positive class": positive}

    def _infer(self, selection: Selection, settings: DataSettings) -> tuple[Features, list[str]]:
        """The features as the training rows suggest them, and any columns that give the label away."""
        columns = checked_columns(selection, settings)
        target = choose_target(selection, settings)
        if not (pieces := list(rows_that_count(selection, settings, target))):
            raise InputError(_no_rows("train", settings, selection))
        features = fit_features(sample := Sample(pieces, columns), columns, target, settings, selection.callers_columns)
        found = giveaways(sample, features)
        if selection.trend != "never" and (time := ColumnNames(features.roles["date"]).find(str(settings.time))):
            add_trend(features, sample, time, must_last=selection.trend != "always")
        return features, found

    def _inherit(self, parent: Features, selection: Selection, settings: DataSettings) -> Features:
        features = parent.model_copy(deep=True, update={"reading": settings.reading})
        if not selection.refit:
            self._check_labels(features.target, selection, settings)
        if parent.format == 1:  # which kept little of how its columns were written
            columns = as_named(_training_columns(selection), [*features.columns, *_named_columns(settings)])
            add_notation(features, selection.model_copy(update={"parent": None}), columns, settings)
        return features

    def _check_labels(self, target: Target, selection: Selection, settings: DataSettings) -> None:
        choose_target(selection, settings, target)

    def _with_ids(self, features: Features, selection: Selection, settings: DataSettings) -> list[Scanned]:
        return [(part, {}) for part in selection.parts() if (selection.splits(part) != UNUSED).any()]

    def _settle(
        self, tally: Tally, encoder: Encoder, selection: Selection, settings: DataSettings
    ) -> tuple[Vocabulary, NDArray[np.int32]]:
        return tally.settle(settings.min_count)

    def _complete(
        self,
        splits: dict[Split, Rows],
        encoder: Encoder,
        selection: Selection,
        settings: DataSettings,
        parent: Path | None,
        folder: Path,
    ) -> dict[str, int]:
        """Write whatever else the kind needs. Returns the rows that this passed over."""
        return {}

    def _unused_columns(self, selection: Selection, settings: DataSettings, features: Features) -> dict[str, str]:
        trained = set(_training_columns(selection))
        return {
            name: reason or ("is new, and joins at the next `train`" if name in trained else "is in no training file")
            for name, reason in other_columns(selection, settings, features.columns, features.left_out).items()
        }


def add_notation(features: Features, selection: Selection, columns: list[str], settings: DataSettings) -> None:
    roles = {column: role for role, names in features.roles.items() for column in names}
    features.notation |= learn_notation(Sample(list(selection.pieces(TRAIN)), columns), roles, features, settings)


def other_columns(
    selection: Selection, settings: DataSettings, features: list[str], left_out: dict[str, str]
) -> dict[str, str | None]:
    """The files' columns that a model does not take, each with the reason if the recipe or inference has one."""
    used = dict.fromkeys([*features, *filter(None, [settings.label, settings.weight])])
    reasons = dict.fromkeys(filter(None, [settings.time, settings.id]), "only splits the rows")
    reasons |= left_out | dict.fromkeys(settings.ignore, "is under data.ignore")
    present = all_columns(source.manifest.columns for source in selection.sources)
    named = zip(present, as_named(present, [*used, *reasons]), strict=True)
    return {name: reasons.get(column) for name, column in named if column not in used}


def _training_columns(selection: Selection) -> list[str]:
    return all_columns(source.manifest.columns for source in selection.sources if source.split == "train")


def _named_columns(settings: DataSettings) -> dict[str, str]:
    """With the setting that names each."""
    return {column: key for key in COLUMN_USES for column in as_list(getattr(settings, key, None) or [])}


def checked_columns(selection: Selection, settings: DataSettings) -> list[str]:
    """Those of the training files, in the recipe's spelling where it names them."""
    columns, path, named = _training_columns(selection), selection.sources[0].path, _named_columns(settings)
    present, uses = ColumnNames(columns), dict[str, str]()
    for slot, size in settings.dense_slots.items():
        if not present.find(dense_columns(slot, size)[0]):
            raise InputError(f"data.dense_slots: {slot!r} never occurs in {path}")
    for slot in settings.slots:
        if slot not in columns:
            raise InputError(f"data.slots: {slot!r} never occurs in {path}")
    for column, key in [*named.items(), *([(settings.id, "id")] if settings.id else [])]:
        if (found := present.find(column)) is None:
            hint = suggestion(column, columns)
            raise InputError(f"data.{key}: {path} has no column {column!r}{hint}; there are: {listing(columns)}")
        if key != "id" and found in uses:
            raise InputError(f"data: column {found!r} of {path} is under both {uses[found]} and {key}")
        uses[found] = key
    if not any(selection.pieces(TRAIN)):
        raise InputError(_no_rows("train", settings, selection))
    return as_named(columns, named)


def _describe_labels(target: Target, rows: Rows, keep_scaling: bool) -> None:
    chunks = [slice(start, start + 1_000_000) for start in range(0, len(rows), 1_000_000)]
    weight = rows.weights.sum(dtype=np.float64)
    if target.classes:
        classes = len(target.classes)
        totals = sum(np.bincount(rows.labels[at].astype(int), rows.weights[at], classes) for at in chunks)
        smoothing = weight / len(rows) / 2  # no class is impossible
        target.prior = (np.add(totals, smoothing) / (weight + classes * smoothing)).tolist()
        return
    mean = float(sum(rows.labels[at] @ rows.weights[at] for at in chunks) / weight)
    target.prior = [mean]
    if not keep_scaling:
        variance = sum((rows.labels[at] - mean) ** 2 @ rows.weights[at] for at in chunks) / weight
        target.mean, target.scale = mean, float(np.sqrt(variance)) or 1.0


def _describe_range(target: Target, splits: dict[Split, Rows], is_inherited: bool) -> None:
    rows = thinned(splits["train"])
    target.percentiles = np.percentile(rows.labels, range(101), weights=rows.weights, method="inverted_cdf").tolist()
    was_so = target.is_never_negative or not is_inherited
    target.is_never_negative = was_so and all(rows.labels.min() >= 0 for rows in splits.values())


def _no_rows(split: Split, settings: DataSettings, selection: Selection) -> str:
    if (not getattr(settings, split) or split == "train") and (copies := selection.passed_over()[HELD_OUT_TOO]):
        return f"no {split} rows are left: {copies:,} rows of data.train are also in data.valid or data.test"
    if split != "train" and getattr(settings, split):
        return f"data.{split}: the files have no labelled rows"
    if settings.split.valid_from:
        return f"data.split: the cut-off dates leave no labelled {split} rows"
    needs = "rows at three or more different times" if settings.time else "more distinct rows"
    return f"the split leaves no labelled {split} rows: it needs {needs}, or data.valid and data.test"
