"""Trainshed from Python. Heavy libraries load only once a call needs them."""

import json
import os
import re
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from trainshed.data.files import list_files, output_format
from trainshed.data.remote.mirrors import fetch, is_remote
from trainshed.home import Home
from trainshed.loadgen.settings import load_settings
from trainshed.recipe.loading import load_recipe, make_recipe
from trainshed.recipe.schema import NAME_PATTERN, Recipe
from trainshed.recipe.tester import load_tester
from trainshed.result import (
    MOST_FOLDS,
    MOST_PERIODS,
    PERIODS,
    BacktestResult,
    FoldsResult,
    LoadResult,
    Result,
    ScoreResult,
    TestResult,
    TuneResult,
)
from trainshed.runtime.errors import InputError
from trainshed.runtime.storage import fingerprint, publishing
from trainshed.servers.prefect_api import connected, find_api

if TYPE_CHECKING:
    import pandas as pd

    from trainshed.exported import ExportedModel
    from trainshed.tracking.registry.status import Status

RecipeSource = str | Path | Mapping[str, Any]
Overrides = Sequence[str] | Mapping[str, Any]


def train(recipe: RecipeSource, overrides: Overrides = (), *, data: "pd.DataFrame | None" = None) -> Result:
    """Run the whole pipeline from scratch, or resume an interrupted run of the same recipe and data.

    `recipe` is a file, or a mapping with the same keys. `data` takes the place of its `data.train`.
    """
    return cast(Result, _run_recipe("train", recipe, overrides, data))


def retrain(recipe: RecipeSource, overrides: Overrides = (), *, data: "pd.DataFrame | None" = None) -> Result:
    """Continue from the champion on the rows that are new, or skip when nothing has changed."""
    return cast(Result, _run_recipe("retrain", recipe, overrides, data))


def join(model: str | Path) -> None:
    """Wait for the recipe's next run with `train.nodes`, and be one of its nodes."""
    from trainshed.cluster.join import wait_for_leader, work_as_node

    work_as_node(wait_for_leader(name_of(model)), uuid.uuid4().hex)


def crossvalidate(
    recipe: RecipeSource,
    overrides: Overrides = (),
    *,
    data: "pd.DataFrame | None" = None,
    folds: int = 5,
    output: str | Path | None = None,
) -> FoldsResult:
    """Train once for each fold, and log the figures and out-of-fold predictions. No model is registered."""
    if not 2 <= folds <= MOST_FOLDS:
        raise InputError(f"folds: should be from 2 to {MOST_FOLDS}")
    if output:
        output_format(Path(output))
    result: FoldsResult = _run_recipe("crossvalidate", recipe, overrides, data, folds=folds)
    if output:
        from pyarrow.parquet import ParquetFile

        from trainshed.data.writers import write_rows
        from trainshed.tasks.folds import PREDICTIONS
        from trainshed.tracking.downloads import fetch_run_artifacts

        with ParquetFile(fetch_run_artifacts(result.run_id, PREDICTIONS)) as file:
            write_rows((file.read_row_group(at).to_pandas() for at in range(file.num_row_groups)), Path(output))
    return result


def backtest(
    recipe: RecipeSource, overrides: Overrides = (), *, data: "pd.DataFrame | None" = None, periods: int = PERIODS
) -> BacktestResult:
    """Replay the history through retraining, and measure each next period. No live model is touched."""
    if not 2 <= periods <= MOST_PERIODS:
        raise InputError(f"periods: should be from 2 to {MOST_PERIODS}")
    with tempfile.TemporaryDirectory() as frames:  # the home's own folder has the frame that the live model learnt
        return cast(BacktestResult, _run_recipe("backtest", recipe, overrides, data, Path(frames), periods=periods))


def predict(
    model: str | Path,
    rows: "pd.DataFrame | str | Path",
    overrides: Overrides = (),
    *,
    explain: int = 0,
    top: int | None = None,
) -> "pd.DataFrame":
    """One prediction for each row, in order. `model` is a name (its champion), an MLflow URI or a folder.

    `overrides`, such as `data.encoding=cp1252`, say how to read a file. For a table, `explain` adds so many
    of each row's largest contributions. Given users without items, a recommender returns its `top` ten for each.
    """
    import pandas as pd

    from trainshed.scoring import open_model

    if not isinstance(rows, pd.DataFrame):
        return pd.concat(predict_blocks(open_model(model), [str(rows)], overrides, explain, top), ignore_index=True)
    if overrides:
        raise InputError("overrides say how to read a file, and do not apply to a DataFrame")
    return open_model(model).predict(rows, explain, top)


def predict_blocks(
    opened: "ExportedModel",
    patterns: list[str],
    overrides: Overrides = (),
    explain: int = 0,
    top: int | None = None,
    keep: Sequence[str] = (),
) -> "Iterator[pd.DataFrame]":
    """For files, folders, globs or URLs."""
    from trainshed.scoring import score_files

    fetch(patterns, os.environ)
    return score_files(opened, patterns, _as_list(overrides), explain, top, keep)


def score(recipe: str | Path, overrides: Overrides = ()) -> ScoreResult:
    """Score the recipe's `predict.input` into `predict.output`, as a flow that logs to MLflow."""
    load_recipe(recipe, settings := _as_list(overrides))
    result: ScoreResult = _run_flow("score", recipe=str(Path(recipe).absolute()), overrides=settings)
    return result


