"""Parse the files that are not parsed yet, and mend those that need it."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock

from trainshed.cluster.parsing import parse_unclaimed
from trainshed.data.files import DataFile
from trainshed.data.ingest import cache_folder
from trainshed.home import Home, is_held
from trainshed.runs.inputs import RunInputs
from trainshed.runs.listing import Listing
from trainshed.runs.mending import mend, parse, waits_for_a_column
from trainshed.runs.stage import stage
from trainshed.runtime.errors import FileError
from trainshed.runtime.parallel import cores
from trainshed.tracking.downloads import fetch_version

log = logging.getLogger(__name__)


@stage
def ingest(listing: Listing) -> RunInputs:
    recipe, registered = listing.recipe, listing.registered
    inputs = RunInputs(listing=listing.model_copy(deep=True))
    if registered.champion is not None:
        inputs.champion_folder = fetch_version(recipe.name, registered.champion)
    files: dict[tuple[str, str], DataFile] = {}
    for file in listing.files:
        note = registered.set_aside.get(file.digest)
        if note and note.data_key in (None, recipe.data_key) and not waits_for_a_column(note, recipe.data):
            log.info("Leaving out %s, which is set aside: %s", file.path, note.reason)
            inputs.set_aside[file.digest] = note.model_copy(update={"path": file.path})
        elif (twin := files.setdefault((file.digest, file.split), file)) is not file:
            log.warning("Leaving out %s, a copy of %s", file.path, twin.path)

    cache, reading_for = Home.current().cache("ingested"), recipe.data.reading_for
    unparsed = sum(not cache_folder(file, reading_for(file.split), cache).exists() for file in files.values())
    log.info("Parsing %d of %d files", unparsed, len(files))
    pool, champion = ThreadPoolExecutor(cores()), inputs.champion
    try:
        parsings = [pool.submit(parse, file, inputs, champion, cache) for file in files.values()]
        recipe.model.preload()  # seconds of work for a core that one file leaves idle
        for parsing in parsings:
            try:
                inputs.sources.append(parsing.result())
            except FileError as fault:
                inputs.put_aside(fault)
    finally:
        pool.shutdown(cancel_futures=True)
    for path in [*listing.unsettled, *(note.path for note in inputs.set_aside.values())]:
        inputs.keep_older_rows(path)
    mend(inputs)
    return inputs


@stage
def share_parsing(listing: Listing, call: Path) -> None:
    log.info("Parsed %d files on this node", parse_unclaimed(listing, call))
    for claim in call.glob("claims/*"):
        while is_held(FileLock(claim)):
            time.sleep(0.1)
