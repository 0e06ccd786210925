"""Parse the files that are not parsed yet."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from trainshed.data.files import DataFile
from trainshed.data.ingest import cache_folder
from trainshed.data.ingest import ingest as ingest_file
from trainshed.home import Home, is_held
from trainshed.runs.inputs import Intake
from trainshed.runs.listing import Listing
from trainshed.runtime.errors import FileError
from trainshed.runtime.parallel import cores, ordered_map
from trainshed.tasks.stage import stage
from trainshed.tracking.downloads import fetch_version

log = logging.getLogger(__name__)


@stage
def ingest(listing: Listing) -> Intake:
    recipe, standing = listing.recipe, listing.standing
    intake = Intake(listing=listing.model_copy(deep=True))
    if standing.champion is not None:
        intake.champion_folder = fetch_version(recipe.name, standing.champion)
    files: dict[tuple[str, str], DataFile] = {}
    for file in listing.files:
        if (note := standing.set_aside.get(file.digest)) and note.data_key in (None, recipe.data_key):
            log.info("Leaving out %s, which is set aside: %s", file.path, note.reason)
            intake.set_aside[file.digest] = note.model_copy(update={"path": file.path})
        elif (twin := files.setdefault((file.digest, file.side), file)) is not file:
            log.warning("Leaving out %s, a copy of %s", file.path, twin.path)

    cache, reading_for = Home.current().cache("ingested"), recipe.data.reading_for
    unparsed = sum(not cache_folder(file, reading_for(file.side), cache).exists() for file in files.values())
    log.info("Parsing %d of %d files", unparsed, len(files))
    pool = ThreadPoolExecutor(cores())
    try:
        parsings = [pool.submit(ingest_file, file, reading_for(file.side), cache) for file in files.values()]
        recipe.model.preload()  # seconds of work for a core that one file leaves idle
        for parsing in parsings:
            try:
                intake.sources.append(parsing.result())
            except FileError as fault:
                intake.put_aside(fault)
    finally:
        pool.shutdown(cancel_futures=True)
    return intake


def parse_unclaimed(listing: Listing, call: Path) -> int:
    """One node's share of the files: each that it gets to first. Returns how many those were."""
    cache, reading_for = Home.current().cache("ingested"), listing.recipe.data.reading_for

    def parse(file: DataFile) -> bool:
        # `ingest` meets a fault again, and knows what to do about it.
        with suppress(Timeout, FileError), FileLock(call / "claims" / file.digest, blocking=False):
            is_new = not cache_folder(file, reading_for(file.side), cache).exists()
            ingest_file(file, reading_for(file.side), cache)
            return is_new
        return False

    return sum(ordered_map(parse, listing.files))


@stage
def share_parsing(listing: Listing, call: Path) -> None:
    log.info("Parsed %d files on this node", parse_unclaimed(listing, call))
    for claim in call.glob("claims/*"):
        while is_held(FileLock(claim)):
            time.sleep(0.1)
