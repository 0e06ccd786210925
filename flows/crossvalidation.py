"""The steps of a cross-validation."""

from pathlib import Path

from trainshed.recipe.loading import load_recipe
from trainshed.result import FoldsResult
from trainshed.runs.locks import attending, taking_turn
from trainshed.tasks.folds import log_folds, plan_folds, train_fold
from trainshed.tasks.ingest import ingest
from trainshed.tasks.list_arrivals import list_arrivals


def run_crossvalidation(recipe_file: str, overrides: list[str], folds: int) -> FoldsResult:
    with attending(Path(recipe_file).stem) as ticket:
        recipe = load_recipe(recipe_file, overrides)
        with taking_turn(recipe.name, ticket):
            plan = plan_folds(ingest(list_arrivals.with_options(retries=2)(recipe, recipe_file, "train")), folds)
            for fold in range(folds):
                train_fold(plan, fold)
            return log_folds(plan, ticket)
