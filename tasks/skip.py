"""End a run that has nothing to train on."""

from trainshed.result import Result
from trainshed.runs.outcomes import Skip, note_attempt, raise_alerts
from trainshed.runs.reports.markdown import escape, publish
from trainshed.tasks.stage import stage


@stage
def skip(skip: Skip) -> Result:
    result, standing = Result(outcome="skipped", reason=skip.reason), skip.listing.standing
    if not skip.is_repeat:
        note_attempt(skip.listing, standing, result, skip.newest_data, skip.next_label_at)
    raise_alerts(skip.listing, standing)
    publish(standing.name, f"## Skipped\n\n{escape(skip.reason)}.")
    return result
