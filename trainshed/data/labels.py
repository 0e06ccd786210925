"""Going through the labels of all rows: what they ask, and which rows count."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from trainshed.data.cells import Cells
from trainshed.data.lineage import TRAIN, UNUSED
from trainshed.data.sample import Piece
from trainshed.data.selection import Selection
from trainshed.data.settings import DataSettings
from trainshed.data.target import MAX_CLASSES, Target, doubtful_gaps, infer_target
from trainshed.errors import CellError


def has_weight(cells: Cells, column: str | None) -> np.ndarray:
    """A weight that cannot be read is met again, and reported, when its row is encoded."""
    return cells.numbers(column) != 0 if column else np.ones(len(cells), bool)


def label_counts(selection: Selection, settings: DataSettings) -> Counter[str]:
    """Over all sides: a class that only held-out rows have is still a class."""
    spellings: Counter[str] = Counter()
    for part in selection.parts():
        is_used = selection.sides(part) != UNUSED
        if is_used.any() and len(spellings) <= MAX_CLASSES:
            with part.blamed():
                coded = (cells := Cells(part.table())).coded(str(settings.label))
                counts = np.bincount(
                    coded.codes[is_used & has_weight(cells, settings.weight)], minlength=len(coded.texts)
                )
            present = np.flatnonzero((counts > 0) & ~coded.is_null)[: MAX_CLASSES + 1]
            for spelling, count in zip(coded.texts.take(present).to_pylist(), counts[present], strict=True):
                spellings[spelling] += int(count)
    return spellings


def choose_target(selection: Selection, settings: DataSettings, inherited: Target | None = None) -> Target:
    """A warm start has `inherited` it whole. A rebuild keeps what the champion's answers mean."""
    counts = label_counts(selection, settings)
    target, earlier = inherited or infer_target(counts, settings), selection.champions_target
    if earlier and not (inherited or settings.task or settings.positive):
        has_lost_classes = (
            earlier.task == "multiclass" and target.task == "binary" and not earlier.lacks(target.classes)
        )
        target = target.model_copy(update={"task": earlier.task}) if has_lost_classes else target
    target = target if inherited else target.following(earlier, settings.positive)
    for word in doubtful_gaps(counts, target, settings):
        for part in selection.parts():
            coded = Cells(part.table()).coded(target.column)
            is_word = np.asarray(coded.texts.to_pandas() == word)[coded.codes] & (selection.sides(part) != UNUSED)
            if is_word.any():
                choice = "write it as a number" if target.task == "regression" else "set data.task: multiclass"
                with part.blamed():
                    raise CellError(
                        int(is_word.argmax()),
                        f"column {target.column!r} holds {word!r} in {counts[word]:,} rows, which may be a label or "
                        f"the lack of one; if it is a label, {choice}, and if not, set data.no_label: {word!r}",
                    )
    return target


def new_classes(selection: Selection, settings: DataSettings, target: Target) -> list[str]:
    """Classes that a multiclass model lacks. A stray value is no class, and stays a fault."""
    if target.task != "multiclass":
        return []
    counts = label_counts(selection, settings)
    counts.update(dict.fromkeys(target.classes, 1))
    return target.lacks(infer_target(counts, settings.model_copy(update={"task": target.task})).classes)


def rows_that_count(selection: Selection, settings: DataSettings, target: Target) -> Iterator[Piece]:
    """The training rows with a label and a weight. A label that cannot be read is reported when its row is encoded."""
    for part, rows in selection.pieces(TRAIN):
        with part.blamed():
            cells = Cells(part.table())
            counts = (~np.isnan(target.read(cells)) | cells.bad) & has_weight(cells, settings.weight)
        if len(rows := rows[counts[rows]]):
            yield part, rows
