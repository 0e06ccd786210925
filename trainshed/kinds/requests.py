"""What a model of a kind is asked, and how its answers are written. Prediction loads this, so it stays light."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from trainshed.exported import ExportedModel
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.encoding.features import Features


class Signature(NamedTuple):
    required: Sequence[str]  # without any, the model takes plain texts
    optional: Sequence[str] = ()
    texts: Collection[str] = ()  # the columns that must not be read as numbers
    answer: pd.DataFrame | None = None  # an example, where the columns are always the same
    top: int | None = None  # the parameter's default, where the model takes it


class Requests(ABC):
    are_lines = False  # whether rows and answers may be plain lines of text
    are_quick = True  # whether a few rows take less time than handing them to a thread

    @abstractmethod
    def signature(self, encoder: Encoder, folder: Path) -> Signature: ...

    @abstractmethod
    def example(self, features: Features) -> dict[str, Any]:
        """A row that the model can answer, and that holds nothing from its data."""

    @abstractmethod
    def plain_frame(self, rows: pa.Table, features: Features) -> pd.DataFrame:
        """The model's columns as a caller would send them, whatever the file's own notation."""

    def needed_columns(self, features: Features) -> list[str]:
        """Those of the request that `gate.latency` times, and that every file has."""
        return features.columns

    @abstractmethod
    def answers(self, model: ExportedModel, rows: pa.Table, explain: int, top: int | None, first: int) -> pd.DataFrame:
        """For a block of a file, which begins at its row `first`."""
