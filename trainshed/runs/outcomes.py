"""Noting how a run ended, so that the next one knows; and the alerts that every run checks."""

import logging
import time
from datetime import timedelta

from trainshed.result import Result
from trainshed.runs.listing import Listing
from trainshed.runs.reports.prefect_links import announce
from trainshed.runtime.settings import spell_duration
from trainshed.runtime.storage import Record
from trainshed.tracking.registry.model import Attempt, RegisteredModel, SetAside
from trainshed.tracking.registry.versions import read_registered, write_notes

log = logging.getLogger(__name__)


class Skip(Record):
    listing: Listing
    reason: str
    is_repeat: bool = False
    newest_data: float | None = None
    next_label_at: float | None = None


def note_set_aside(listing: Listing, set_aside: dict[str, SetAside]) -> None:
    """What has been mended or has gone drops out here. What a person has done during the run stands."""
    registered = listing.registered
    if set_aside != registered.set_aside:
        now = read_registered(registered.name)
        freed = set(now.released) - set(registered.released) | registered.set_aside.keys() - now.set_aside.keys()
        added = {key: note for key, note in now.set_aside.items() if key not in registered.set_aside}
        now.set_aside = {key: note for key, note in set_aside.items() if key not in freed} | added
        write_notes(now, "set_aside")
        for digest, note in set_aside.items():
            if digest not in registered.set_aside:
                announce("file.set-aside", registered.name, f"{note.path}: {note.reason}", path=note.path)


def note_attempt(
    listing: Listing,
    registered: RegisteredModel,
    result: Result,
    newest_data: float | None,
    next_label_at: float | None,
) -> None:
    registered.last_attempt = Attempt(
        inputs=listing.inputs(registered),
        learning_key=listing.recipe.learning_key,
        at=time.time(),
        outcome=result.outcome,
        reason=result.reason,
        newest_data=newest_data,
        next_label_at=next_label_at,
    )
    write_notes(registered, "last_attempt")
    if registered.recipe_file is None:
        write_notes(registered.model_copy(update={"recipe_file": listing.recipe_file}), "recipe_file")


def raise_alerts(listing: Listing, registered: RegisteredModel) -> None:
    alerts, last, history = listing.recipe.alerts, registered.last_attempt, registered.true_history()
    # After a rollback the champion is as old as its first day in service.
    champion_since = next((entry.since for entry in history if entry.version == registered.champion), None)
    ages: list[tuple[str, timedelta | None, float | None]] = [
        ("data", alerts.data_older_than, (last and last.newest_data) or listing.newest_file_at),
        ("champion", alerts.champion_older_than, champion_since),
    ]
    for what, limit, since in ages:
        if limit is not None and since is not None and time.time() - since > limit.total_seconds():
            message = f"The {what} of {registered.name} is older than {spell_duration(limit)}"
            log.warning(message)
            announce(f"{what}.stale", registered.name, message, age_seconds=round(time.time() - since))
