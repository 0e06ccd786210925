"""The training function. The flow calls it for one worker, and the launcher runs this module for each of several."""

import json
import logging
import os
import sys
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from trainshed.models.fitting import fitted, its_threads
from trainshed.runs.fits import REFIT, Calibration, Fit
from trainshed.runs.job import Job
from trainshed.runs.snapshots import SnapshotWriter
from trainshed.runtime.errors import Diverged, InputError
from trainshed.runtime.storage import Document, publishing
from trainshed.training.checkpoints import Position
from trainshed.training.distributed.process_group import current_process_group
from trainshed.training.learner import PipelineLearner, Watcher
from trainshed.training.loop import Report, as_stage, refit
from trainshed.training.settings import GradientSettings

REPORTS = "news.jsonl"  # in the job's folder: the first worker's figures and log lines, for the flow to pass on


class Order(Document):
    """In a launch's folder."""

    FILE: ClassVar[str] = "order.json"

    job: Path
    parent: Path | None = None
    is_refit: bool = False


class Fault(Document):
    """In a folder of each worker that failed."""

    FILE: ClassVar[str] = "fault.json"

    kind: str
    message: str

    def raise_if_lasting(self) -> None:
        """Another launch would only repeat these."""
        for error in (InputError, Diverged):
            if self.kind == error.__name__:
                raise error(self.message)


def fit_job(job: Job, parent: Callable[[], Path] | None, report: Report) -> tuple[PipelineLearner, Position]:
    """`parent` gives the checkpoint or the Marian model that the job starts from."""
    recipe, process_group = job.recipe, current_process_group()

    def watchers(learner: PipelineLearner) -> list[Watcher]:
        return [
            SnapshotWriter(job, learner),
            *(recipe.model.watchers(learner, job.files_folder) if process_group.is_leader else []),
        ]

    with fitted(recipe.family, job.data, recipe.train, job.checkpoints, report, parent, watchers) as (
        learner,
        position,
    ):
        if not process_group.agreed(job.judged.scores_file.exists()):
            calibration = Calibration(target=learner.calibrated_target())
            if process_group.is_leader:
                calibration.write(job.folder)
            _save_scores(learner, job.judged)
    return learner, position


def refit_job(job: Job, report: Report) -> PipelineLearner:
    assert job.refit
    fit, settings = job.refitted(), job.recipe.train
    with its_threads(job.recipe.family, settings):
        learner = job.learner(fit.data, settings)
        refit(learner, settings, fit.checkpoints, as_stage(REFIT, report), job.checkpoints, job.refit.is_whole)
        _save_scores(learner, fit)
    return learner


def _save_scores(learner: PipelineLearner, fit: Fit) -> None:
    scores = learner.scores("test")
    if current_process_group().is_leader:
        with publishing(fit.scores_file) as draft:
            np.save(draft, scores)


class _ReportWriter(logging.Handler):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    def _write(self, *entry: Any) -> None:
        if current_process_group().is_leader:
            with self._path.open("a") as stream:
                stream.write(json.dumps(entry) + "\n")

    def report(self, metrics: dict[str, float], update: int) -> None:
        self._write(metrics, update)

    def emit(self, record: logging.LogRecord) -> None:
        self._write(record.getMessage(), record.levelno)


def _work(folder: Path) -> None:
    from trainshed.training.distributed.torch_group import work_in_process_group

    job = Job.read((order := Order.read(folder)).job)
    settings, logger = job.recipe.train, logging.getLogger("trainshed")
    logger.setLevel(logging.INFO)
    logger.handlers, logger.propagate = [news := _ReportWriter(job.folder / REPORTS)], False
    device = settings.device if isinstance(job.recipe.model, GradientSettings) else "cpu"
    parent = partial(Path, order.parent) if order.parent else None
    work = partial(refit_job, job) if order.is_refit else partial(fit_job, job, parent)
    work_in_process_group(partial(work, news.report), folder, device, settings.worker_timeout)


if __name__ == "__main__":
    try:
        _work(Path(sys.argv[1]))
    except Exception as error:
        traceback.print_exc()
        kind = InputError if isinstance(error, InputError) else type(error)
        Fault(kind=kind.__name__, message=str(error)).write(Path(sys.argv[1]) / f"fault-{os.environ['RANK']}")
        os._exit(1)
