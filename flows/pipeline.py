"""The steps that `train` and `retrain` share."""

from pathlib import Path

from trainshed.home import Home
from trainshed.recipe.loading import load_recipe
from trainshed.result import Result
from trainshed.runs.dead_runs import taking_turn
from trainshed.runs.listing import Mode
from trainshed.runs.locks import holding_run_lock
from trainshed.runs.outcomes import Skip
from trainshed.tasks.pipeline.await_machines import await_other_machines
from trainshed.tasks.pipeline.claim_name import claim_name
from trainshed.tasks.pipeline.list_arrivals import list_arrivals
from trainshed.tasks.pipeline.skip import skip


def run_pipeline(recipe_file: str, overrides: list[str], mode: Mode) -> Result:
    # The file's name stands in until the recipe is read, so that a broken one is announced too.
    with holding_run_lock(Path(recipe_file).stem) as run_lock:
        recipe = load_recipe(recipe_file, overrides)
        with taking_turn(recipe.name, run_lock):
            # A deployed run waits out an outage; a person at a terminal is soon told.
            list_files = list_arrivals if run_lock.is_deployed else list_arrivals.with_options(retries=2)
            listing = list_files(recipe, recipe_file, mode)
            if not Home.current().uses_own_mlflow() and await_other_machines(recipe.name):
                listing = list_files(recipe, recipe_file, mode)
            claim_name(listing)
            if (reason := listing.unchanged()) and not listing.job_folder.exists():
                return skip(Skip(listing=listing, reason=reason, is_repeat=True))
            # Most scheduled runs end above, and are spared these imports.
            from trainshed.flows.training import run_training

            return run_training(listing, run_lock)
