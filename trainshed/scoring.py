"""Scoring a file or a DataFrame with an exported model."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from trainshed.data.files import expand, format_of, without_digest
from trainshed.data.ingest import ingest
from trainshed.data.source import Part
from trainshed.exported import ExportedModel
from trainshed.kinds.registry import kind_of
from trainshed.recipe.loading import load_reading
from trainshed.runtime.columns.cells import Cells, with_columns
from trainshed.runtime.columns.frames import refuse_misnamed, refuse_strange_file
from trainshed.runtime.encoding.features import Features
from trainshed.runtime.errors import FileError, InputError
from trainshed.runtime.reading import ReadSettings

_ANSWERS_AT_ONCE = 1 << 24  # a row has one for each class


def open_model(reference: str | Path) -> ExportedModel:
    """`reference` is a folder, a registered name or an MLflow URI."""
    if (Path(reference) / "MLmodel").is_file() or ("/" in str(reference) and ":/" not in str(reference)):
        return ExportedModel(Path(reference))
    from trainshed.tracking.downloads import fetch_model  # a folder needs no MLflow

    return ExportedModel(fetch_model(str(reference)))


def require_registered(reference: str) -> None:
    """Loading a model runs its code, which whoever can fill in a run form must not choose."""
    if not re.fullmatch(r"(models:/|runs:/)[\w@/-]+|[\w-]+", reference) or (Path(reference) / "MLmodel").exists():
        raise InputError(f"{reference}: a deployed run takes a model's name, or a models:/ or runs:/ URI")


def score_files(
    model: ExportedModel,
    patterns: Sequence[str],
    overrides: Sequence[str] = (),
    explain: int = 0,
    top: int | None = None,
    keep: Sequence[str] = (),
) -> Iterator[pd.DataFrame]:
    """For files, folders or globs, as one sequence."""
    files = [file for pattern in patterns for file in expand(pattern) or [Path(pattern)]]
    readings = [load_reading(model.features.reading_of_requests, file, overrides) for file in files]
    with model.in_sequence():
        for file, reading in zip(files, readings, strict=True):
            yield from score_file(model, file, reading, explain, top, keep)


def _with_kept(answers: pd.DataFrame, table: pa.Table, keep: Sequence[str], keeps_types: bool) -> pd.DataFrame:
    """Only Parquet gives a column the same type in every block; otherwise it is text, as it was written."""
    if not keep:
        return answers
    if len(answers) != len(table):
        raise InputError("keep: it needs one prediction for each row")
    for name in set(keep) & {*answers.columns, "model"}:
        raise InputError(f"keep: the output has a column {name!r} of its own")
    columns = {name: table[Cells(table).field(name).name] for name in keep}
    is_kept = {
        name: pa.types.is_nested(column.type) or (keeps_types and not pa.types.is_dictionary(column.type))
        for name, column in columns.items()
    }
    kept = pa.table({name: column if is_kept[name] else column.cast(pa.string()) for name, column in columns.items()})
    return pd.concat([kept.to_pandas(types_mapper=pd.ArrowDtype), answers], axis=1)


def add_omitted(cells: Cells, part: Part, features: Features) -> None:
    """Where rows name their own columns, one that none of them names is empty, unless it may be misspelt."""
    cells.trained = features.notation
    if part.manifest.has_optional_columns:
        if not part.manifest.reading.traits.is_sparse:
            refuse_misnamed(cells, features.columns)
            refuse_strange_file(cells, kind_of(features).requests.needed_columns(features))
        cells.add_absent(features.columns)


def score_file(
    model: ExportedModel,
    path: Path,
    reading: ReadSettings,
    explain: int = 0,
    top: int | None = None,
    keep: Sequence[str] = (),
) -> Iterator[pd.DataFrame]:
    """One block of predictions after another, a row for each of the file's, in bounded memory."""
    model.check_explain(explain)
    requests = kind_of(model.features).requests
    # Parsed whole first: only then is it known how the file spells numbers and dates.
    with tempfile.TemporaryDirectory() as scratch:
        strict = reading.model_copy(update={"bad_rows": "fail"})
        parts = ingest(without_digest(path), strict, Path(scratch), keep_empty_rows=True).parts()

        if reading.format == "slots" and parts:
            for column in set(requests.needed_columns(model.features)) - set(parts[0].manifest.columns):
                raise FileError(str(path), f"the slot of {column!r} never occurs")

        is_typed = (reading.format or format_of(path.name)) == "parquet"

        def score(part: Part, rows: NDArray[np.int64]) -> pd.DataFrame:
            with part.cells(rows) as cells:
                add_omitted(cells, part, model.features)
                answers = requests.answers(model, cells.table, explain, top, int(part.span.start + rows[0]))
                return _with_kept(answers, cells.table, keep, is_typed)

        step = _ANSWERS_AT_ONCE // model.features.target.outputs
        for part in parts:
            yield from (score(part, rows) for rows in np.split(np.arange(part.size), range(step, part.size, step)))
        if not parts:
            table = with_columns(pa.table({}), [*model.features.columns, *keep])
            yield _with_kept(model.predict(table, explain), table, keep, False)
