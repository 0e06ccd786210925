"""What each command does with its arguments. A function's docstring is its help."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainshed.runtime.errors import InputError

if TYPE_CHECKING:
    from trainshed.result import Result

Arguments = argparse.Namespace


def demo(arguments: Arguments) -> None:
    """train on real flight data"""
    from trainshed import api
    from trainshed.servers.prefect_api import find_api

    find_api()  # starts while the data is written
    from trainshed.cli.demo import write_demo

    recipe = write_demo(arguments.folder)
    _show(api.train(recipe, arguments.overrides), arguments.json, str(recipe))


def init(arguments: Arguments) -> None:
    """write a commented recipe for a data file"""
    from trainshed import api

    recipe = api.init(arguments.file, arguments.label, arguments.overrides, output=arguments.output)
    print(f"Wrote {recipe}. Look it over, then: trainshed train {recipe}")


def train(arguments: Arguments) -> None:
    """run the whole pipeline from scratch, or resume an interrupted run"""
    from trainshed import api

    _show(api.train(arguments.recipe, arguments.overrides), arguments.json, arguments.recipe)


def retrain(arguments: Arguments) -> None:
    """continue from the champion on new rows; skip when nothing changed"""
    from trainshed import api

    _show(api.retrain(arguments.recipe, arguments.overrides), arguments.json, arguments.recipe)


def predict(arguments: Arguments) -> None:
    """score a file"""
    from trainshed import api
    from trainshed.data.files import expand
    from trainshed.data.writers import write_rows
    from trainshed.kinds.registry import kind_of
    from trainshed.recipe.loading import load_recipe

    model, inputs, output, keep = arguments.model, [arguments.input], arguments.output, arguments.keep
    if arguments.input is None:
        recipe = load_recipe(model) if Path(model).is_file() else None
        if not (recipe and recipe.predict):
            raise InputError("name the file to score, or a recipe with a predict section")
        model, inputs, keep = recipe.predict.model or recipe.name, recipe.predict.input, keep or recipe.predict.keep
        output = output or (recipe.predict.output and Path(recipe.predict.output))
    if output and output.resolve() in {file.resolve() for pattern in inputs for file in expand(pattern)}:
        raise InputError(f"{output} is the input; name another output file")
    opened = api.load(model)
    blocks = api.predict_blocks(opened, inputs, arguments.overrides, arguments.explain, arguments.top, keep)
    rows = write_rows(blocks, output or None, kind_of(opened.features).requests.are_lines)
    if output:
        print(f"Wrote {rows:,} predictions to {output}")


def score(arguments: Arguments) -> None:
    """score a recipe's predict.input, as a flow that can be scheduled"""
    from trainshed import api

    result = api.score(arguments.recipe, arguments.overrides)
    print(result.model_dump_json() if arguments.json else result)


def tune(arguments: Arguments) -> None:
    """search a recipe's tune.space, or go on with that search; the winner goes before the gate"""
    from trainshed import api

    _show(result := api.tune(arguments.recipe, arguments.overrides), arguments.json, arguments.recipe)
    if not arguments.json:
        advice = "; put them in the recipe, for later runs to keep them" * (result.outcome == "promoted")
        print(f"The winner's settings: {' '.join(result.winner)}{advice}")


def test(arguments: Arguments) -> None:
    """test models on labelled rows, or a run's checkpoints, and compare them"""
    from trainshed import api

    listed = arguments.model_list.read_text("utf-8-sig").splitlines() if arguments.model_list else []
    result = api.test(*arguments.models, *filter(None, map(str.strip, listed)), **_given_flags(arguments))
    print(result.model_dump_json() if arguments.json else f"{result}\nPredictions and plots: {result.run_url}")


def import_(arguments: Arguments) -> None:
    """print a recipe for another system's config"""
    from trainshed.recipe.importers.marian import import_marian
    from trainshed.recipe.importers.paddlerec import import_paddlerec

    if arguments.system == "paddlerec":
        print(import_paddlerec(Path(arguments.file), arguments.model, arguments.overrides), end="")
    elif arguments.model:
        raise InputError("--model is for paddlerec")
    else:
        print(import_marian(Path(arguments.file), arguments.overrides), end="")


def crossvalidate(arguments: Arguments) -> None:
    """train once for each of K folds, and score every row by a model that never saw it"""
    from trainshed import api

    result = api.crossvalidate(arguments.recipe, arguments.overrides, folds=arguments.folds, output=arguments.output)
    print(result.model_dump_json() if arguments.json else f"{result}\nOut-of-fold predictions: {result.run_url}")


