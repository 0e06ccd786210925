"""What is known about a registered model apart from its versions."""

from itertools import pairwise, takewhile
from typing import Literal

from trainshed.runtime.errors import InputError
from trainshed.runtime.storage import Record, fingerprint

CHAMPION = "champion"
Action = Literal["promoted", "rolled back", "kept"]  # the last is a person's `promote` of the champion itself


class Serving(Record):
    version: int
    since: float | None  # unknown where the alias was moved outside Trainshed
    action: Action
    reason: str


class SetAside(Record):
    path: str
    reason: str
    data_key: str | None = None  # where the fault depends on the recipe, it lapses when that changes
    marks: list[str] = []  # which find its rows again once the file has changed; see `data/stretches.py`
    level: float | None = None  # a shift of the label, while a later arrival may confirm it
    learnt_by: list[int] = []  # the withdrawn versions for whose sake it stays out


def key_of_rows(digest: str, marks: list[str]) -> str:
    """For a note that does not simply leave out the file with this digest."""
    return f"{digest}+{fingerprint(marks)[:8]}"


def released_by(key: str, note: SetAside) -> set[str]:
    """What stands for its rows in `released`."""
    return {key.partition("+")[0], *stretches_among(note.marks)}


def stretches_among(entries: list[str]) -> list[str]:
    return [entry for entry in entries if entry.find(":") > 0]


class Attempt(Record):
    """The last run that came to a conclusion."""

    inputs: str  # fingerprint of the files, the recipe and the standing that it left
    learning_key: str
    at: float
    outcome: str
    reason: str
    newest_data: float | None = None
    next_label_at: float | None = None


class RegisteredModel(Record):
    name: str
    exists: bool = False
    champion: int | None = None
    history: list[Serving] = []
    history_start: int = 0  # how many earlier entries have been dropped
    hold: str | None = None  # why nothing is promoted until a person says so
    set_aside: dict[str, SetAside] = {}  # by the file's digest, or `key_of_rows`
    released: list[str] = []  # digests, and marks of stretches
    last_attempt: Attempt | None = None
    recipe_file: str | None = None  # the one that the name belongs to

    def require_champion(self) -> int:
        if self.champion is None:
            raise InputError(
                f"{self.name} has no champion; `trainshed status {self.name}` says why"
                if self.exists
                else f"there is no model named {self.name!r}; train it first, or check TRAINSHED_HOME"
            )
        return self.champion

    def true_history(self) -> list[Serving]:
        """The history, put right where the alias says otherwise."""
        history = self.history
        if history and history[-1].version != self.champion and history[-1].action == "promoted":
            was_live = history[-2].version if len(history) > 1 else None
            history = history[:-1] if was_live == self.champion else history  # the alias never moved
        if self.champion is not None and (not history or history[-1].version != self.champion):
            moved = Serving(version=self.champion, since=None, action="promoted", reason="set outside Trainshed")
            history = [*history, moved]
        return history

    def withdrawn(self) -> list[int]:
        """The versions that the latest rollbacks in a row took out of service, the last of them first."""
        steps = reversed(list(pairwise(entry for entry in self.true_history() if entry.action != "kept")))
        return [before.version for before, _ in takewhile(lambda step: step[1].action == "rolled back", steps)]

    def rollback_target(self) -> int | None:
        """The version that was live before this one. A second rollback goes further back."""
        stack: list[int] = []
        for entry in self.true_history():
            if entry.action == "rolled back" and entry.version in stack:
                del stack[stack.index(entry.version) + 1 :]
            else:
                stack = [*(version for version in stack if version != entry.version), entry.version]
        return stack[-2] if len(stack) > 1 else None
