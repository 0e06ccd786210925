"""Score a recipe's `predict.input`, and record which model did it."""

import time
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from trainshed.data.files import expand
from trainshed.data.remote.mirrors import fetch
from trainshed.data.writers import takes_lines, write_rows
from trainshed.kinds.registry import kind_of
from trainshed.recipe.schema import Prediction, Recipe
from trainshed.result import ScoreResult
from trainshed.runs.credentials import read_secrets
from trainshed.runs.locks import RunLock
from trainshed.runs.reports.markdown import table
from trainshed.runs.reports.run_record import begin, finish
from trainshed.runs.stage import stage
from trainshed.runtime.errors import InputError
from trainshed.runtime.storage import Record
from trainshed.scoring import open_model, score_files
from trainshed.tracking.journal import log_metrics
from trainshed.tracking.registry.versions import version_of
from trainshed.tracking.runs import Run, log_parameters


class Order(Record):
    """The model is chosen once, so that a promotion cannot change it half-way."""

    name: str
    wanted: Prediction
    model_folder: Path
    model_uri: str
    version: int | None
    output: Path


@stage
def plan_scoring(recipe: Recipe) -> Order:
    if not (wanted := recipe.predict) or not wanted.output:
        raise InputError("score: the recipe needs predict.input and predict.output")
    fetch(wanted.input, read_secrets(recipe.data.credentials))
    now = datetime.now(UTC)
    output = Path(wanted.output.replace("{date}", f"{now:%Y-%m-%d}").replace("{time}", f"{now:%Y-%m-%dT%H%M%SZ}"))
    model = open_model(reference := wanted.model or recipe.name)
    if output.resolve() in {file.resolve() for pattern in wanted.input for file in expand(pattern)}:
        raise InputError(f"predict.output: {output} is among the input; name another")
    name, version = version_of(model.folder) or (None, None)
    uri = f"models:/{name}/{version}" if name else reference
    return Order(
        name=recipe.name, wanted=wanted, model_folder=model.folder, model_uri=uri, version=version, output=output
    )


@stage
def open_scoring(order: Order, run_lock: RunLock, token: str) -> Run:
    run = begin(run_lock, token, "score")
    log_parameters(
        run,
        {"model": order.model_uri, "version": order.version, "input": order.wanted.input, "output": str(order.output)},
    )
    return run


@stage
def score(order: Order) -> dict[str, float]:
    model, started = open_model(order.model_folder), time.perf_counter()
    are_lines = kind_of(model.features).requests.are_lines
    sums, counts = Counter[str](), Counter[str]()

    def blocks() -> Iterator[pd.DataFrame]:
        for block in score_files(model, order.wanted.input, keep=order.wanted.keep):
            answers = block.iloc[:, len(order.wanted.keep) :].select_dtypes("float")
            for name in {"prediction", "probability", "score"} & set(answers):
                sums[name] += answers[name].sum()
                counts[name] += int(answers[name].count())
            yield (block if are_lines and takes_lines(order.output) else block.assign(model=order.model_uri))

    rows = write_rows(blocks(), order.output, are_lines)
    means = {f"mean_{name}": sums[name] / count for name, count in counts.items() if count}
    return {"rows": rows, "seconds": time.perf_counter() - started} | means


@stage
def log_scoring(order: Order, run: Run, metrics: dict[str, float]) -> ScoreResult:
    log_metrics(run, metrics)
    facts = [
        ["Model", order.model_uri],
        ["Output", str(order.output)],
        *([name, f"{value:,.6g}"] for name, value in metrics.items()),
    ]
    text = f"## Scored {metrics['rows']:,.0f} rows\n\n{table(['', ''], facts)}"
    finish(run, f"score-{order.name}", text)
    return ScoreResult(
        rows=int(metrics["rows"]),
        output=str(order.output),
        model_uri=order.model_uri,
        version=order.version,
        run_id=run.id,
        run_url=run.url,
    )
