"""A translation model gives a line for each line, or a few of its best."""

from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from trainshed.exported import ExportedModel
from trainshed.kinds.requests import Requests, Signature
from trainshed.runtime.columns.cells import Cells, texts_of
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.encoding.features import Features


class TextRequests(Requests):
    are_lines, are_quick = True, False

    def signature(self, encoder: Encoder, folder: Path) -> Signature:
        return Signature([], top=0)

    def example(self, features: Features) -> dict[str, Any]:
        return {"source": "An example."}

    def plain_frame(self, rows: pa.Table, features: Features) -> pd.DataFrame:
        return pd.DataFrame({"source": texts_of(Cells(rows), "source")})

    def answers(self, model: ExportedModel, rows: pa.Table, explain: int, top: int | None, first: int) -> pd.DataFrame:
        answers = model.predict(rows, explain, top)
        return answers.assign(row=answers["row"] + first) if top else answers
