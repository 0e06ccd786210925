"""Test models, or the checkpoints of a run, and compare them."""

import logging
import math
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
import pyarrow.parquet

from trainshed.data.files import DataFile, expand, identify
from trainshed.data.ingest import ingest
from trainshed.data.source import Source
from trainshed.evaluation.metrics import defined, describe
from trainshed.evaluation.plots import plot_comparison
from trainshed.exported import ExportedModel
from trainshed.home import Home
from trainshed.kinds.registry import kind_of
from trainshed.moves import with_paths
from trainshed.recipe.loading import load_reading
from trainshed.recipe.tester import TesterSettings
from trainshed.result import Tested, TestResult
from trainshed.runs.examine import examine
from trainshed.runs.exporting import write_model
from trainshed.runs.followers import arrivals, deliver, following
from trainshed.runs.job import Job, jobs_in
from trainshed.runs.locks import RunLock, run_locks
from trainshed.runs.reports.markdown import table
from trainshed.runs.reports.run_record import begin, finish
from trainshed.runs.stage import stage
from trainshed.runtime.errors import InputError, listing
from trainshed.scoring import open_model
from trainshed.tracking.downloads import fetch_run_artifacts
from trainshed.tracking.journal import CHECKPOINTS, Journal
from trainshed.tracking.runs import Run, find_training_run, log_files, log_parameters
from trainshed.training.checkpoints import Checkpoints, Position, read_state
from trainshed.training.learner import PipelineLearner
from trainshed.user_files import copy_into

log = logging.getLogger(__name__)

_WORKER = "worker-0"


@dataclass
class Session:
    """One `test` command's MLflow run, which opens with its first figures."""

    settings: TesterSettings
    folder: Path
    run_lock: RunLock
    token: str
    tested: list[Tested] = field(default_factory=list)
    job: Job | None = None  # these two serve all of a run's checkpoints
    learner: PipelineLearner | None = None

    @property
    def files(self) -> Path:
        return self.folder / "files"

    def run(self) -> Run:
        return begin(self.run_lock, self.token, "test")

    def note(self, tested: Tested) -> None:
        log.info(
            "%s: %s",
            tested.model,
            describe({name: math.nan if value is None else value for name, value in tested.metrics.items()}),
        )
        journal = Journal(self.run(), self.folder)
        step = len(self.tested) if tested.updates is None else tested.updates
        journal.record({name: value for name, value in tested.metrics.items() if value is not None}, step)
        journal.deliver()
        self.tested.append(tested)


def _sources(model: ExportedModel, settings: TesterSettings) -> list[Source]:
    home, partners = Home.current(), [Path(settings.target)] if settings.target else []
    if not (paths := expand(str(settings.data))) or (partners and len(paths) > 1):
        raise InputError(
            f"data: {'target goes with one file, and several match' if paths else 'no file matches'} {settings.data}"
        )
    trained, are_lines = model.features.reading, kind_of(model.features).requests.are_lines
    if partners and not are_lines:
        raise InputError("target: it is for a model that translates")
    sources = []
    for path in paths:
        reading = load_reading(trained, path, settings.reading)
        reading = reading.model_copy(update={"format": "parallel"}) if are_lines else reading
        sources.append(ingest(identify(path, "test", home.cache("digests"), partners), reading, home.cache("ingested")))
    return sources


def _test(session: Session, model: ExportedModel, title: str) -> dict[str, float | None]:
    settings, name = session.settings, re.sub(r"[^\w-]+", "-", title).strip("-")[-80:]
    if settings.embeddings:
        (session.files / "embeddings").mkdir(parents=True, exist_ok=True)
        pyarrow.parquet.write_table(
            model.family.embeddings(model.data), session.files / "embeddings" / f"{name}.parquet"
        )
    if not settings.data:
        return {}
    predictions = session.files / "predictions" / name / f"{_WORKER}.parquet"
    return defined(examine(model, _sources(model, settings), predictions, settings.log_period), "test")


@stage
def test_model(session: Session, reference: str) -> None:
    model = open_model(reference)
    session.run_lock.name = session.run_lock.name if session.tested else model.origin.recipe.name
    session.note(Tested(model=reference, metrics=_test(session, model, f"{len(session.tested)}-{reference}")))


