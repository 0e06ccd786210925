"""The command line. It imports next to nothing until the arguments have been checked."""

import argparse
import errno
import gc
import json
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainshed.errors import Diverged, InputError, Outage

if TYPE_CHECKING:
    from trainshed.result import Result

Arguments = argparse.Namespace

_MODEL = "a recipe's name or file"


def _parser(argv: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="trainshed", description="From a recipe and raw files to a model that keeps itself fresh."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Callable[[Arguments], None], **positionals: str) -> argparse.ArgumentParser:
        added = commands.add_parser(run.__name__.rstrip("_"), help=run.__doc__, description=run.__doc__)
        added.set_defaults(run=run)
        for name, help_text in positionals.items():
            if name == "overrides":
                added.add_argument(name, nargs="*", metavar="key=value", help=help_text)
            else:
                added.add_argument(name, metavar=name.upper(), help=help_text)
        return added

    def with_json(added: argparse.ArgumentParser) -> argparse.ArgumentParser:
        added.add_argument("--json", action="store_true", help="print one JSON object on standard output")
        return added

    beyond_loopback = "beyond loopback, set TRAINSHED_LOGIN to user:password"
    settings = "settings for this run, such as train.epochs=5"
    added = with_json(command(demo, overrides=settings))
    added.add_argument("--folder", type=Path, default="trainshed-demo", help="for the data and recipes (%(default)s)")
    added = command(
        init,
        file="a data file, folder or quoted glob",
        overrides="settings to include, such as data.time=day",
    )
    added.add_argument("--label", required=True, metavar="COLUMN", help="the column to predict")
    added.add_argument("-o", "--output", help="the recipe to write; by default named after the data")
    with_json(command(train, recipe="a YAML file", overrides=settings))
    with_json(command(retrain, recipe="a YAML file", overrides=settings))
    added = command(predict, model="a name (its champion), an MLflow URI, a folder, or a recipe with a predict section")
    added.add_argument("input", nargs="?", metavar="INPUT", help="a data file, folder or quoted glob")
    added.add_argument("overrides", nargs="*", metavar="key=value", help="how to read it, such as data.encoding=cp1252")
    added.add_argument(
        "--top", type=int, metavar="K", help="recommender: items for each user (10); transformer: n-best"
    )
    added.add_argument(
        "-o", "--output", type=Path, help=".csv, .tsv, .jsonl or .parquet; by default CSV on standard output"
    )
    added.add_argument(
        "--explain",
        type=int,
        nargs="?",
        const=5,
        default=0,
        metavar="N",
        help="linear: each row's N largest contributions (5)",
    )
    added.add_argument("--keep", action="append", default=[], metavar="COLUMN", help="pass this column through")
    with_json(command(score, recipe="a YAML file with a predict section", overrides=settings))
    with_json(command(tune, recipe="a YAML file with a tune section", overrides=settings))
    added = with_json(command(test))
    added.add_argument("models", nargs="*", metavar="MODEL", help="a name (its champion), an MLflow URI or a folder")
    added.add_argument("--model-list", type=Path, metavar="FILE", help="more of them, one on each line")
    if "test" in argv[:1]:
        from trainshed.recipe.tester import TesterSettings

        _add_flags(added, {name: field for name, field in TesterSettings.model_fields.items() if name != "models"})
    added = with_json(command(crossvalidate, recipe="a YAML file", overrides=settings))
    added.add_argument("--folds", type=int, default=5, metavar="K", help="default: %(default)s")
    added.add_argument("-o", "--output", type=Path, help="a file for the out-of-fold predictions, besides MLflow")
    added = command(up)
    added.add_argument(
        "recipes", nargs="*", type=Path, metavar="RECIPE", help="recipes to deploy, with their schedules"
    )
    added.add_argument("--host", default="127.0.0.1", help=beyond_loopback)
    added.add_argument("--prefect-port", type=int, default=4200, metavar="PORT", help="default: %(default)s")
    added.add_argument("--mlflow-port", type=int, default=5000, metavar="PORT", help="default: %(default)s")
    with_json(command(status)).add_argument("model", nargs="?", metavar="MODEL", help=f"{_MODEL}; by default all")
    command(rollback, model=_MODEL).add_argument("--reason", default="", help="shown by `status`")
    added = command(promote, model=_MODEL)
    added.add_argument("version", nargs="?", type=int, metavar="VERSION", help="by default the champion stays")
    added.add_argument("--reason", default="", help="shown by `status`")
    command(release, model=_MODEL, file="its path or name")
    added = command(serve, model=_MODEL)
    added.add_argument("--host", default="127.0.0.1", help=beyond_loopback)
    added.add_argument("--port", type=int, default=8080, help="default: %(default)s")
    added = with_json(command(loadtest, model="a name (its champion), an MLflow URI or a folder"))
    if "loadtest" in argv[:1]:
        from trainshed.loadgen.settings import LoadSettings

        _add_flags(added, LoadSettings.model_fields)
    added = command(import_)
    added.add_argument("system", choices=["paddlerec", "marian"])
    added.add_argument("file", metavar="FILE", help="its config")
    added.add_argument("overrides", nargs="*", metavar="key=value", help="settings to change in the recipe")
    added.add_argument("--model", choices=["recall", "rank", "both"], help="paddlerec: which to train (rank)")
    added = command(convert, recipe="a YAML file for Criteo's columns", overrides=settings)
    added.add_argument("-o", "--output", required=True, metavar="FOLDER", help="a new folder")
    return parser


