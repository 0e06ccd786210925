"""The steps of a backtest, whose retrains are the pipeline itself, in a scratch home."""

from trainshed.flows.pipeline import run_pipeline
from trainshed.recipe.loading import load_recipe
from trainshed.result import BacktestResult
from trainshed.runs.backtest.plan import NAME, holding_folder
from trainshed.runs.locks import holding_run_lock
from trainshed.runtime.errors import Diverged, InputError
from trainshed.tasks.backtest import check_replayable, deliver, log_backtest, measure, note_progress, plan_backtest
from trainshed.tasks.pipeline.list_arrivals import list_arrivals


def run_backtest(recipe_file: str, overrides: list[str], periods: int) -> BacktestResult:
    with holding_run_lock(NAME) as run_lock:
        check_replayable(recipe := load_recipe(recipe_file, overrides))
        with holding_folder(recipe.name) as folder:
            plan = plan_backtest(list_arrivals.with_options(retries=2)(recipe, recipe_file, "train"), periods, folder)
            for arrived in plan.remaining:
                with plan.replaying(arrived):
                    replayed = measure(plan, arrived, _retrain(deliver(plan, arrived)))
                note_progress(plan, replayed)
            return log_backtest(plan, run_lock)


def _retrain(recipe_file: str) -> str | None:
    """Why it failed, if it did. A schedule would go on as well."""
    try:
        run_pipeline(recipe_file, [], "retrain")
    except (InputError, Diverged) as error:
        return str(error)
    return None
