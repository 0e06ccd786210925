"""What was done to an ingested file, in a form that another machine can repeat."""

from typing import Literal

from trainshed.runtime.storage import Record


class SkippedLines(Record):
    """The file was parsed without its torn lines."""

    kind: Literal["lines"] = "lines"
    count: int
    first_fault: str  # with its line


class AlignedColumns(Record):
    kind: Literal["columns"] = "columns"
    renamed: dict[str, str] = {}  # from the file's name to the model's
    added: list[str] = []  # as empty columns, since other files have them
    gone: list[str] = []  # read as empty, since the newest files lack them


class DroppedRows(Record):
    kind: Literal["rows"] = "rows"
    rows: list[int]
    causes: dict[int, str]  # of the last few


class DroppedTimes(Record):
    """The rows at or beyond these times were left out."""

    kind: Literal["times"] = "times"
    column: str
    day_first: bool | None
    early: float
    late: float


Mend = SkippedLines | AlignedColumns | DroppedRows | DroppedTimes
