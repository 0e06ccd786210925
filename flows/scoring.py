"""The steps of batch scoring."""

import uuid
from pathlib import Path

from trainshed.recipe.loading import load_recipe
from trainshed.result import ScoreResult
from trainshed.runs.locks import holding_run_lock
from trainshed.scoring import require_registered
from trainshed.tasks.score import log_scoring, open_scoring, plan_scoring, score


def run_scoring(recipe_file: str, overrides: list[str]) -> ScoreResult:
    with holding_run_lock(Path(recipe_file).stem) as run_lock:
        recipe, written = load_recipe(recipe_file, overrides), load_recipe(recipe_file).predict
        model = recipe.predict and recipe.predict.model
        if run_lock.is_deployed and model and model != (written and written.model):
            require_registered(model)
        order = (plan_scoring if run_lock.is_deployed else plan_scoring.with_options(retries=2))(recipe)
        run_lock.name = recipe.name
        run = open_scoring(order, run_lock, uuid.uuid4().hex)
        return log_scoring(order, run, score(order))
