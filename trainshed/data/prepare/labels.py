"""Going through the labels of all rows: what they ask, and which rows count."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from trainshed.data.prepare.sample import PartRows
from trainshed.data.settings import DataSettings
from trainshed.data.splits.lineage import TRAIN, UNUSED
from trainshed.data.splits.selection import Selection
from trainshed.runtime.columns.cells import Cells
from trainshed.runtime.columns.coded import NO_VALUE, as_text
from trainshed.runtime.encoding.objectives import OBJECTIVES
from trainshed.runtime.encoding.target import INTEGER, NUMBER, TRUTH, Target, class_key
from trainshed.runtime.errors import CellError, InputError, listing


def has_weight(cells: Cells, column: str | None) -> np.ndarray:
    """A weight that cannot be read is met again, and reported, when its row is encoded."""
    return cells.numbers(column) != 0 if column else np.ones(len(cells), bool)


def label_counts(selection: Selection, settings: DataSettings) -> Counter[str]:
    """Over all splits: a class that only held-out rows have is still a class."""
    spellings: Counter[str] = Counter()
    for part in selection.parts():
        is_used = selection.splits(part) != UNUSED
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
            is_word = np.asarray(coded.texts.to_pandas() == word)[coded.codes] & (selection.splits(part) != UNUSED)
            if is_word.any():
                choice = "set data.task: multiclass" if target.classes else "write it as a number"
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


def rows_that_count(selection: Selection, settings: DataSettings, target: Target) -> Iterator[PartRows]:
    """The training rows with a label and a weight. A label that cannot be read is reported when its row is encoded."""
    for part, rows in selection.pieces(TRAIN):
        with part.blamed():
            cells = Cells(part.table())
            counts = (~np.isnan(target.read(cells)) | cells.bad) & has_weight(cells, settings.weight)
        if len(rows := rows[counts[rows]]):
            yield part, rows


MAX_CLASSES = 10_000
_MOST_INTEGER_CLASSES = 10
_MOST_STRAYS = 3  # values that occur once, beside two classes


def infer_target(spellings: Mapping[str, int], settings: DataSettings) -> Target:
    """Choose the task and classes. A stray value is left out of the classes, for `read` to refuse."""
    column, task = str(settings.label), settings.task or ("binary" if settings.positive else None)
    counts: Counter[str] = Counter()
    names: dict[str, str] = {}
    spellings = _labels_among(spellings, settings)
    for spelling, count in sorted(spellings.items(), key=lambda item: (-item[1], item[0])):
        counts[class_key(spelling)] += count
        names.setdefault(class_key(spelling), class_key(spelling) if NUMBER.fullmatch(spelling) else spelling)
    given = Counter({key: count for key, count in counts.items() if not re.match(NO_VALUE, key)})
    if not given:
        raise InputError(f"data.label: column {column!r} is empty")
    numbers = Counter({key: count for key, count in given.items() if NUMBER.fullmatch(key)})
    truths = Counter({key: count for key, count in given.items() if key.casefold() in TRUTH})
    meanings = {TRUTH[key.casefold()]: key for key, _ in reversed(truths.most_common())}
    is_numeric = numbers.total() > given.total() * (0.95 if task == "multiclass" else 0.5)

    is_ternary = min(counts["-1"], counts["0"], counts["1"]) > given.total() / 100
    if task in (None, "binary") and len(meanings) == 2 and truths.total() > given.total() * 0.99 and not is_ternary:
        keys, task = [meanings[False], meanings[True]], "binary"
    else:
        words = _may_be_classes(counts, "multiclass") if task == "multiclass" else []
        keys = [key for key, _ in counts.most_common() if not is_numeric or key in numbers or key in words]
    if task is None and len(given) == 2 and not _may_be_classes(counts, "multiclass"):
        keys = [key for key in keys if key in given]  # a few NA beside two classes
    if task is None and 2 < len(keys) <= 2 + _MOST_STRAYS and counts[keys[2]] == 1 and counts[keys[1]] >= 10:
        keys = keys[:2]
    if task is None:
        is_few = len(keys) <= _MOST_INTEGER_CLASSES and all(map(INTEGER.fullmatch, keys))
        task = "binary" if len(keys) == 2 else "multiclass" if is_few or not is_numeric else "regression"
    if len(keys) < 2:
        hint = "; if each is a class, set data.task: multiclass" * (len(counts) > 1)
        raise InputError(f"data.label: column {column!r} holds only {listing(counts)}: there is nothing to learn{hint}")
    if not OBJECTIVES[task].has_classes:
        return Target(column=column, task=task, no_label=settings.no_label)
    if len(keys) > MAX_CLASSES:
        raise InputError(f"data.label: column {column!r} has more than {MAX_CLASSES:,} classes")
    keys = keys[:2] if task == "binary" else keys  # the rarer of two words is the positive class
    if all(map(INTEGER.fullmatch, keys)):
        keys.sort(key=int)
    elif task == "multiclass":
        keys.sort()
    if settings.positive is not None:
        keys = _with_positive_last(keys, settings.positive)
    return Target(column=column, task=task, classes=[names[key] for key in keys], no_label=settings.no_label)


def _labels_among(spellings: Mapping[str, int], settings: DataSettings) -> Mapping[str, int]:
    if not settings.no_label:
        return spellings
    words = set(as_text(pa.array(settings.no_label)).to_pylist())
    return {spelling: count for spelling, count in spellings.items() if spelling not in words}


def _may_be_classes(counts: Mapping[str, int], task: str) -> list[str]:
    """Words for a gap that are so common, or so often a level such as no damage, that they may be a label."""
    total, levels = sum(counts.values()), ("none", "nil")
    common = {"binary": ("n/a", "-"), "regression": ()}.get(task)
    return [
        word
        for word, count in counts.items()
        if re.match(NO_VALUE, word)
        and count >= total * (0.01 if word.casefold() in levels else 0.2)
        and (common is None or word.casefold() in (*levels, *common))
    ]


def doubtful_gaps(spellings: Mapping[str, int], target: Target, settings: DataSettings) -> list[str]:
    """Those of such words that would be passed over, unless the recipe has said what the label is."""
    words = (
        [] if settings.task or settings.positive else _may_be_classes(_labels_among(spellings, settings), target.task)
    )
    return target.lacks(words) if words and target.classes else words


def _with_positive_last(keys: list[str], positive: str) -> list[str]:
    if class_key(positive) not in keys:
        raise InputError(f"data.positive: {positive!r} is neither of the classes {listing(keys)}")
    return sorted(keys, key=lambda key: key == class_key(positive))