def backtest(arguments: Arguments) -> None:
    """replay the history through retraining, and measure each next period; no live model is touched"""
    from trainshed import api

    result = api.backtest(arguments.recipe, arguments.overrides, periods=arguments.periods)
    print(result.model_dump_json() if arguments.json else f"{result}\nCurves and plot: {result.run_url}")


def up(arguments: Arguments) -> None:
    """start both UIs and a worker, and deploy recipes with their schedules"""
    from trainshed.servers import up

    def on_ready(prefect: str, mlflow: str) -> None:
        print(f"Prefect: {prefect}\nMLflow:  {mlflow}\nReady. Press Ctrl-C to stop.", flush=True)

    up.up(arguments.recipes, arguments.host, arguments.prefect_port, arguments.mlflow_port, on_ready)


def deploy(arguments: Arguments) -> None:
    """deploy recipes to a work pool of a team's Prefect server, and start no worker"""
    from trainshed.servers import up

    up.deploy_to(arguments.pool, arguments.recipes)
    print(f"Deployed to {arguments.pool}.")


def join(arguments: Arguments) -> None:
    """be a further machine of the recipe's next run with train.nodes"""
    from trainshed import api

    api.join(arguments.model)


def status(arguments: Arguments) -> None:
    """show what is live, what served when, and why"""
    from trainshed import api
    from trainshed.tracking.registry.versions import model_names

    found = [api.status(model) for model in ([arguments.model] if arguments.model else model_names())]
    if arguments.json:
        described = [model.model_dump(mode="json") for model in found]
        print(json.dumps(described[0] if arguments.model else {"models": described}))
    else:
        print("\n\n".join(map(str, found)) or "No models yet.")


def rollback(arguments: Arguments) -> None:
    """make the previous champion live again, and hold promotions"""
    from trainshed import api

    print(api.rollback(arguments.model, arguments.reason))


def promote(arguments: Arguments) -> None:
    """make a version the champion by hand, and lift a rollback's hold"""
    from trainshed import api

    print(api.promote(arguments.model, arguments.version, arguments.reason))


def release(arguments: Arguments) -> None:
    """take in a file that was set aside"""
    from trainshed import api

    print(api.release(arguments.model, arguments.file))


def serve(arguments: Arguments) -> None:
    """answer requests with the champion, and follow promotions and rollbacks"""
    from trainshed.api import name_of

    name = name_of(arguments.model)
    from trainshed.servers import serve

    serve.serve(name, arguments.host, arguments.port, lambda url: print(f"Ready: POST to {url}", flush=True))


def loadtest(arguments: Arguments) -> None:
    """measure latency and throughput with MLPerf's LoadGen"""
    from trainshed import api

    result = api.loadtest(arguments.model, **_given_flags(arguments))
    if arguments.json:
        print(result.model_dump_json())
        return
    print(f"{result.scenario}: { {True: 'VALID', False: 'INVALID', None: 'accuracy'}[result.valid] }")
    print(
        *(f"{name} {value:,.4f}" for name, value in result.metrics.items()),
        f"LoadGen's logs: {result.run_url}",
        sep="\n",
    )


def convert(arguments: Arguments) -> None:
    """write a recipe's rows in MLPerf's binary layout"""
    from trainshed import api

    api.convert(arguments.recipe, arguments.output, arguments.overrides)
    print(f"Wrote {arguments.output}")


def _given_flags(arguments: Arguments) -> dict[str, Any]:
    return {key.removeprefix("setting_"): value for key, value in vars(arguments).items() if key.startswith("setting_")}


def _show(result: "Result", as_json: bool, recipe: str) -> None:
    from trainshed.home import Home

    if as_json:
        print(result.model_dump_json())
        return
    if result.outcome == "skipped":
        print(f"Skipped: {result.reason}.")
        return
    metrics = [
        f"{name} {'undefined' if value is None else f'{value:.4f}'}"
        for name, value in result.metrics.items()
        if name.startswith("test_")
    ]
    print(f"{result.outcome.capitalize()} {result.model_uri}: {result.reason}.\n{', '.join(metrics)}")
    home = Home.current()
    first = f"run `trainshed up {recipe}` and open " if home.tracking_uri() == home.mlflow_store else ""
    print(f"To browse the run, {first or 'open '}{result.run_url}")
