"""The first stage: which files there are. It parses none of them."""

import logging
import os
from pathlib import Path

from trainshed.data.files import identify, list_files, partners_of, still_being_written, unpaired
from trainshed.data.remote.mirrors import fetch
from trainshed.home import Home
from trainshed.recipe.schema import Recipe
from trainshed.runs.credentials import read_secrets
from trainshed.runs.listing import Listing, Mode
from trainshed.runs.stage import stage
from trainshed.tracking.registry.versions import read_registered

log = logging.getLogger(__name__)


@stage
def list_arrivals(recipe: Recipe, recipe_file: str, mode: Mode) -> Listing:
    if recipe.train.device.startswith("cuda"):
        from trainshed.training.torch.devices import choose_device

        choose_device(recipe.train.device, recipe.train.workers)  # before hours of parsing
    fetch(recipe.data.places, read_secrets(recipe.data.credentials))
    splits, partners = list_files(recipe.data), partners_of(recipe.data)
    newest_file_at = max(path.stat().st_mtime for path in splits)
    unsettled = []
    if mode == "retrain":
        training = {
            file: path for path in splits if splits[path] == "train" for file in (path, *partners.get(path, []))
        }
        changing = still_being_written(list(training), recipe.retrain.quiet_period.total_seconds())
        unsettled = list(dict.fromkeys(training[path] for path in changing))
    for path in unpaired(recipe.data):
        log.warning("%s has no partner yet, and waits for it", path)
    for path in unsettled:
        log.info("%s is still being written, and waits for the next run", path)
        del splits[path]
    memory = Home.current().cache("digests")
    return Listing(
        recipe=recipe,
        recipe_file=os.path.normpath(Path(recipe_file).absolute()),
        mode=mode,
        files=[identify(path, split, memory, partners.get(path, ())) for path, split in splits.items()],
        unsettled=list(map(str, unsettled)),
        registered=read_registered(recipe.name),
        newest_file_at=newest_file_at,
    )
