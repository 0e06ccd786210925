"""Free the disk that no run will need again."""

import logging
import time
from contextlib import suppress
from typing import ClassVar

from trainshed.home import Home, is_held
from trainshed.result import Result
from trainshed.runs.job import Job, jobs_in
from trainshed.runs.stage import stage
from trainshed.runtime.errors import listing
from trainshed.runtime.storage import PARTIAL, Document, remove, sweep_drafts
from trainshed.tracking.registry.retention import prune_abandoned_checkpoints, prune_versions
from trainshed.tracking.registry.versions import read_registered
from trainshed.tracking.runs import Run

log = logging.getLogger(__name__)


class InUse(Document):
    """The cache entries that a recipe's next run may read."""

    FILE: ClassVar[str] = "in-use.json"
    entries: set[str]


@stage
def tidy(job: Job, run: Run, result: Result) -> None:
    name, home = job.recipe.name, Home.current()
    remove(job.folder)
    if pruned := prune_versions(name, job.recipe.retention.versions):
        log.info("Deleted the old versions %s", listing(map(str, pruned)))
    champion = read_registered(name).champion
    for other in jobs_in(home.jobs(name)):
        if champion not in (other.champion_version, other.version):
            remove(other.folder)  # it can never resume
    prune_abandoned_checkpoints(run.experiment_id, {other.token for other in jobs_in(home.jobs(name))})

    entries = _entries(job)
    if result.outcome != "promoted" and (live := job.champion):
        entries |= {file.ingested for file in live.lineage.files}
    InUse(entries=entries).write(home.jobs(name))
    _sweep_cache(home, name)
    for folder in (home.root, home.jobs(name), home.root / "tickets"):
        sweep_drafts(folder)
    for inner in ("*", "ingested/*"):
        sweep_drafts(home.root / "cache", f"{inner}/{PARTIAL}*")


def _entries(job: Job) -> set[str]:
    downloaded = job.inputs.champion_folder.name if job.inputs.champion_folder else ""
    sources = job.selection.sources + job.selection.tables
    parsed = {name for source in sources for name in (source.folder.name, *source.origins)}
    return {job.prepared.name, downloaded, *parsed, *(file.ingested for file in job.selection.lineage().files)}


def _sweep_cache(home: Home, name: str) -> None:
    """Recipes share the cache, and one that is running has yet to say what it reads."""
    recipes = [folder for folder in home.jobs(name).parent.iterdir() if folder.is_dir()]
    started = time.time()
    if any(is_held(home.lock(f"run-{folder.name}")) for folder in recipes if folder.name != name):
        return
    keep: set[str] = set()
    for folder in recipes:
        with suppress(FileNotFoundError):
            keep |= InUse.read(folder).entries
        keep = keep.union(*map(_entries, jobs_in(folder)))
    for kind in ("ingested", "prepared", "downloads"):
        for entry in home.cache(kind).glob("[!.]*"):
            if entry.stat().st_mtime < started and entry.name not in keep:
                remove(entry)
