"""Mending a run's files where that is safe, and leaving them to wait where it is not."""

import logging
import time
from contextlib import suppress
from math import inf
from pathlib import Path

import numpy as np

from trainshed.data.files import SPLITS, DataFile
from trainshed.data.ingest import ChangedWhileRead, ingest
from trainshed.data.mends.bad_rows import RowScan, are_few
from trainshed.data.mends.columns import LACKS, Alignment, Before, column_uses
from trainshed.data.mends.mending import ROWS_NAMED, ingest_leniently, ingest_mended, mended
from trainshed.data.mends.steps import DroppedRows, DroppedTimes, SkippedLines
from trainshed.data.mends.strays import Strays
from trainshed.data.settings import DataSettings
from trainshed.data.source import Source
from trainshed.data.splits.lineage import SeenFile
from trainshed.data.splits.timeline import order_of_days
from trainshed.exported import ExportedModel
from trainshed.runs.inputs import RunInputs, as_it_was
from trainshed.runs.reports.data_facts import mends_made
from trainshed.runtime.errors import FileError
from trainshed.tracking.registry.model import SetAside

log = logging.getLogger(__name__)

_OTHER_LABELS = {"data.label", "data.task", "data.no_label", "data.user", "data.item"}


def parse(file: DataFile, inputs: RunInputs, champion: ExportedModel | None, cache: Path) -> Source:
    """A file that the champion has learnt from may have gained a few torn lines."""
    reading = inputs.recipe.data.reading_for(file.split)
    seen = _seen(file, champion) if reading.bad_rows == "fail" else None
    torn = [mend for mend in seen.mends if isinstance(mend, SkippedLines)] if seen else []
    try:
        return (
            ingest_mended(file, torn, reading, cache)
            if torn and _is_as_before(file, inputs)
            else ingest(file, reading, cache)
        )
    except FileError as fault:
        if not (seen and champion) or isinstance(fault, ChangedWhileRead):
            raise
        source = ingest_leniently(file, reading, cache)
        count, new_rows = source.manifest.skipped, np.count_nonzero(~champion.lineage.known_rows(source))
        if not are_few(count - sum(mend.count for mend in torn), int(new_rows)):
            raise
        return mended(source, SkippedLines(count=count, first_fault=fault.fault))


def mend(inputs: RunInputs) -> None:
    """Columns come first, since rows are read by them."""
    if _has_headers(inputs.recipe.data):
        _align_columns(inputs)
    if not inputs.recipe.data.traits.has_sentences:
        _pass_over_bad_rows(inputs)
    _pass_over_strays(inputs)
    for title, made in mends_made(inputs.sources).items():
        log.warning("%s: %s", title, made)


def waits_for_a_column(note: SetAside, settings: DataSettings) -> bool:
    """Each run looks at such a file anew, since a later arrival may end its wait."""
    return note.reason.startswith(LACKS) and _has_headers(settings)


def _has_headers(settings: DataSettings) -> bool:
    return not (settings.traits.is_sparse or settings.traits.has_sentences)


def _seen(file: DataFile, champion: ExportedModel | None) -> SeenFile | None:
    """The champion's record of a training file, which may have changed since."""
    seen = champion.lineage.seen(file) if champion and file.split == "train" else None
    return seen if seen and seen.split == "train" else None


def _is_as_before(file: DataFile, inputs: RunInputs) -> bool:
    seen = _seen(file, champion := inputs.champion)
    is_read_alike = champion is not None and champion.origin.recipe.data_key == inputs.recipe.data_key
    return seen is not None and seen.digest == file.digest and is_read_alike


def _champion_of_same_labels(inputs: RunInputs) -> ExportedModel | None:
    champion = inputs.champion
    return (
        None if not champion or _OTHER_LABELS & set(inputs.recipe.feature_changes(champion.origin.recipe)) else champion
    )


