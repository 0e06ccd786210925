"""How each member did on the held-out rows, and what part it has in the blend."""

from typing import ClassVar

from trainshed.runtime.storage import Document, Record


class Standing(Record):
    figure: float
    weight: float
    is_too_slow: bool = False  # it would have had a weight, but for `gate.latency`


class Leaderboard(Document):
    FILE: ClassVar[str] = "blend.json"
    metric: str
    folds: int
    figure: float  # the blend's
    members: dict[str, Standing]  # the best first

    def table(self) -> list[list[str]]:
        rows = [
            [name, f"{found.figure:.4f}", "left out for gate.latency" if found.is_too_slow else f"{found.weight:.2f}"]
            for name, found in self.members.items()
        ]
        return [["Member", f"Held-out {self.metric}", "Weight"], ["the blend", f"{self.figure:.4f}", ""], *rows]