def tune(recipe: RecipeSource, overrides: Overrides = (), *, data: "pd.DataFrame | None" = None) -> TuneResult:
    """Search the recipe's `tune.space`, or go on with that search. The winner trains, and goes before the gate."""
    return cast(TuneResult, _run_recipe("tune", recipe, overrides, data))


def test(*models: str | Path, **settings: Any) -> TestResult:
    """Test models on `data`, or the checkpoints of `run`. The settings are the command's flags, with underscores."""
    given = json.loads(json.dumps({"models": models, **settings}, default=str))
    if given.get("run"):
        given["run"] = name_of(given["run"])
    result: TestResult = _run_flow(
        "test", overrides=_as_list(load_tester(given).model_dump(mode="json", exclude_defaults=True))
    )
    return result


def init(data: str | Path, label: str, overrides: Overrides = (), *, output: str | Path | None = None) -> Path:
    """Write a commented recipe for the data, and return its path."""
    from trainshed.starter import write_recipe

    return write_recipe(str(data), label, Path(output) if output else None, _as_list(overrides))


def load(model: str | Path) -> "ExportedModel":
    """The model in memory, for many calls of its `predict`, for a DataFrame, or `predict_records`, for dicts."""
    from trainshed.scoring import open_model

    return open_model(model)


def loadtest(model: str | Path, **settings: Any) -> LoadResult:
    """Run MLPerf's LoadGen. The settings are the command's flags, with underscores."""
    load_settings(settings)
    result: LoadResult = _run_flow("loadtest", model=str(model), overrides=_as_list(settings))
    return result


def convert(recipe: str | Path, folder: str | Path, overrides: Overrides = ()) -> None:
    """Write a Criteo recipe's rows in MLPerf's binary layout."""
    settings, home = load_recipe(recipe, _as_list(overrides)).data, Home.current()
    from trainshed.data.ingest import ingest_all
    from trainshed.data.prepare.mlperf import write_mlperf
    from trainshed.kinds.registry import kind_of

    fetch(settings.places, os.environ)
    home.create()
    preparation = kind_of(settings).preparation
    selection = preparation.select(ingest_all(settings, home.cache("ingested")), settings, None, time.time(), 0)
    write_mlperf(preparation.prepare(selection, settings, home.cache("prepared")), selection, settings, Path(folder))


def status(model: str | Path) -> "Status":
    """`model`, here and below, is a recipe's name or file."""
    from trainshed.tracking.registry.status import read_status

    return read_status(name_of(model))


def rollback(model: str | Path, reason: str = "") -> str:
    """Make the previous champion live again, and hold promotions until `promote`."""
    return str(_run_flow("rollback", model=name_of(model), reason=reason))


def promote(model: str | Path, version: int | None = None, reason: str = "") -> str:
    """Make a version the champion without the gate, and lift a rollback's hold."""
    return str(_run_flow("promote", model=name_of(model), version=version, reason=reason))


def release(model: str | Path, file: str | Path) -> str:
    """Let the next run take in a file that was set aside."""
    from trainshed.runs.controls import release_file

    return release_file(name_of(model), str(file))


def name_of(model: str | Path) -> str:
    return str(model) if re.fullmatch(NAME_PATTERN, str(model)) else load_recipe(model).name


def _as_list(overrides: Overrides) -> list[str]:
    if not isinstance(overrides, Mapping):
        return [overrides] if isinstance(overrides, str) else list(overrides)
    return [f"{key}={json.dumps(value, default=str, ensure_ascii=False)}" for key, value in overrides.items()]


def _run_recipe(
    flow: str,
    source: RecipeSource,
    overrides: Overrides,
    frame: "pd.DataFrame | None",
    frames: Path | None = None,
    **parameters: Any,
) -> Any:
    settings = _as_list(overrides)
    if frame is not None:
        settings.append("data.train=frame")  # for the checks, which come before anything is written
    if isinstance(source, Mapping):
        recipe = make_recipe(json.loads(json.dumps(source, default=str)), settings, Path.cwd(), {(): "recipe"})
    else:
        recipe = load_recipe(source, settings)
    home = Home.current()
    if frame is None and not any(map(is_remote, recipe.data.places)):
        list_files(recipe.data)
    elif frame is not None:
        settings[-1:] = _as_list(
            {"data.train": _store_frame(frame, frames or home.frames, recipe), "data.format": None}
        )
    if isinstance(source, Mapping):
        home.create()
        source, settings = (
            home.cache("recipes") / f"{fingerprint(recipe)}.yaml",
            settings[-2:] * (frame is not None),
        )
        with publishing(source) as draft:
            draft.write_text(recipe.model_dump_json(), encoding="utf-8")

    def warm_up() -> None:
        import_module("trainshed.flows.training")
        recipe.model.preload()

    return _run_flow(flow, warm_up, recipe=str(Path(source).absolute()), overrides=settings, **parameters)


def _store_frame(frame: "pd.DataFrame", folder: Path, recipe: Recipe) -> Path:
    """Always at one path, so that a grown frame counts as a grown file, whose old rows are known."""
    import pyarrow.parquet

    from trainshed.runtime.columns.frames import from_frame

    Home.current().create()
    path = folder / f"{recipe.name}.parquet"
    with publishing(path) as draft:
        pyarrow.parquet.write_table(from_frame(frame, recipe.data.sparse), draft)
    return path


def _run_flow(name: str, warm_up: Callable[[], None] | None = None, **parameters: Any) -> Any:
    api = find_api()
    flow = getattr(import_module("trainshed.flows.deployed"), name)
    if api.child and warm_up:  # the time that the server takes to start is free
        warm_up()
    with connected(api):
        return flow(**parameters)
