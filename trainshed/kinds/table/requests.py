"""A table's model gives one answer for each row."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from trainshed.exported import ExportedModel
from trainshed.kinds.requests import Requests, Signature
from trainshed.runtime.columns.cells import Cells, places_of
from trainshed.runtime.columns.coded import is_list
from trainshed.runtime.encoding.empty_rows import emptied, empty_rows
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.encoding.features import Features


class TableRequests(Requests):
    def signature(self, encoder: Encoder, folder: Path) -> Signature:
        """Only ids such as 7 and 007, which would be one as numbers, are declared as text.

        MLflow refuses an integer where it expects a double or a string, so the encoder checks all other columns.
        """
        features, target = encoder.features, encoder.features.target
        texts = [name for field, name in enumerate(features.categorical) if field in encoder.spellings.with_twins]
        return Signature(features.columns, texts=texts, answer=target.predictions(target.constant_scores(1)))

    def example(self, features: Features) -> dict[str, Any]:
        return features.example

    def answers(self, model: ExportedModel, rows: pa.Table, explain: int, top: int | None, first: int) -> pd.DataFrame:
        """A model of format 1 scores an empty row like any other."""
        return emptied(model.predict(rows, explain, top), empty_rows(rows, model.features))

    def plain_frame(self, rows: pa.Table, features: Features) -> pd.DataFrame:
        cells = Cells(rows, features.notation)
        columns: dict[str, object] = {}
        for column in features.roles["numeric"]:
            if size := features.vectors.get(column):
                cells.spread(column, size, features.value_separator)
                columns[column] = np.column_stack(list(map(cells.numbers, places_of(column, size)))).tolist()
            else:
                columns[column] = cells.numbers(column)
        for column in features.categorical + features.multi_valued + features.roles["free_text"]:
            if is_list(cells.field(column).type):
                columns[column] = rows[cells.field(column).name].to_pylist()
            else:
                coded = cells.coded(column)
                columns[column] = coded.texts.take(coded.codes).to_pandas()
        columns |= {column: cells.tokens(column).to_pylist() for column in features.sparse}
        for column in features.roles["date"]:
            columns[column] = pd.to_datetime(np.floor(cells.times(column)), unit="s").strftime("%Y-%m-%d %H:%M:%S")
        return pd.DataFrame(columns)