def _align_columns(inputs: RunInputs) -> None:
    recipe, registered, before = inputs.recipe, inputs.registered, Before()
    digests = {file.digest for file in inputs.listing.files}
    if champion := inputs.champion:
        features, theirs = champion.features, champion.origin.recipe
        uses = column_uses(theirs.data, theirs.gate.slices)
        replaced = [as_it_was(file) for file in champion.lineage.files if file.digest not in digests]
        had = [*features.notation, *features.columns]
        before = Before(features.columns, had, uses, champion.lineage, list(filter(None, replaced)))
    plan = Alignment(
        sources=[source for source in inputs.sources if source.split in SPLITS],
        uses=column_uses(recipe.data, recipe.gate.slices),
        before=before,
        name=recipe.name,
        released=set(registered.released),
        set_aside=registered.set_aside.keys(),
        earlier_reasons=[note.reason for digest, note in registered.set_aside.items() if digest not in digests],
        is_retrain=inputs.listing.mode == "retrain",
    )
    inputs.has_aligned_columns = True
    if not plan.is_needed:
        return
    for source in (source for source in plan.sources if source.path not in plan.waits):
        if aligned := plan.mend_of(source):
            inputs.replace(mended(source, aligned))
    inputs.sources = [source for source in inputs.sources if source.path not in plan.waits]
    for source in (source for source in plan.sources if source.path in plan.waits):
        reason, needs_a_person = plan.waits[source.path]
        stops_train = needs_a_person and source.digest not in registered.set_aside
        (inputs.put_aside if stops_train else inputs.leave_out)(FileError(source.path, reason))


def _pass_over_bad_rows(inputs: RunInputs) -> None:
    """Only in files that the champion has learnt from: a new file waits whole, which loses nothing."""
    champion = _champion_of_same_labels(inputs)
    if champion is None or inputs.recipe.data.bad_rows == "skip":
        return
    scan = RowScan(champion.features, inputs.recipe.data)
    for source in list(inputs.sources):
        if (seen := _seen(source, champion)) and not any(isinstance(mend, DroppedRows) for mend in source.mends):
            _drop_bad_rows(source, seen, scan, champion, inputs)


def _drop_bad_rows(source: Source, seen: SeenFile, scan: RowScan, champion: ExportedModel, inputs: RunInputs) -> None:
    dropped = next((mend for mend in seen.mends if isinstance(mend, DroppedRows)), None)
    if seen.digest == source.digest and not dropped:
        return
    if dropped and _is_as_before(source, inputs):
        inputs.replace(mended(source, dropped))
        return
    is_new = ~champion.lineage.known_rows(source) | (seen.digest == source.digest)
    rows, earlier = scan.bad_rows(source, is_new).tolist(), len(dropped.rows) if dropped else 0
    if rows and are_few(len(rows) - earlier, int(np.count_nonzero(is_new))):
        causes = {row: scan.cause(source, row) for row in rows[-ROWS_NAMED:]}
        inputs.replace(mended(source, DroppedRows(rows=rows, causes=causes)))
    elif rows and inputs.listing.mode == "retrain":  # `train` may give the column another role
        part, row = source.locate(rows[earlier])
        cause = f"{scan.cause(source, rows[earlier])} (one of {len(rows) - earlier:,} bad rows)"
        inputs.put_aside(FileError(source.path, cause, part.place(row)))


def _pass_over_strays(inputs: RunInputs) -> None:
    if not (column := inputs.recipe.data.time):
        return
    lineage = inputs.champion.lineage if inputs.champion else None
    training, found = [source for source in inputs.sources if source.split == "train"], []
    day_first = order_of_days(training, column, lineage)
    for source in training:
        with suppress(FileError):  # which is met again when the rows are split
            found.append((source, source.times(column, day_first)))
    strays = Strays([times for _, times in found], time.time())
    for source, times in found if (strays.early, strays.late) != (-inf, inf) else []:
        early, late = times[times <= strays.early].max(initial=-inf), times[times >= strays.late].min(initial=inf)
        if (early, late) != (-inf, inf):
            inputs.replace(mended(source, DroppedTimes(column=column, day_first=day_first, early=early, late=late)))
    if not (lineage and lineage.splitter.time == column and found):
        return
    # The champion may have taken a stray for its newest row, after which no row would ever count as new.
    newest = max(times.max(initial=-inf, where=times < strays.late) for _, times in found)
    if lineage.splitter.newest > newest + strays.gap:
        known = (times[lineage.known_rows(source) & (times < strays.late)] for source, times in found)
        inputs.champions_newest = float(max(times.max(initial=-inf) for times in known))
