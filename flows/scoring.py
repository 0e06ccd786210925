"""The steps of batch scoring."""

import uuid
from pathlib import Path

from trainshed.recipe.loading import load_recipe
from trainshed.result import ScoreResult
from trainshed.runs.locks import attending
from trainshed.scoring import require_registered
from trainshed.tasks.score import log_scoring, open_scoring, plan_scoring, score


def run_scoring(recipe_file: str, overrides: list[str]) -> ScoreResult:
    with attending(Path(recipe_file).stem) as ticket:
        recipe, written = load_recipe(recipe_file, overrides), load_recipe(recipe_file).predict
        model = recipe.predict and recipe.predict.model
        if ticket.is_deployed and model and model != (written and written.model):
            require_registered(model)
        order = (plan_scoring if ticket.is_deployed else plan_scoring.with_options(retries=2))(recipe)
        ticket.name, ticket.job = recipe.name, uuid.uuid4().hex
        ticket.save()
        run = open_scoring(order, ticket.job)
        return log_scoring(order, run, score(order))
