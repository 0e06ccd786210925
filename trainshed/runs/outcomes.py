"""Noting how a run ended, so that the next one knows; and the alerts that every run checks."""

import logging
import time
from datetime import timedelta

from trainshed.result import Result
from trainshed.runs.listing import Listing
from trainshed.runs.reports.prefect_links import announce
from trainshed.runtime.settings import spell_duration
from trainshed.runtime.storage import Record
from trainshed.tracking.registry.model import Attempt, SetAside, Standing
from trainshed.tracking.registry.versions import read_standing, write_notes

log = logging.getLogger(__name__)


class Skip(Record):
    listing: Listing
    reason: str
    is_repeat: bool = False
    newest_data: float | None = None
    next_label_at: float | None = None


def note_set_aside(listing: Listing, set_aside: dict[str, SetAside]) -> None:
    """A file that has changed or gone drops out here."""
    standing = listing.standing
    if set_aside != standing.set_aside:
        now = read_standing(standing.name)
        released_meanwhile = set(now.released) - set(standing.released)
        now.set_aside = {digest: note for digest, note in set_aside.items() if digest not in released_meanwhile}
        write_notes(now, "set_aside")
        for digest, note in set_aside.items():
            if digest not in standing.set_aside:
                announce("file.set-aside", standing.name, f"{note.path}: {note.reason}", path=note.path)


def note_attempt(
    listing: Listing,
    standing: Standing,
    result: Result,
    newest_data: float | None,
    next_label_at: float | None,
) -> None:
    standing.last_attempt = Attempt(
        inputs=listing.inputs(standing),
        learning_key=listing.recipe.learning_key,
        at=time.time(),
        outcome=result.outcome,
        reason=result.reason,
        newest_data=newest_data,
        next_label_at=next_label_at,
    )
    write_notes(standing, "last_attempt")
    if standing.recipe_file is None:
        write_notes(standing.model_copy(update={"recipe_file": listing.recipe_file}), "recipe_file")


def raise_alerts(listing: Listing, standing: Standing) -> None:
    alerts, last, history = listing.recipe.alerts, standing.last_attempt, standing.true_history()
    # After a rollback the champion is as old as its first day in service.
    champion_since = next((entry.since for entry in history if entry.version == standing.champion), None)
    ages: list[tuple[str, timedelta | None, float | None]] = [
        ("data", alerts.data_older_than, (last and last.newest_data) or listing.newest_file_at),
        ("champion", alerts.champion_older_than, champion_since),
    ]
    for what, limit, since in ages:
        if limit is not None and since is not None and time.time() - since > limit.total_seconds():
            message = f"The {what} of {standing.name} is older than {spell_duration(limit)}"
            log.warning(message)
            announce(f"{what}.stale", standing.name, message, age_seconds=round(time.time() - since))