def checkpoints_of(session: Session) -> Iterator[Path]:
    """Those that are asked for, each beside its run's description, until it is dealt with."""
    settings, wanted = session.settings, str(session.settings.run)
    is_id = bool(re.fullmatch(r"[0-9a-f]{32}", wanted))
    name, run_id, token = (wanted, None, None) if settings.wait and not is_id else find_training_run(wanted, is_id)
    session.run_lock.name, passes = name, set[int]()
    with following(name) as inbox:
        live = {run_lock.job for run_lock in run_locks() if run_lock.is_alive}
        jobs = [job for job in jobs_in(Home.current().jobs(name)) if job.token in ([token] if token else live)]
        for job in jobs:
            token = job.token
            for checkpoint in job.checkpoints.all():
                deliver(inbox, job.token, job.folder / Job.FILE, checkpoint)
        if run_id and token and not jobs:
            for checkpoint in Checkpoints(fetch_run_artifacts(run_id, CHECKPOINTS)).all():
                deliver(inbox, token, fetch_run_artifacts(run_id, Job.FILE), checkpoint)
        is_waiting = settings.wait and bool(jobs or not run_id)
        present = {Position.read(checkpoint).pass_number for checkpoint in inbox.glob("*/step-*")}
        if is_waiting:
            log.info("Waiting for checkpoints of %s", name)
        elif not present:
            raise InputError(f"run: {run_id} has no checkpoints left to test")
        elif settings.from_pass is not None or settings.to_pass is not None:
            last = max(*present, settings.from_pass or 0) if settings.to_pass is None else settings.to_pass
            for number in (
                asked for asked in range(settings.from_pass or 0, last + 1, settings.period) if asked not in present
            ):
                kept = listing(map(str, sorted(present)))
                raise InputError(
                    f"run: pass {number} has no checkpoint, only {kept}; see train.checkpoint's every and keep"
                )
        for checkpoint in arrivals(inbox, token, settings.timeout.total_seconds() if is_waiting else None):
            position = Position.read(checkpoint)
            if settings.wants(number := position.pass_number):
                passes.add(number)
                yield checkpoint
            if position.is_finished or (settings.to_pass is not None and position.epoch >= settings.to_pass + 1):
                break
    if not passes:
        raise InputError("run: no checkpoint is of the passes that were asked for")


def _unchanged(source: Source) -> DataFile:
    file = identify(Path(source.path), source.split, Home.current().cache("digests"), list(map(Path, source.partners)))
    if file.digest != source.digest:
        raise InputError(f"run: {source.path} has changed since, so only the run's model can still be tested")
    return file


@stage
def test_checkpoint(session: Session, checkpoint: Path) -> None:
    job = session.job or with_paths(Job.read(checkpoint.parent), Home.current().follow)
    position = Position.read(checkpoint)
    if not job.has_its_rows:  # the cache keeps those of each recipe's last run
        job.rebuild_rows(_unchanged)
    session.job = job
    learner = session.learner = session.learner or job.lone_learner()
    learner.restore(read_state(checkpoint))
    metrics = defined(learner.validate(), "valid")
    if session.settings.data or session.settings.embeddings:
        with tempfile.TemporaryDirectory(dir=session.folder) as scratch:
            write_model(job, job.judged, learner, checkpoint.name, 0.0, Path(scratch) / "model")
            metrics |= _test(session, ExportedModel(Path(scratch) / "model"), checkpoint.name)
    session.note(Tested(model=checkpoint.name, updates=position.updates, epoch=position.epoch, metrics=metrics))


@stage
def compare(session: Session, status: str) -> TestResult:
    run, settings = session.run(), session.settings
    metrics = pd.DataFrame(
        [tested.metrics for tested in session.tested], [tested.model for tested in session.tested], dtype=float
    )
    epochs = [tested.epoch for tested in session.tested if tested.epoch is not None]
    session.files.mkdir(exist_ok=True)
    plot_comparison(session.files, metrics, epochs)
    metrics = metrics.assign(epoch=epochs) if epochs else metrics
    metrics.to_csv(session.files / "comparison.csv", index_label="model")
    cells = (
        [str(model), *("" if math.isnan(value) else f"{value:.4f}" for value in row)]
        for model, row in metrics.iterrows()
    )
    text = f"## Test\n\n{table(['Model', *metrics.columns], cells)}"
    log_parameters(run, {"test": settings.model_dump(mode="json")})
    log_files(run, session.files)
    finish(run, f"test-{session.run_lock.name}", text, status=status)
    if settings.output:
        copy_into(session.files, Path(settings.output))
    return TestResult(tested=session.tested, run_id=run.id, run_url=run.url)
