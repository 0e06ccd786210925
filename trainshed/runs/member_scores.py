"""Scoring the members of a blend that is live on the rows that have come since, before any model learns them."""

import numpy as np

from trainshed.data.prepare.member_record import MemberRecord
from trainshed.data.splits.lineage import TEST, UNUSED
from trainshed.data.splits.selection import Selection
from trainshed.exported import ExportedModel
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.encoding.target import Target
from trainshed.runtime.errors import FileError

_HALF_LIFE = 0.3  # as a share of all rows


def member_record(champion: ExportedModel, selection: Selection, target: Target) -> MemberRecord | None:
    """None unless it is a blend that answers what `target` asks."""
    splitter, theirs = selection.splitter, champion.features.target
    asked = {"column", "task", "classes", "loss", "power", "quantiles"}
    is_alike = target.model_dump(include=asked) == theirs.model_dump(include=asked)
    if not (is_alike and champion.has_members and splitter.time and splitter.time == champion.lineage.splitter.time):
        return None
    parts, earlier = (
        [part for part in selection.parts() if part.source.split == "train"],
        MemberRecord.read(champion.data),
    )
    splits = [selection.splits(part) for part in parts]
    later = [
        np.flatnonzero(
            (own != UNUSED) & (splitter.positions(part.source, part.span) > champion.lineage.splitter.newest)
        )
        for part, own in zip(parts, splits, strict=True)
    ]
    count, most = sum(map(len, later)), MemberRecord.most_rows(target)
    encoder, random, blocks, is_tested = Encoder.read(champion.data), np.random.default_rng(0), [], []
    for part, own, rows in zip(parts, splits, later, strict=True):
        if len(rows := rows[random.random(len(rows)) * count < most]):
            try:
                with part.cells(rows) as cells:
                    encoded, usable = encoder.encode_labelled(cells)
            except FileError:  # the recipe has changed, and the champion cannot read these rows
                return None
            is_usual = np.flatnonzero((encoded.labels >= target.limits[0]) & (encoded.labels <= target.limits[1]))
            blocks.append(encoded[is_usual])
            is_tested.append(own[rows[usable[is_usual]]] == TEST)
    if not sum(map(len, blocks)):  # the cuts are the champion's, so its test rows still test
        return earlier
    found = Rows.joined(blocks)
    weights = found.weights.astype(np.float64) * max(count / most, 1)
    record = MemberRecord.of(champion.member_logits(found), theirs, found.labels, weights, np.concatenate(is_tested))
    if earlier and splitter.test_from == champion.lineage.splitter.test_from < np.inf:
        return earlier
    fading = 0.5 ** (count / sum(part.size for part in parts) / _HALF_LIFE)
    return record.after(earlier, fading, most) if earlier else record
