"""Sharing a run's files out among its nodes."""

from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from trainshed.data.files import DataFile
from trainshed.data.ingest import cache_folder
from trainshed.data.ingest import ingest as ingest_file
from trainshed.home import Home
from trainshed.runs.listing import Listing
from trainshed.runtime.errors import FileError
from trainshed.runtime.parallel import ordered_map


def parse_unclaimed(listing: Listing, call: Path) -> int:
    """One node's share of the files: each that it gets to first. Returns how many those were."""
    cache, reading_for = Home.current().cache("ingested"), listing.recipe.data.reading_for

    def parse(file: DataFile) -> bool:
        # `ingest` meets a fault again, and knows what to do about it.
        with suppress(Timeout, FileError), FileLock(call / "claims" / file.digest, blocking=False):
            is_new = not cache_folder(file, reading_for(file.split), cache).exists()
            ingest_file(file, reading_for(file.split), cache)
            return is_new
        return False

    return sum(ordered_map(parse, listing.files))
