"""How each member did on the held-out rows, and what part it has in the blend."""

from typing import ClassVar

from trainshed.runtime.storage import Document, Record


class Standing(Record):
    figure: float
    weight: float
    record: float | None = None  # its figure on rows that came after it had been trained
    is_too_slow: bool = False  # it would have had a weight, but for `gate.latency`


class Leaderboard(Document):
    FILE: ClassVar[str] = "blend.json"
    metric: str
    folds: int
    figure: float  # the blend's
    members: dict[str, Standing]  # the best first
    record_rows: int = 0

    def table(self) -> list[list[str]]:
        is_on_record = bool(self.record_rows)
        rows = [
            [
                name,
                f"{found.figure:.4f}",
                *([] if found.record is None else [f"{found.record:.4f}"]),
                "left out for gate.latency" if found.is_too_slow else f"{found.weight:.2f}",
            ]
            for name, found in self.members.items()
        ]
        header = [
            "Member",
            f"Held-out {self.metric}",
            *[f"On {self.record_rows:,} rows of past arrivals"] * is_on_record,
        ]
        return [[*header, "Weight"], ["the blend", f"{self.figure:.4f}", *[""] * is_on_record, ""], *rows]
