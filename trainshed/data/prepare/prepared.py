"""From selected rows to an encoder and memory-mapped arrays, one part at a time."""

import os
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from trainshed.data.files import SIDES, Side, identify
from trainshed.data.prepare.encoding import EncodedPart, tallied_parts
from trainshed.data.prepare.giveaways import giveaways
from trainshed.data.prepare.inference import fit_features, learn_notation
from trainshed.data.prepare.labels import choose_target, rows_that_count
from trainshed.data.prepare.profile import Profile
from trainshed.data.prepare.sample import Piece, Sample
from trainshed.data.prepare.spelling_scan import Scanned, scan_spellings
from trainshed.data.prepare.tally import Tally, renumber
from trainshed.data.settings import COLUMN_USES, DataSettings, dense_columns
from trainshed.data.splits.lineage import TEST, TRAIN, UNUSED
from trainshed.data.splits.selection import CHAMPION_HAD, HELD_OUT_TOO, Selection
from trainshed.kinds.events.catalogue import build_catalogue, listed_ids, tally_listed
from trainshed.kinds.text.corpus import Corpus
from trainshed.runtime.columns.names import ColumnNames, all_columns, as_named
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.encoding.events import NEW, TESTED, VALIDATED, Catalogue
from trainshed.runtime.encoding.features import Features
from trainshed.runtime.encoding.rows import Rows, StoredRows
from trainshed.runtime.encoding.target import Target
from trainshed.runtime.encoding.vocabulary import Vocabulary
from trainshed.runtime.errors import InputError, listing, suggestion
from trainshed.runtime.parallel import ordered_map
from trainshed.runtime.reading import plain_name
from trainshed.runtime.settings import as_list
from trainshed.runtime.storage import Document, fingerprint, flushing, publishing
from trainshed.source_code import code_digest

_TEST_ORIGINS = "test.origins"
_TEXT_COLUMNS = ("source", "target", "alignment")
_RUN_ROWS = 100_000


class Contents(Document):
    FILE: ClassVar[str] = "prepared.json"
    format: int = 2
    sides: dict[Side, StoredRows]
    passed_over: dict[str, int] = {}  # by a phrase such as "rows without a label"
    unused_columns: dict[str, str] = {}  # with the reason
    giveaways: list[str] = []
    has_test_files: bool = False
    pieces: list[int] = []  # the sizes of text's two vocabularies
    max_length: int = 0
    dropped: dict[str, int] = {}  # pairs of sentences, by the reason
    earlier_rows: int = 0  # that the parent of a warm start had
    # The training rows are shuffled within each of these stretches; without any, they keep their order.
    shuffle_ends: list[int] = []

    @property
    def drops(self) -> str:
        return ", ".join(f"{count:,} {reason}" for reason, count in self.dropped.items())

    @property
    def sizes(self) -> str:
        return ", ".join(f"{len(rows):,} {side}" for side, rows in self.sides.items())


@dataclass
class Prepared:
    folder: Path

    @cached_property
    def contents(self) -> Contents:
        return Contents.read(self.folder)

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder.read(self.folder)

    @property
    def vocabulary_size(self) -> int:
        return max(self.contents.pieces, default=len(self.encoder.vocabulary))

    @property
    def signature(self) -> str:
        """The same for rows that were made again, on which a checkpoint can go on."""
        pieces = [file.read_bytes().hex() for file in sorted(self.folder.glob("*.spm"))]
        return fingerprint(self.contents, self.encoder.features, len(self.encoder.vocabulary), pieces)

    def rows(self, side: Side) -> Rows:
        return self.contents.sides[side].open(self.folder)

    def raw_test_rows(
        self, selection: Selection, most: int, is_first: bool = False
    ) -> tuple[NDArray[np.int64], list[Piece]]:
        """Up to so many of the test rows: their positions in `rows("test")`, and where they came from."""
        origins = np.memmap(self.folder / _TEST_ORIGINS, np.int64, "r").reshape(-1, 2)
        chosen = np.sort(np.random.default_rng(0).choice(len(origins), min(most, len(origins)), replace=False))
        chosen = np.arange(len(chosen)) if is_first else chosen
        part_numbers, rows = np.asarray(origins[chosen]).T
        parts = selection.parts()
        return chosen, [(parts[number], rows[part_numbers == number]) for number in np.unique(part_numbers)]


