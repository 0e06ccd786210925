"""End a run that has nothing to train on."""

from trainshed.result import Result
from trainshed.runs.outcomes import Skip, note_attempt, raise_alerts
from trainshed.runs.reports.markdown import escape, publish
from trainshed.runs.stage import stage


@stage
def skip(skip: Skip) -> Result:
    result, registered = Result(outcome="skipped", reason=skip.reason), skip.listing.registered
    if not skip.is_repeat:
        note_attempt(skip.listing, registered, result, skip.newest_data, skip.next_label_at)
    raise_alerts(skip.listing, registered)
    publish(registered.name, f"## Skipped\n\n{escape(skip.reason)}.")
    return result
