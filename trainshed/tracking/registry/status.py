"""What is live, what served when, and why."""

from datetime import datetime

from trainshed.home import Home
from trainshed.runtime.storage import Record
from trainshed.tracking.registry.model import Attempt, Serving, SetAside
from trainshed.tracking.registry.versions import all_versions, read_registered


class Version(Record):
    version: int
    run_id: str | None
    outcome: str | None
    reason: str | None


class Status(Record):
    name: str
    champion: int | None
    rollback_target: int | None
    hold: str | None
    last_run: Attempt | None
    history: list[Serving]
    versions: list[Version]
    set_aside: list[SetAside]

    def __str__(self) -> str:
        lines = [f"{self.name}: " + (f"version {self.champion} is live" if self.champion else "no champion")]
        if self.rollback_target:
            lines[0] += f"; a rollback goes to version {self.rollback_target}"
        if self.hold:
            lines.append(f"On hold: {self.hold}; `trainshed promote {self.name}` lifts it")
        if self.last_run:
            lines.append(f"Last run, {_when(self.last_run.at)}: {self.last_run.outcome}: {self.last_run.reason}")
        sections = {
            "Served": [
                f"{_when(entry.since)}  version {entry.version} {entry.action}: {entry.reason}"
                for entry in self.history[:-11:-1]
            ],
            "Rejected": [
                f"version {entry.version}: {entry.reason}" for entry in self.versions if entry.outcome == "rejected"
            ][:5],
            "Set aside, until changed or released": [f"{note.path}: {note.reason}" for note in self.set_aside],
        }
        for title, entries in sections.items():
            if entries:
                lines += [f"{title}:", *(f"  {entry}" for entry in entries)]
        return "\n".join(lines)


def _when(moment: float | None) -> str:
    return datetime.fromtimestamp(moment).strftime("%Y-%m-%d %H:%M") if moment else "at an unknown time"


def read_status(name: str) -> Status:
    registered = read_registered(name)
    if not registered.exists:
        registered.require_champion()
    versions = [
        Version(
            version=int(entry.version),
            run_id=entry.run_id,
            outcome=entry.tags.get("outcome"),
            reason=entry.description,
        )
        for entry in all_versions(name)
    ]
    target = registered.rollback_target()  # after a rollback, retention may have deleted the next
    follow = Home.current().follow
    set_aside = [
        note.model_copy(update={"path": follow(note.path), "marks": []}) for note in registered.set_aside.values()
    ]
    return Status(
        name=name,
        champion=registered.champion,
        rollback_target=target if target in {version.version for version in versions} else None,
        hold=registered.hold,
        last_run=registered.last_attempt,
        history=registered.true_history(),
        versions=versions,
        set_aside=sorted(set_aside, key=lambda note: note.path),
    )