def prepare(selection: Selection, settings: DataSettings, cache: Path, parent: Path | None = None) -> Prepared:
    """With `parent`, the folder of a model, keep its features and extend its vocabulary."""
    inherited = Encoder.read(parent) if parent else None
    key = fingerprint(
        [(source.folder.name, source.side) for source in selection.sources + selection.tables],
        selection.split,
        selection.fold,
        settings.model_dump(exclude={"train", "valid", "test", "credentials"}),
        inherited and (inherited.features, len(inherited.vocabulary), selection.parent, selection.replay),
        str(parent),
        [identify(Path(file), "train", cache.with_name("digests")).digest for file in settings.vocabulary.files],
        code_digest(__name__),
    )
    folder, earlier = cache / key, selection.champions_target
    if (
        earlier
        and earlier.classes
        and not (folder.exists() and _follows(Features.read(folder).target, earlier, settings))
    ):
        folder = cache / fingerprint(key, earlier.classes)
    if folder.exists():
        os.utime(folder)
    else:
        with publishing(folder) as draft:
            draft.mkdir()
            if settings.format == "parallel":
                _build_text(selection, settings, parent, draft)
            else:
                _build(selection, settings, parent, inherited, draft)
    return Prepared(folder)


def _follows(target: Target, earlier: Target, settings: DataSettings) -> bool:
    return target.following(earlier, settings.positive).classes == target.classes


def _build(
    selection: Selection, settings: DataSettings, parent: Path | None, inherited: Encoder | None, folder: Path
) -> None:
    contents = Contents(sides={side: StoredRows(name=side) for side in SIDES}, has_test_files=bool(settings.test))
    if inherited:
        features, vocabulary = _inherit_features(inherited.features, selection, settings), inherited.vocabulary
        contents.earlier_rows = selection.parents_rows
    else:
        features, contents.giveaways = infer_features(selection, settings)
        vocabulary = Vocabulary(len(features.fields), features.buckets)
    if settings.sub_sample_rate and features.target.task != "binary":
        raise InputError("data.sub_sample_rate: only a binary task has negative rows to drop")
    contents.unused_columns = _unused_columns(selection, settings, features)
    scanned: list[Scanned] = [(part, {}) for part in selection.parts() if (selection.sides(part) != UNUSED).any()]
    scanned += listed_ids(features, selection, settings) if features.has_events else []
    spellings, tally = scan_spellings(features, scanned, inherited), Tally(vocabulary)
    with flushing(folder):
        _store(tallied_parts(selection, features, spellings, tally, settings), selection, settings, contents, folder)
        if features.has_events:
            tally_listed(tally, Encoder(features, vocabulary, spellings), selection, settings)
        # A held-out user has to be told from the others, though nothing was learnt about them.
        vocabulary, indices = tally.settle(0 if features.has_events else settings.min_count)
        for side, stored in contents.sides.items():
            if not len(stored):
                raise InputError(_no_rows(side, settings, selection))
            deque(ordered_map(lambda rows: renumber(rows, indices), stored.open(folder, "r+").runs(_RUN_ROWS)), 0)
    encoder = Encoder(features, vocabulary, spellings.of_known_ids(vocabulary))
    training = contents.sides["train"].open(folder)
    _describe_labels(features.target, training, keep_scaling=inherited is not None or not features.target.column)
    if features.has_events:
        _describe_ratings(features.target, training, settings, is_warm=inherited is not None)
        sides = {side: stored.open(folder) for side, stored in contents.sides.items()}
        catalogue = build_catalogue(sides, encoder, selection, settings, Catalogue.read(parent) if parent else None)
        catalogue.write(folder)
        if repeats := sum(map(len, sides.values())) - len(catalogue.events.on([NEW, VALIDATED, TESTED]).items):
            contents.passed_over["events of a user and item that another row has too"] = repeats
    Profile.of(contents.sides["valid"].open(folder) if settings.sub_sample_rate else training, encoder).write(folder)
    encoder.write(folder)
    contents.write(folder)


