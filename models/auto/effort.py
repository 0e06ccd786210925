"""How much a table is worth. It follows from sizes alone, so the same rows give the same model on any machine."""

from pathlib import Path

import numpy as np

from trainshed.data.prepare.prepared import Prepared
from trainshed.models.auto.settings import Member
from trainshed.models.dcn.settings import DcnSettings
from trainshed.models.dlrm.settings import MOST_DEFAULT_FIELDS, DlrmSettings
from trainshed.models.linear.settings import LinearSettings
from trainshed.models.tabular_family import TabularFamily
from trainshed.models.trees.folds import MOST_CODES, MOST_MARKS, MOST_OUTCOMES
from trainshed.runtime.encoding.features import Features

_MANY_ROWS, _MANY_IDS = 1_000_000, 20_000
_MOST_CELLS = 150_000_000  # a blend holds its rows in memory, a few times over
_MOST_BOOSTED_CLASSES = 20  # each takes a tree in every round
_FOLDS_UP_TO = {50_000: 5, 100_000: 3}  # rows, which count for more with many outputs or columns


def against_a_blend(data: Prepared) -> str | None:
    """What the data has that a single family suits better."""
    if data.contents.is_inherited:
        return "a model to continue from"
    if data.encoder.features.sparse:
        return "named values"
    if len(data.rows("train")) > _MANY_ROWS and len(data.encoder.vocabulary) > _MANY_IDS:
        return "over a million rows with many ids"
    return "more rows than a blend can hold in memory" if _cells(data) > _MOST_CELLS else None


def single_family(folder: Path) -> type[TabularFamily]:
    """The one that streams such rows best, by the encoder in `folder`."""
    if (features := Features.read(folder)).has_values:
        return LinearSettings
    return DcnSettings if len(features.fields) > MOST_DEFAULT_FIELDS else DlrmSettings


def _cells(data: Prepared) -> int:
    rows, target = data.rows("train"), data.encoder.features.target
    ids = np.bincount(np.asarray(data.encoder.vocabulary.entries["field"], np.int64))[: rows.ids.shape[1]]
    outcomes = min(target.outputs, MOST_OUTCOMES)
    width = rows.numbers.shape[1] + np.where(ids <= MOST_CODES, ids, 1 + outcomes).sum() + 10 * target.outputs
    return int(len(rows) * (width + MOST_MARKS * rows.bag_sizes.shape[1]) + outcomes * len(rows.bag_ids))


def default_members(data: Prepared) -> list[Member]:
    is_boosted = len(data.encoder.features.target.classes) <= _MOST_BOOSTED_CLASSES
    members: list[Member] = ["linear", "trees", "extra_trees", "network"] if is_boosted else ["linear", "network"]
    return [*members, "recent_network"] if data.contents.is_valid_later else members


def default_folds(data: Prepared) -> int:
    features = data.encoder.features
    outputs, width = min(features.target.outputs, _MOST_BOOSTED_CLASSES), len(features.numeric) + len(features.fields)
    work = len(data.rows("train")) * max(outputs / 2, 1) * max(width / 100, 1)
    return next((folds for most, folds in _FOLDS_UP_TO.items() if work <= most), 1)
