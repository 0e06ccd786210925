"""Load-test a model, and log what LoadGen measured."""

import shutil
from pathlib import Path

import numpy as np

from trainshed.data.files import SPLITS, identify
from trainshed.data.ingest import ingest, ingest_all
from trainshed.data.prepare.sample import PartRows
from trainshed.evaluation.metrics import evaluate
from trainshed.evaluation.onnx_runtime import ONNX_FILE, OnnxScorer
from trainshed.evaluation.plots import plot_latency
from trainshed.exported import ExportedModel
from trainshed.home import Home
from trainshed.kinds.registry import kind_of
from trainshed.loadgen.harness import Harness, Measurement, Scorer, logged_answers
from trainshed.loadgen.samples import sample_bounds, trace
from trainshed.loadgen.settings import LoadSettings
from trainshed.recipe.loading import load_reading
from trainshed.result import LoadResult
from trainshed.runs.locks import RunLock
from trainshed.runs.reports.markdown import table
from trainshed.runs.reports.run_record import begin, finish
from trainshed.runs.stage import stage
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.errors import InputError
from trainshed.scoring import open_model
from trainshed.tracking.journal import log_metrics
from trainshed.tracking.runs import log_files, log_parameters
from trainshed.user_files import copy_into, replacing

_MOST_ROWS = 2_000_000


@stage
def find_model(reference: str) -> Path:
    return open_model(reference).folder


@stage
def run_loadgen(model_folder: Path, settings: LoadSettings, folder: Path) -> Measurement:
    model = ExportedModel(model_folder)
    if kind_of(model.features).requests.are_lines:
        raise InputError("loadtest sends rows of a table, and this model translates; gate.latency times it")
    score, (rows, pieces) = _scorer(model, settings), _rows(model, settings)
    bounds = sample_bounds(len(rows), settings)
    (folder / "trace.txt").write_text(trace(bounds))
    measurement = Harness(score, rows, bounds, settings).run(folder)
    if settings.accuracy:
        target = model.features.target
        answers = logged_answers(folder, target.outputs)
        scores = answers[:, :-1] if target.outputs > 1 else answers[:, 0]
        weights = rows.weights[: len(answers)].astype(np.float64)
        if model.lineage.refitted and not settings.dataset_path:  # it has learnt these rows since they judged it
            padded = np.resize(scores, (len(rows), *scores.shape[1:]))
            judged, is_fair = kind_of(model.features).evaluation.as_judged(model, pieces, padded)
            scores, weights = judged[: len(answers)], weights * is_fair[: len(answers)]
        metrics = evaluate(target, scores, answers[:, -1], weights)
        measurement.metrics = {f"test_{name}": value for name, value in metrics.items() if np.isfinite(value)}
    else:
        plot_latency(folder, measurement.metrics, settings.scenario)
    if settings.samples_to_aggregate_trace_file:
        with replacing(Path(settings.samples_to_aggregate_trace_file)) as draft:
            shutil.copy(folder / "trace.txt", draft)
    if settings.output:
        copy_into(folder, Path(settings.output))
    return measurement


def _scorer(model: ExportedModel, settings: LoadSettings) -> Scorer:
    if settings.backend == "pytorch-native":
        return model.score_encoded
    if not (model.data / ONNX_FILE).exists():
        raise InputError(f"backend: a {model.family.family} model has no ONNX form")
    return OnnxScorer(model.data, threads=int(settings.threads > 1))


def _rows(model: ExportedModel, settings: LoadSettings) -> tuple[Rows, list[PartRows]]:
    """The given file's rows, or those of the model's own files that were held out for its test, and their places."""
    home, encoder = Home.current(), Encoder.read(model.data)
    if settings.dataset_path:
        path = Path(settings.dataset_path)
        reading = load_reading(model.features.reading, path, [])
        sources = [ingest(identify(path, "test", home.cache("digests")), reading, home.cache("ingested"))]
    else:
        sources = [
            found for found in ingest_all(model.origin.recipe.data, home.cache("ingested")) if found.split in SPLITS
        ]
    blocks: list[Rows] = []
    pieces: list[PartRows] = []
    for part in (part for source in sources for part in source.parts()):
        is_chosen = (
            np.ones(part.size, bool) if settings.dataset_path else model.lineage.held_out(part.source, part.span)
        )
        if len(chosen := np.flatnonzero(is_chosen)):
            with part.cells(chosen) as cells:
                rows, usable = (
                    encoder.encode_labelled(cells) if settings.accuracy else (encoder.encode(cells), slice(None))
                )
            blocks.append(rows)
            pieces.append((part, chosen[usable]))
        if not settings.accuracy and sum(map(len, blocks)) >= _MOST_ROWS:
            break
    if not sum(map(len, blocks)):
        raise InputError("dataset-path: there are no rows to test with; name a file that has some")
    return Rows.joined(blocks), pieces


@stage
def log_load_test(
    reference: str,
    model_folder: Path,
    settings: LoadSettings,
    measurement: Measurement,
    folder: Path,
    run_lock: RunLock,
    token: str,
) -> LoadResult:
    run_lock.name = name = ExportedModel(model_folder).origin.recipe.name
    run = begin(run_lock, token, "loadtest", f"loadtest-{settings.scenario}", {"model": reference})
    log_parameters(run, {"loadtest": settings.model_dump()})
    log_files(run, folder)
    log_metrics(run, measurement.metrics)
    verdict = {True: "VALID", False: "INVALID", None: "accuracy"}[measurement.is_valid]
    metrics = table(["Figure", "Value"], [[figure, f"{value:,.4f}"] for figure, value in measurement.metrics.items()])
    finish(run, f"loadtest-{name}", f"## {settings.scenario}: {verdict}\n\n{metrics}", {"loadgen": verdict})
    return LoadResult(
        scenario=settings.scenario,
        valid=measurement.is_valid,
        metrics=measurement.metrics,
        run_id=run.id,
        run_url=run.url,
    )