def _build_text(selection: Selection, settings: DataSettings, parent: Path | None, folder: Path) -> None:
    corpus = Corpus(selection, settings, parent)
    contents = Contents(
        sides={side: StoredRows(name=side) for side in SIDES},
        pieces=corpus.tokenizer.sizes,
        max_length=settings.max_length,
    )
    with flushing(folder):
        _store(corpus.encoded_parts(), selection, settings, contents, folder)
    contents.passed_over.pop(CHAMPION_HAD, None)  # the corpus counts those, since it holds some out again
    contents.unused_columns = _unused_text_columns(selection)
    contents.dropped, contents.earlier_rows = dict(+corpus.dropped), selection.parents_rows
    for side in (side for side, stored in contents.sides.items() if not len(stored)):
        advice = f"left out are {contents.drops}" if side == "train" else f"add sentences, or give data.{side}"
        raise InputError(f"no pair of sentences is left for the {side} side; {advice}")
    features = Features(target=Target(column="", task="regression"), translates=True, reading=settings.reading)
    Encoder(features, Vocabulary(0)).write(folder)
    corpus.tokenizer.write(folder)
    contents.write(folder)


def infer_features(selection: Selection, settings: DataSettings) -> tuple[Features, list[str]]:
    """The features as the training rows suggest them, and any columns that give the label away."""
    columns = _columns(selection, settings)
    if not any(selection.pieces(TRAIN)):
        raise InputError(_no_rows("train", settings, selection))
    if settings.user and settings.item:
        target = Target(column=settings.label or "", task="regression", no_label=settings.no_label)
        spelling = {"value_separator": settings.value_separator, "reading": settings.reading}
        features = Features(target=target, categorical=[settings.user, settings.item], has_events=True, **spelling)
        _learn_notation(features, Sample(list(selection.pieces(TRAIN)), columns), settings)
        return features, []
    target = choose_target(selection, settings)
    if not (pieces := list(rows_that_count(selection, settings, target))):
        raise InputError(_no_rows("train", settings, selection))
    features = fit_features(sample := Sample(pieces, columns), columns, target, settings)
    return features, giveaways(sample, features)


def _learn_notation(features: Features, sample: Sample, settings: DataSettings) -> None:
    roles = {column: role for role, columns in features.roles.items() for column in columns}
    features.notation |= learn_notation(sample, roles, features, settings)


def _inherit_features(parent: Features, selection: Selection, settings: DataSettings) -> Features:
    features = parent.model_copy(deep=True, update={"reading": settings.reading})
    if not features.has_events:
        choose_target(selection, settings, features.target)
    if parent.format == 1:  # which kept little of how its columns were written
        afresh = selection.model_copy(update={"parent": None})
        columns = as_named(_training_columns(selection), [*features.columns, *_named_columns(settings)])
        _learn_notation(features, Sample(list(afresh.pieces(TRAIN)), columns), settings)
    return features


def _training_columns(selection: Selection) -> list[str]:
    return all_columns(source.manifest.columns for source in selection.sources if source.side == "train")


def _named_columns(settings: DataSettings) -> dict[str, str]:
    """With the setting that names each."""
    return {column: key for key in COLUMN_USES for column in as_list(getattr(settings, key) or [])}


def _columns(selection: Selection, settings: DataSettings) -> list[str]:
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
    return as_named(columns, named)


