"""Prepared rows on disk: an encoder, and memory-mapped arrays for each split."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from trainshed.data.files import SPLITS, Split
from trainshed.data.prepare.encoding import EncodedPart
from trainshed.data.prepare.member_record import MemberRecord
from trainshed.data.prepare.sample import PartRows
from trainshed.data.settings import DataSettings
from trainshed.data.splits.lineage import TEST, TRAIN, VALID
from trainshed.data.splits.selection import Selection
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.encoding.rows import Rows, StoredRows
from trainshed.runtime.encoding.target import Target
from trainshed.runtime.storage import Document, fingerprint, stored_as

_TEST_ORIGINS = "test.origins"


class Contents(Document):
    FILE: ClassVar[str] = "prepared.json"
    format: int = 4
    splits: dict[Split, StoredRows] = stored_as("sides", "splits")
    passed_over: dict[str, int] = {}  # by a phrase such as "rows without a label"
    unused_columns: dict[str, str] = {}  # with the reason
    giveaways: list[str] = []
    has_test_files: bool = False
    is_valid_random: bool = False  # a share of the training files, and not later rows or files of their own
    is_valid_later: bool = False  # cut from the training files by time, which is kept for each row
    pieces: list[int] = []  # the sizes of text's two vocabularies
    max_length: int = 0
    dropped: dict[str, int] = {}  # pairs of sentences, by the reason
    is_inherited: bool = False  # whether the encoder is that of a model which training starts from
    is_warm: bool = False  # and whether that model is the champion
    earlier_rows: int = 0  # that the parent of a warm start had
    # The training rows are shuffled within each of these stretches; without any, they keep their order.
    shuffle_ends: list[int] = []

    @property
    def drops(self) -> str:
        return ", ".join(f"{count:,} {reason}" for reason, count in self.dropped.items())

    @property
    def sizes(self) -> str:
        return ", ".join(f"{len(rows):,} {split}" for split, rows in self.splits.items())


@dataclass
class Prepared:
    folder: Path
    judged: "Prepared | None" = None  # for a refit, the rows of the model that it follows
    record: MemberRecord | None = None  # for a blend, how the champion's members did on rows that came after them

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

    def rows(self, split: Split) -> Rows:
        return self.contents.splits[split].open(self.folder)

    def order(self, split: Split) -> NDArray[np.float64]:
        """A random number for each training or validation row, which the rows of one `data.id` share."""
        return np.fromfile(self.folder / f"{split}.order")

    def times(self, split: Split) -> NDArray[np.float64]:
        return np.fromfile(self.folder / f"{split}.times")

    def with_target(self, target: Target) -> "Prepared":
        """The same rows, for a model that is asked something particular of the label."""
        asked = replace(self)
        asked.encoder = self.encoder.with_target(target)
        return asked

    def raw_test_rows(
        self, selection: Selection, most: int, is_first: bool = False
    ) -> tuple[NDArray[np.int64], list[PartRows]]:
        """Up to so many of the test rows: their positions in `rows("test")`, and where they came from."""
        origins = np.memmap(self.folder / _TEST_ORIGINS, np.int64, "r").reshape(-1, 2)
        chosen = np.sort(np.random.default_rng(0).choice(len(origins), min(most, len(origins)), replace=False))
        chosen = np.arange(len(chosen)) if is_first else chosen
        part_numbers, rows = np.asarray(origins[chosen]).T
        parts = selection.parts()
        return chosen, [(parts[number], rows[part_numbers == number]) for number in np.unique(part_numbers)]


def store_rows(
    blocks: Iterator[EncodedPart], selection: Selection, settings: DataSettings, contents: Contents, folder: Path
) -> None:
    splitter, passed_over = selection.splitter, selection.passed_over()
    is_fixed = settings.valid or settings.split.valid_from
    contents.is_valid_later = bool(settings.time) and not (is_fixed or selection.fold or splitter.hashed)
    day_sizes: Counter[str | int] = Counter()
    for block in blocks:
        passed_over += block.passed_over
        for code, split in enumerate(SPLITS):
            if len(rows := block.on(code)):
                contents.splits[split].append(folder, rows)
        with (folder / _TEST_ORIGINS).open("ab") as stream:
            tested = block.origins[block.splits == TEST]
            stream.write(np.column_stack([np.full(len(tested), block.number), tested]).tobytes())
        order = selection.order(block.part)[block.origins]
        places = {"order": order}
        if contents.is_valid_later and block.part.source.split == "train":
            places["times"] = splitter.positions(block.part.source, block.part.span)[block.origins]
        for code, (name, values) in product((TRAIN, VALID), places.items()):
            with (folder / f"{SPLITS[code]}.{name}").open("ab") as stream:
                values[block.are_in(code)].tofile(stream)
        trained = block.origins[block.is_learnt]
        if splitter.day_starts:
            days = np.searchsorted(
                splitter.day_starts, splitter.positions(block.part.source, block.part.span)[trained], "right"
            )
            day_sizes.update(dict(enumerate(np.bincount(days).tolist())))
        else:
            day_sizes[block.part.source.path] += len(trained)
    contents.is_valid_random = bool(selection.fold) or not (settings.time or settings.valid or settings.split.days)
    contents.is_warm = selection.parent is not None
    contents.passed_over = dict(passed_over)
    ends = np.unique(np.cumsum([0, *day_sizes.values()]))[1:].tolist()
    contents.shuffle_ends = {"total": ends[-1:], "day": ends, "none": []}[settings.randomize]
