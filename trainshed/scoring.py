"""Scoring a file or a DataFrame with an exported model."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa

from trainshed.data.cells import with_columns
from trainshed.data.files import DataFile, file_state
from trainshed.data.ingest import ingest
from trainshed.data.settings import ReadSettings
from trainshed.data.source import Part
from trainshed.errors import FileError
from trainshed.tracking.exported import ExportedModel


def open_model(reference: str | Path) -> ExportedModel:
    """`reference` is a folder, a registered name or an MLflow URI."""
    if (Path(reference) / "MLmodel").is_file() or ("/" in str(reference) and ":/" not in str(reference)):
        return ExportedModel(Path(reference))
    from trainshed.tracking.downloads import fetch_model  # a folder needs no MLflow

    return ExportedModel(fetch_model(str(reference)))


def score_file(
    model: ExportedModel, path: Path, reading: ReadSettings, explain: int = 0, top: int | None = None
) -> Iterator[pd.DataFrame]:
    """One block of predictions after another, a row for each of the file's, in bounded memory."""
    model.check_explain(explain)
    try:
        file = DataFile(path=str(path), side="test", digest="", state=file_state(path))
        path.open("rb").close()
    except OSError as error:
        raise FileError(str(path), str(error.strerror)) from None
    # Parsed whole first: only then is it known how the file spells numbers and dates.
    with tempfile.TemporaryDirectory() as scratch:
        parts = ingest(file, reading.model_copy(update={"bad_rows": "fail"}), Path(scratch)).parts()

        if reading.format == "slots" and parts:
            needed = model.features.columns[:1] if model.features.has_events else model.features.columns
            for column in set(needed) - set(parts[0].manifest.columns):
                raise FileError(str(path), f"the slot of {column!r} never occurs")

        def score(part: Part) -> pd.DataFrame:
            table = part.table()
            with part.blamed():
                answers = model.predict(
                    with_columns(table, model.features.columns) if part.manifest.has_optional_columns else table,
                    explain,
                    top,
                )
            return (
                answers.assign(row=answers["row"] + part.span.start) if top and model.features.translates else answers
            )

        yield from map(score, parts)
        if not parts:
            yield model.predict(with_columns(pa.table({}), model.features.columns), explain)
