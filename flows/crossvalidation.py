"""The steps of a cross-validation."""

from pathlib import Path

from trainshed.recipe.loading import load_recipe
from trainshed.result import FoldsResult
from trainshed.runs.dead_runs import taking_turn
from trainshed.runs.locks import holding_run_lock
from trainshed.tasks.folds import log_folds, plan_folds, train_fold
from trainshed.tasks.pipeline.ingest import ingest
from trainshed.tasks.pipeline.list_arrivals import list_arrivals


def run_crossvalidation(recipe_file: str, overrides: list[str], folds: int) -> FoldsResult:
    with holding_run_lock(Path(recipe_file).stem) as run_lock:
        recipe = load_recipe(recipe_file, overrides)
        with taking_turn(recipe.name, run_lock):
            plan = plan_folds(ingest(list_arrivals.with_options(retries=2)(recipe, recipe_file, "train")), folds)
            for fold in range(folds):
                train_fold(plan, fold)
            return log_folds(plan, run_lock)
