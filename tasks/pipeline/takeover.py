"""With a team's servers: resuming a run that another machine began."""

import logging
import tempfile
from pathlib import Path

from trainshed.runs.job import Job
from trainshed.runs.listing import Listing
from trainshed.runs.stage import stage
from trainshed.runtime.storage import PARTIAL, publishing, remove
from trainshed.tracking.downloads import fetch_version
from trainshed.tracking.elsewhere import is_taken_over, unfinished_elsewhere
from trainshed.tracking.handover import download, download_checkpoints
from trainshed.tracking.journal import CHECKPOINTS, Journal
from trainshed.training.checkpoints import Checkpoints, Position

log = logging.getLogger(__name__)


@stage
def take_over(listing: Listing) -> None:
    """Put in the job's folder what the other machine had there: its description, checkpoints and metrics."""
    if (listing.job_folder / Job.FILE).exists():
        if not is_taken_over(listing.recipe.name, Job.read(listing.job_folder).token):
            return
        remove(listing.job_folder)
    others = (run for run in unfinished_elsewhere(listing.recipe.name) if run.job_key == listing.job_folder.name)
    if not (other := next((other for other in others if other.status != "RUNNING"), None)):
        return
    with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=listing.job_folder.parent) as scratch:
        if not download(other.run, Job.FILE, Path(scratch)):
            return
        job = Job.read(Path(scratch))
    files = {(file.digest, file.split): file for file in listing.files}
    job.has_failed, champion = other.status == "FAILED", listing.registered.champion
    if champion != job.champion_version or not job.pinned <= set(files):
        return
    job.listing.recipe, job.listing.recipe_file = listing.recipe, listing.recipe_file
    job.inputs.champion_folder = fetch_version(listing.recipe.name, champion) if champion else None
    job.rebuild_rows(lambda source: files[source.digest, source.split])
    if job.data.signature != job.signature:
        log.warning("The rows of run %s cannot be made again here, so it is not resumed", other.run.id)
        return
    log.info("Taking over run %s from another machine", other.run.id)
    remove(job.folder)
    with publishing(job.folder) as draft:
        job.write(draft)
        download_checkpoints(other.run, draft)
        for checkpoints in (last := Checkpoints(draft / CHECKPOINTS), *last.stages()):
            _drop_orphans(checkpoints)
        Journal(other.run, draft).recall()


def _drop_orphans(checkpoints: Checkpoints) -> None:
    """A run ends on its best checkpoint, which may have been pruned before it got to MLflow."""
    for checkpoint in checkpoints.all():
        position = Position.read(checkpoint)
        if position.best_updates is not None and not checkpoints.best(position).exists():
            remove(checkpoint)


log = logging.getLogger(__name__)
