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

from trainshed.data.catalogue import build_catalogue, tally_listed
from trainshed.data.cells import Cells
from trainshed.data.encoder import Encoder, Features
from trainshed.data.encoding import EncodedPart, tallied_parts
from trainshed.data.events import Catalogue
from trainshed.data.files import SIDES, Side, identify
from trainshed.data.lineage import TEST, TRAIN, UNUSED
from trainshed.data.profile import Profile
from trainshed.data.roles import fit_features, giveaways
from trainshed.data.rows import Rows, StoredRows
from trainshed.data.sample import Piece, Sample
from trainshed.data.selection import Selection
from trainshed.data.sentences import Corpus
from trainshed.data.settings import COLUMN_USES, DataSettings, dense_columns, plain_name
from trainshed.data.tally import Tally, renumber
from trainshed.data.target import MAX_CLASSES, Target, infer_target
from trainshed.data.vocabulary import Vocabulary
from trainshed.errors import InputError, listing, suggestion
from trainshed.parallel import ordered_map
from trainshed.settings import as_list
from trainshed.source_code import code_digest
from trainshed.storage import Document, fingerprint, flushing, publishing

_TEST_ORIGINS = "test.origins"
_RUN_ROWS = 100_000


class Contents(Document):
    FILE: ClassVar[str] = "prepared.json"
    sides: dict[Side, StoredRows]
    bad_rows: int = 0
    unlabelled_rows: int = 0  # or of weight zero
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
        return listing(f"{count:,} {reason}" for reason, count in self.dropped.items())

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
    folder = cache / key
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


def _build(
    selection: Selection, settings: DataSettings, parent: Path | None, inherited: Encoder | None, folder: Path
) -> None:
    contents = Contents(sides={side: StoredRows(name=side) for side in SIDES}, has_test_files=bool(settings.test))
    if inherited:
        features, vocabulary = inherited.features.model_copy(deep=True), inherited.vocabulary
        features.reading, contents.earlier_rows = settings.reading, selection.parents_rows
    else:
        features, contents.giveaways = infer_features(selection, settings)
        vocabulary = Vocabulary(len(features.fields), features.buckets)
    if settings.sub_sample_rate and features.target.task != "binary":
        raise InputError("data.sub_sample_rate: only a binary task has negative rows to drop")
    tally = Tally(vocabulary)
    with flushing(folder):
        _store(tallied_parts(selection, features, tally, settings), selection, settings, contents, folder)
        if features.has_events:
            tally_listed(tally, features, selection, settings)
        # A held-out user has to be told from the others, though nothing was learnt about them.
        vocabulary, indices = tally.settle(0 if features.has_events else settings.min_count)
        for side, stored in contents.sides.items():
            if not len(stored):
                raise InputError(_no_rows(side, settings))
            deque(ordered_map(lambda rows: renumber(rows, indices), stored.open(folder, "r+").runs(_RUN_ROWS)), 0)
    encoder = Encoder(features, vocabulary)
    training = contents.sides["train"].open(folder)
    _describe_labels(features.target, training, keep_scaling=inherited is not None or not features.target.column)
    if features.has_events:
        _describe_ratings(features.target, training, settings, is_warm=inherited is not None)
        sides = {side: stored.open(folder) for side, stored in contents.sides.items()}
        build_catalogue(sides, encoder, selection, settings, Catalogue.read(parent) if parent else None).write(folder)
    Profile.of(contents.sides["valid"].open(folder) if settings.sub_sample_rate else training, features).write(folder)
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
    by_plain_name: dict[str, str] = {}
    for source in selection.sources:
        own = source.manifest.columns if source.side == "train" else []
        for column in own:
            if (twin := by_plain_name.setdefault(plain_name(column), column)) != column and twin in own:
                by_plain_name[column + "\0"] = column  # 'a' and 'A' in one file are two columns
    columns = list(by_plain_name.values())
    _check_named_columns(settings, columns, selection.sources[0].path)
    total = sum(len(rows) for _, rows in selection.pieces(TRAIN))
    if not total:
        raise InputError(_no_rows("train", settings))
    if settings.user and settings.item:
        target = Target(column=settings.label or "", task="regression")
        spelling = {"value_separator": settings.value_separator, "reading": settings.reading}
        return Features(target=target, categorical=[settings.user, settings.item], has_events=True, **spelling), []
    sample = Sample(selection.pieces(TRAIN), total, columns)
    features = fit_features(sample, columns, infer_target(label_counts(selection, settings), settings), settings)
    return features, giveaways(sample, features)


def _check_named_columns(settings: DataSettings, columns: list[str], path: str) -> None:
    present = set(map(plain_name, columns))
    for slot, size in settings.dense_slots.items():
        if plain_name(dense_columns(slot, size)[0]) not in present:
            raise InputError(f"data.dense_slots: {slot!r} never occurs in {path}")
    for slot in settings.slots:
        if slot not in columns:
            raise InputError(f"data.slots: {slot!r} never occurs in {path}")
    for key in (*COLUMN_USES, "id"):
        for column in as_list(getattr(settings, key) or []):
            if plain_name(column) not in present:
                hint = suggestion(column, columns)
                raise InputError(f"data.{key}: {path} has no column {column!r}{hint}; there are: {listing(columns)}")


def label_counts(selection: Selection, settings: DataSettings) -> Counter[str]:
    """Over all sides: a class that only held-out rows have is still a class."""
    spellings: Counter[str] = Counter()
    for part in selection.parts():
        rows = np.flatnonzero(selection.sides(part) != UNUSED)
        if len(rows) and len(spellings) <= MAX_CLASSES:
            with part.blamed():
                coded = Cells(part.table()).coded(str(settings.label))
            counts = np.bincount(coded.codes[rows], minlength=len(coded.texts))
            present = np.flatnonzero((counts > 0) & ~coded.is_null)[: MAX_CLASSES + 1]
            for spelling, count in zip(coded.texts.take(present).to_pylist(), counts[present], strict=True):
                spellings[spelling] += int(count)
    return spellings


def new_classes(selection: Selection, settings: DataSettings, target: Target) -> list[str]:
    """Classes that a multiclass model lacks. A stray value is no class, and stays a fault."""
    if target.task != "multiclass":
        return []
    counts = label_counts(selection, settings)
    counts.update(dict.fromkeys(target.classes, 1))
    return target.lacks(infer_target(counts, settings.model_copy(update={"task": target.task})).classes)


def _store(
    blocks: Iterator[EncodedPart], selection: Selection, settings: DataSettings, contents: Contents, folder: Path
) -> None:
    split = selection.split
    for source in selection.sources:
        contents.bad_rows += source.manifest.skipped
        if split.time and source.side == "train":
            contents.bad_rows += int(np.isnan(split.positions(source)).sum())
    day_sizes: Counter[str | int] = Counter()
    for block in blocks:
        contents.bad_rows += block.bad_rows
        contents.unlabelled_rows += block.unlabelled_rows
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


def _no_rows(side: Side, settings: DataSettings) -> str:
    if side != "train" and getattr(settings, side):
        return f"data.{side}: the files have no labelled rows"
    if settings.split.valid_from:
        return f"data.split: the cut-off dates leave no labelled {side} rows"
    needs = "rows at three or more different times" if settings.time else "more distinct rows"
    return f"the split leaves no labelled {side} rows: it needs {needs}, or data.valid and data.test"