def _unused_columns(selection: Selection, settings: DataSettings, features: Features) -> dict[str, str]:
    """Each with the reason."""
    attributes = [
        name for table in (settings.users, settings.items) if table and not table.path for name in table.declared
    ]
    used = [*features.columns, *attributes, *filter(None, [settings.label, settings.weight])]
    reasons = dict.fromkeys(filter(None, [settings.time, settings.id]), "only splits the rows")
    reasons |= features.left_out | dict.fromkeys(settings.ignore, "is under data.ignore")
    known, trained = [*used, *reasons], set(_training_columns(selection))
    present = all_columns(source.manifest.columns for source in selection.sources)
    unused = {}
    for name, column in zip(present, as_named(present, known), strict=True):
        if column not in set(used):
            otherwise = "is new, and joins at the next rebuild" if name in trained else "is in no training file"
            unused[name] = reasons.get(column, "is no part of an event" if features.has_events else otherwise)
    return unused


def _unused_text_columns(selection: Selection) -> dict[str, str]:
    present = all_columns(source.manifest.columns for source in selection.sources)
    return {name: "is no source, target or alignment" for name in present if plain_name(name) not in _TEXT_COLUMNS}


def _store(
    blocks: Iterator[EncodedPart], selection: Selection, settings: DataSettings, contents: Contents, folder: Path
) -> None:
    split, passed_over = selection.split, selection.passed_over()
    day_sizes: Counter[str | int] = Counter()
    for block in blocks:
        passed_over += block.passed_over
        for code, side in enumerate(SIDES):
            if len(rows := block.on(code)):
                contents.sides[side].append(folder, rows)
        with (folder / _TEST_ORIGINS).open("ab") as stream:
            tested = block.origins[block.sides == TEST]
            stream.write(np.column_stack([np.full(len(tested), block.number), tested]).tobytes())
        trained = block.origins[block.sides == TRAIN]
        if split.day_starts:
            days = np.searchsorted(
                split.day_starts, split.positions(block.part.source, block.part.span)[trained], "right"
            )
            day_sizes.update(dict(enumerate(np.bincount(days).tolist())))
        else:
            day_sizes[block.part.source.path] += len(trained)
    contents.passed_over = dict(passed_over)
    ends = np.unique(np.cumsum([0, *day_sizes.values()]))[1:].tolist()
    contents.shuffle_ends = {"total": ends[-1:], "day": ends, "none": []}[settings.randomize]


def _describe_labels(target: Target, rows: Rows, keep_scaling: bool) -> None:
    chunks = [slice(start, start + 1_000_000) for start in range(0, len(rows), 1_000_000)]
    weight = rows.weights.sum(dtype=np.float64)
    if target.classes:
        classes = len(target.classes)
        totals = sum(np.bincount(rows.labels[at].astype(int), rows.weights[at], classes) for at in chunks)
        smoothing = weight / len(rows) / 2  # no class is impossible
        target.prior = ((totals + smoothing) / (weight + classes * smoothing)).tolist()
        return
    mean = float(sum(rows.labels[at] @ rows.weights[at] for at in chunks) / weight)
    target.prior = [mean]
    if not keep_scaling:
        variance = sum((rows.labels[at] - mean) ** 2 @ rows.weights[at] for at in chunks) / weight
        target.mean, target.scale = mean, float(np.sqrt(variance)) or 1.0


def _describe_ratings(target: Target, rows: Rows, settings: DataSettings, is_warm: bool) -> None:
    if target.column:
        labels = np.array([rows.labels.min(), rows.labels.max(), *(target.bounds if is_warm else [])])
        target.bounds = float(labels.min()), float(labels.max())
        target.relevant_from = target.mean if settings.relevant_from is None else settings.relevant_from


def _no_rows(side: Side, settings: DataSettings, selection: Selection) -> str:
    if (not getattr(settings, side) or side == "train") and (copies := selection.passed_over()[HELD_OUT_TOO]):
        return f"no {side} rows are left: {copies:,} rows of data.train are also in data.valid or data.test"
    if side != "train" and getattr(settings, side):
        return f"data.{side}: the files have no labelled rows"
    if settings.split.valid_from:
        return f"data.split: the cut-off dates leave no labelled {side} rows"
    needs = "rows at three or more different times" if settings.time else "more distinct rows"
    return f"the split leaves no labelled {side} rows: it needs {needs}, or data.valid and data.test"
