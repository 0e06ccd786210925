"""The flows that people run. Their parameters and docstrings are the forms in Prefect's UI."""

from typing import Annotated, Any

from prefect import flow
from prefect.client.schemas.objects import State
from prefect.states import Completed
from pydantic import Field

from trainshed.flows.pipeline import run_pipeline
from trainshed.loadgen.settings import load_settings
from trainshed.recipe.loading import apply_overrides
from trainshed.recipe.schema import NAME_PATTERN
from trainshed.recipe.tester import load_tester
from trainshed.result import MOST_FOLDS, MOST_PERIODS, PERIODS
from trainshed.runs.controls import promote_by_hand, roll_back
from trainshed.runs.listing import Mode
from trainshed.runs.locks import holding_run_lock
from trainshed.runs.reports.prefect_links import announce
from trainshed.tracking.text import storable

# The form submits every default, so each default means "as the recipe says".
RecipeFile = Annotated[str, Field(description="The recipe file, as the worker sees it.")]
Overrides = Annotated[
    list[str], Field(description="Settings for this run only, such as train.epochs=5 or model.family=linear.")
]
Model = Annotated[str, Field(pattern=NAME_PATTERN, description="The recipe's name.")]
Reason = Annotated[str, Field(description="Why; `trainshed status` shows it.")]


def _with_reason(message: str, reason: str) -> str:
    return f"{message} Reason: {reason}" if reason else message


def _run(recipe: str, overrides: list[str], mode: Mode) -> State[Any]:
    result = run_pipeline(recipe, overrides, mode)
    return Completed(name=result.outcome.capitalize(), message=storable(result.reason), data=result)


@flow(persist_result=False)
def train(recipe: RecipeFile, overrides: Overrides = []) -> State[Any]:  # noqa: B006
    """Train from scratch, and promote the model if it passes the gate."""
    return _run(recipe, overrides, "train")


@flow(persist_result=False)
def retrain(recipe: RecipeFile, overrides: Overrides = []) -> State[Any]:  # noqa: B006
    """Continue from the champion on the rows that are new. Skips when nothing has changed."""
    return _run(recipe, overrides, "retrain")


@flow(persist_result=False)
def join(
    model: Model, leader: Annotated[str, Field(description="The flow run to join; by default any.")] = ""
) -> State[Any]:
    """Be a further node of a run with train.nodes. That run starts these itself."""
    from trainshed.flows.joining import run_node

    return (
        Completed() if run_node(model, leader or None) else Completed(name="Skipped", message="No run calls for nodes.")
    )


@flow(persist_result=False)
def crossvalidate(
    recipe: RecipeFile,
    folds: Annotated[int, Field(ge=2, le=MOST_FOLDS, description="How many folds.")] = 5,
    overrides: Overrides = [],  # noqa: B006
) -> State[Any]:
    """Train once for each fold, and log out-of-fold predictions. The champion stays as it is."""
    from trainshed.flows.crossvalidation import run_crossvalidation

    result = run_crossvalidation(recipe, overrides, folds)
    return Completed(message=str(result), data=result)


@flow(persist_result=False)
def backtest(
    recipe: RecipeFile,
    periods: Annotated[
        int, Field(ge=2, le=MOST_PERIODS, description="How many periods of equal rows to cut the history into.")
    ] = PERIODS,
    overrides: Overrides = [],  # noqa: B006
) -> State[Any]:
    """Replay the history through retraining, and measure each next period. The live model is not touched."""
    from trainshed.flows.backtesting import run_backtest

    result = run_backtest(recipe, overrides, periods)
    return Completed(message=result.summary, data=result)


@flow(persist_result=False)
def tune(recipe: RecipeFile, overrides: Overrides = []) -> State[Any]:  # noqa: B006
    """Search the recipe's tune.space, then train the winner and put it before the gate."""
    from trainshed.flows.tuning import run_tuning

    result = run_tuning(recipe, overrides)
    message = storable(f"{' '.join(result.winner)}: {result.reason}")
    return Completed(name=result.outcome.capitalize(), message=message, data=result)


@flow(persist_result=False)
def score(recipe: RecipeFile, overrides: Overrides = []) -> State[Any]:  # noqa: B006
    """Score the recipe's predict.input, and write predict.output."""
    from trainshed.flows.scoring import run_scoring

    result = run_scoring(recipe, overrides)
    return Completed(message=str(result), data=result)


@flow(persist_result=False)
def test(
    run: Annotated[str, Field(description="Whose checkpoints to test: a recipe's name or an MLflow run's id.")] = "",
    models: Annotated[list[str], Field(description="Or else models: names, or URIs such as models:/NAME/3.")] = [],  # noqa: B006
    data: Annotated[str, Field(description="Labelled rows, as the worker sees them; needed for models.")] = "",
    overrides: Annotated[list[str], Field(description="Settings, such as wait=true or from_pass=2.")] = [],  # noqa: B006
) -> State[Any]:
    """Test checkpoints or models, and compare them."""
    from trainshed.flows.testing import run_test

    given: dict[str, Any] = {"run": None if models else run or None, "models": models, "data": data or None}
    apply_overrides(given, overrides)
    result = run_test(load_tester(given))
    return Completed(message=f"Tested {len(result.tested)}", data=result)


@flow(persist_result=False)
def rollback(model: Model, reason: Reason = "") -> State[Any]:
    """Make the previous champion live again, and hold promotions until a person promotes."""
    with holding_run_lock(model):
        message = roll_back(model, reason)
    announce("model.rolled-back", model, _with_reason(message, reason))
    return Completed(message=message, data=message)


@flow(persist_result=False)
def promote(
    model: Model,
    version: Annotated[
        int | None, Field(description="Leave empty to keep the champion and only lift the hold.")
    ] = None,
    reason: Reason = "",
) -> State[Any]:
    """Make a version the champion without the gate, and lift a rollback's hold."""
    with holding_run_lock(model):
        message = promote_by_hand(model, version, reason)
    announce("model.promoted", model, _with_reason(message, reason))
    return Completed(message=message, data=message)


@flow(persist_result=False)
def loadtest(
    model: Annotated[str, Field(description="A name (its champion), or a URI such as models:/NAME/3.")],
    overrides: Annotated[list[str], Field(description="Settings, such as scenario=Server or duration=60000.")] = [],  # noqa: B006
) -> State[Any]:
    """Measure a model's latency and throughput with MLPerf's LoadGen."""
    from trainshed.flows.loadtest import run_load_test  # LoadGen is an extra

    given: dict[str, Any] = {}
    apply_overrides(given, overrides)
    result = run_load_test(model, load_settings(given))
    return Completed(name={True: "Valid", False: "Invalid", None: "Completed"}[result.valid], data=result)