def _given_flags(arguments: Arguments) -> dict[str, Any]:
    return {key.removeprefix("setting_"): value for key, value in vars(arguments).items() if key.startswith("setting_")}


def _add_flags(parser: argparse.ArgumentParser, fields: dict[str, Any]) -> None:
    for name, field in fields.items():
        flags = [f"--{name.replace('_', '-')}", *["--count"] * (name == "count_samples")]
        kind: dict[str, Any] = {"action": "store_true"} if field.annotation is bool else {"metavar": "VALUE"}
        flags += ["-o"] * (name == "output")
        kind |= {"action": "append"} if field.annotation == list[str] else {}
        parser.add_argument(*flags, dest=f"setting_{name}", default=argparse.SUPPRESS, help=field.description, **kind)


def demo(arguments: Arguments) -> None:
    """train on real flight data"""
    from trainshed import api
    from trainshed.servers.prefect_api import find_api

    find_api()  # starts while the data is written
    from trainshed.demo import write_demo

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
    rows = write_rows(blocks, output or None, opened.features.translates)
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
        print(f"For later runs to keep the winner's settings, put them in the recipe: {' '.join(result.winner)}")


def test(arguments: Arguments) -> None:
    """test models on labelled rows, or a run's checkpoints, and compare them"""
    from trainshed import api

    listed = arguments.model_list.read_text("utf-8-sig").splitlines() if arguments.model_list else []
    result = api.test(*arguments.models, *filter(None, map(str.strip, listed)), **_given_flags(arguments))
    print(result.model_dump_json() if arguments.json else f"{result}\nPredictions and plots: {result.run_url}")


def import_(arguments: Arguments) -> None:
    """print a recipe for another system's config"""
    from trainshed.recipe.marian import import_marian
    from trainshed.recipe.paddlerec import import_paddlerec

    if arguments.system == "paddlerec":
        stage = None if arguments.model == "both" else arguments.model or "rank"
        print(import_paddlerec(Path(arguments.file), stage, arguments.overrides), end="")
    elif arguments.model:
        raise InputError("--model is for paddlerec")
    else:
        print(import_marian(Path(arguments.file), arguments.overrides), end="")


def crossvalidate(arguments: Arguments) -> None:
    """train once for each of K folds, and score every row by a model that never saw it"""
    from trainshed import api

    result = api.crossvalidate(arguments.recipe, arguments.overrides, folds=arguments.folds, output=arguments.output)
    print(result.model_dump_json() if arguments.json else f"{result}\nOut-of-fold predictions: {result.run_url}")


def up(arguments: Arguments) -> None:
    """start both UIs and a worker, and deploy recipes with their schedules"""
    from trainshed.servers import up

    def on_ready(prefect: str, mlflow: str) -> None:
        print(f"Prefect: {prefect}\nMLflow:  {mlflow}\nReady. Press Ctrl-C to stop.", flush=True)

    up.up(arguments.recipes, arguments.host, arguments.prefect_port, arguments.mlflow_port, on_ready)


def status(arguments: Arguments) -> None:
    """show what is live, what served when, and why"""
    from trainshed import api
    from trainshed.tracking.registry import model_names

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


def _show(result: "Result", as_json: bool, recipe: str) -> None:
    from trainshed.home import Home

    if as_json:
        print(result.model_dump_json())
        return
    if result.outcome == "skipped":
        print(f"Skipped: {result.reason}.")
        return
    figures = [
        f"{name} {'undefined' if value is None else f'{value:.4f}'}"
        for name, value in result.metrics.items()
        if name.startswith("test_")
    ]
    print(f"{result.outcome.capitalize()} {result.model_uri}: {result.reason}.\n{', '.join(figures)}")
    home = Home.current()
    first = f"run `trainshed up {recipe}` and open " if home.tracking_uri() == home.mlflow_store else ""
    print(f"To browse the run, {first or 'open '}{result.run_url}")


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looks up stderr each time: the progress bar swaps it, to keep lines above itself.
        print("Warning: " * (record.levelno >= logging.WARNING) + record.getMessage(), file=sys.stderr)


def _parse(argv: list[str]) -> Arguments:
    parser = _parser(argv)
    arguments, rest = parser.parse_known_args(argv)
    if rest and (not hasattr(arguments, "overrides") or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest and getattr(arguments, "input", "") is None:
        arguments.input = rest.pop(0)
    if rest:  # argparse stops collecting them at the first option
        arguments.overrides += rest
    return arguments


def start() -> int:
    """The process's entry point. Importing Prefect, MLflow and torch makes millions of objects that never die."""
    gc.set_threshold(100_000, 50, 100)
    try:
        return main()
    finally:
        gc.freeze()  # spares the interpreter a last pass over them


def main(argv: list[str] | None = None) -> int:
    arguments = _parse(sys.argv[1:] if argv is None else argv)
    # Prefect's own lines, tracebacks of bad input among them, go to its UI alone.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    logger = logging.getLogger("trainshed")
    logger.setLevel(logging.INFO)
    logger.handlers = [_Console()]
    try:
        arguments.run(arguments)
    except (InputError, Outage, Diverged) as error:
        print(f"trainshed: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except BrokenPipeError:
        return 1
    except OSError as error:
        advice = "; free some, and run the same command to resume" * (error.errno == errno.ENOSPC)
        print(f"trainshed: {error}{advice}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("trainshed: interrupted", file=sys.stderr)
        return 130
    return 0
