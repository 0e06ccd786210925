"""The steps of a search, whose winner then trains as any other model does."""

import time
from pathlib import Path

from trainshed.flows.pipeline import run_pipeline
from trainshed.recipe.loading import load_recipe
from trainshed.result import TuneResult
from trainshed.runs.dead_runs import taking_turn
from trainshed.runs.locks import holding_run_lock
from trainshed.runs.search import check_space
from trainshed.tasks.pipeline.check import check
from trainshed.tasks.pipeline.claim_name import claim_name
from trainshed.tasks.pipeline.ingest import ingest
from trainshed.tasks.pipeline.list_arrivals import list_arrivals
from trainshed.tasks.tune import choose_winner, open_search, plan_search, run_trial


def run_tuning(recipe_file: str, overrides: list[str]) -> TuneResult:
    with holding_run_lock(Path(recipe_file).stem) as run_lock:
        recipe = load_recipe(recipe_file, overrides)
        check_space(recipe)
        with taking_turn(recipe.name, run_lock):
            listing = list_arrivals.with_options(retries=2)(recipe, recipe_file, "train")
            claim_name(listing)
            search = plan_search(check(ingest(listing)))
            run, started = open_search(search, run_lock), time.monotonic()
            while search.goes_on(started):
                run_trial(search, run)
            winner = choose_winner(search, run)
    result = run_pipeline(recipe_file, overrides + winner, "train")
    return TuneResult(**result.model_dump(), winner=winner, search_run_id=run.id, search_run_url=run.url)
