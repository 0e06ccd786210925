"""The command line. It imports next to nothing until the arguments have been checked."""

import argparse
import errno
import gc
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trainshed.cli import commands
from trainshed.cli.commands import Arguments
from trainshed.runtime.errors import Diverged, InputError, Outage

_MODEL = "a recipe's name or file"


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version  # too slow to load for every command

        print(parser.prog, version("trainshed"))
        parser.exit()


def _parser(argv: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="trainshed", description="From a recipe and raw files to a model that keeps itself fresh."
    )
    parser.add_argument("--version", action=_Version, nargs=0, dest=argparse.SUPPRESS, help="print the version")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Callable[[Arguments], None], **positionals: str) -> argparse.ArgumentParser:
        added = subparsers.add_parser(run.__name__.rstrip("_"), help=run.__doc__, description=run.__doc__)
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
    added = with_json(command(commands.demo, overrides=settings))
    added.add_argument("--folder", type=Path, default="trainshed-demo", help="for the data and recipes (%(default)s)")
    added = command(
        commands.init,
        file="a data file, folder or quoted glob",
        overrides="settings to include, such as data.time=day",
    )
    added.add_argument("--label", required=True, metavar="COLUMN", help="the column to predict")
    added.add_argument("-o", "--output", help="the recipe to write; by default named after the data")
    with_json(command(commands.train, recipe="a YAML file", overrides=settings))
    with_json(command(commands.retrain, recipe="a YAML file", overrides=settings))
    added = command(
        commands.predict, model="a name (its champion), an MLflow URI, a folder, or a recipe with a predict section"
    )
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
        help="for a table: each row's N largest contributions (5)",
    )
    added.add_argument("--keep", action="append", default=[], metavar="COLUMN", help="pass this column through")
    with_json(command(commands.score, recipe="a YAML file with a predict section", overrides=settings))
    with_json(command(commands.tune, recipe="a YAML file with a tune section", overrides=settings))
    added = with_json(command(commands.test))
    added.add_argument("models", nargs="*", metavar="MODEL", help="a name (its champion), an MLflow URI or a folder")
    added.add_argument("--model-list", type=Path, metavar="FILE", help="more of them, one on each line")
    if "test" in argv[:1]:
        from trainshed.recipe.tester import TesterSettings

        _add_flags(added, {name: field for name, field in TesterSettings.model_fields.items() if name != "models"})
    added = with_json(command(commands.crossvalidate, recipe="a YAML file", overrides=settings))
    added.add_argument("--folds", type=int, default=5, metavar="K", help="default: %(default)s")
    added.add_argument("-o", "--output", type=Path, help="a file for the out-of-fold predictions, besides MLflow")
    added = with_json(command(commands.backtest, recipe="a YAML file", overrides=settings))
    added.add_argument("--periods", type=int, default=12, metavar="N", help="of equal rows; default: %(default)s")
    added = command(commands.up)
    added.add_argument(
        "recipes", nargs="*", type=Path, metavar="RECIPE", help="recipes to deploy, with their schedules"
    )
    added.add_argument("--host", default="127.0.0.1", help=beyond_loopback)
    added.add_argument("--prefect-port", type=int, default=4200, metavar="PORT", help="default: %(default)s")
    added.add_argument("--mlflow-port", type=int, default=5000, metavar="PORT", help="default: %(default)s")
    added = command(commands.deploy)
    added.add_argument("recipes", nargs="+", type=Path, metavar="RECIPE", help="at the paths where the runs find them")
    added.add_argument("--pool", required=True, help="an existing work pool")
    command(commands.join, model=_MODEL)
    with_json(command(commands.status)).add_argument(
        "model", nargs="?", metavar="MODEL", help=f"{_MODEL}; by default all"
    )
    command(commands.rollback, model=_MODEL).add_argument("--reason", default="", help="shown by `status`")
    added = command(commands.promote, model=_MODEL)
    added.add_argument("version", nargs="?", type=int, metavar="VERSION", help="by default the champion stays")
    added.add_argument("--reason", default="", help="shown by `status`")
    command(commands.release, model=_MODEL, file="its path or name")
    added = command(commands.serve, model=_MODEL)
    added.add_argument("--host", default="127.0.0.1", help=beyond_loopback)
    added.add_argument("--port", type=int, default=8080, help="default: %(default)s")
    added = with_json(command(commands.loadtest, model="a name (its champion), an MLflow URI or a folder"))
    if "loadtest" in argv[:1]:
        from trainshed.loadgen.settings import LoadSettings

        _add_flags(added, LoadSettings.model_fields)
    added = command(commands.import_)
    added.add_argument("system", choices=["paddlerec", "marian"])
    added.add_argument("file", metavar="FILE", help="its config")
    added.add_argument("overrides", nargs="*", metavar="key=value", help="settings to change in the recipe")
    added.add_argument("--model", choices=["recall", "rank", "both"], help="paddlerec: which to train (the config's)")
    added = command(commands.convert, recipe="a YAML file for Criteo's columns", overrides=settings)
    added.add_argument("-o", "--output", required=True, metavar="FOLDER", help="a new folder")
    return parser


def _add_flags(parser: argparse.ArgumentParser, fields: dict[str, Any]) -> None:
    for name, field in fields.items():
        flags = [f"--{name.replace('_', '-')}", *["--count"] * (name == "count_samples")]
        kind: dict[str, Any] = {"action": "store_true"} if field.annotation is bool else {"metavar": "VALUE"}
        flags += ["-o"] * (name == "output")
        kind |= {"action": "append"} if field.annotation == list[str] else {}
        parser.add_argument(*flags, dest=f"setting_{name}", default=argparse.SUPPRESS, help=field.description, **kind)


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
