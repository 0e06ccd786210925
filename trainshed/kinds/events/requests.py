"""A recommender rates pairs of a user and an item, and lists items for users alone."""

from pathlib import Path

import pandas as pd
import pyarrow as pa

from trainshed.exported import ExportedModel
from trainshed.kinds.requests import Signature
from trainshed.kinds.table.requests import TableRequests
from trainshed.runtime.encoding.empty_rows import emptied, empty_rows
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.encoding.features import Features


class EventsRequests(TableRequests):
    def signature(self, encoder: Encoder, folder: Path) -> Signature:
        user, *optional = dict.fromkeys(encoder.features.columns + Features.read(folder / "users").columns)
        return Signature([user], optional, super().signature(encoder, folder).texts, top=10)

    def needed_columns(self, features: Features) -> list[str]:
        return features.columns[:1]

    def answers(self, model: ExportedModel, rows: pa.Table, explain: int, top: int | None, first: int) -> pd.DataFrame:
        answers, is_empty = model.predict(rows, explain, top), empty_rows(rows, model.features)
        if "rank" in answers and is_empty.any():  # each list names its user, so none has a place to keep
            return model.predict(rows.filter(~is_empty), explain, top)
        return emptied(answers, is_empty)
