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

from trainshed.runs.job import Job
from trainshed.runs.snapshots import milestones
from trainshed.runtime.errors import Diverged, InputError
from trainshed.runtime.parallel import limited_to
from trainshed.runtime.storage import Document, publishing
from trainshed.training.checkpoints import Position, read_state
from trainshed.training.distributed.launch import threads_for_each
from trainshed.training.distributed.process_group import current_crew
from trainshed.training.learner import PipelineLearner, State
from trainshed.training.loop import Report, fit
from trainshed.training.settings import GradientSettings

NEWS = "news.jsonl"  # in the job's folder: the first worker's figures and log lines, for the flow to pass on


class Order(Document):
    """In a launch's folder."""

    FILE: ClassVar[str] = "order.json"

    job: Path
    parent: Path | None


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
    recipe, crew = job.recipe, current_crew()
    recipe.model.preload()

    def parents_state(find: Callable[[], Path]) -> State:
        return read_state(path) if (path := find()).is_dir() else learner.foreign_state(path)

    with limited_to(threads_for_each(recipe.train) if crew.size > 1 else recipe.train.threads):
        learner = recipe.model.learner(job.data, recipe.train)
        watcher = learner.watcher(job.files_folder) if crew.is_leader else None
        start = parent and partial(parents_state, parent)
        position = fit(learner, recipe.train, job.checkpoints, report, start, milestones(job, learner), watcher)
        if not crew.agreed(job.test_scores_file.exists()):
            scores = learner.scores("test")
            if crew.is_leader:
                with publishing(job.test_scores_file) as draft:
                    np.save(draft, scores)
    return learner, position


class _News(logging.Handler):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    def _write(self, *entry: Any) -> None:
        if current_crew().is_leader:
            with self._path.open("a") as stream:
                stream.write(json.dumps(entry) + "\n")

    def report(self, figures: dict[str, float], update: int) -> None:
        self._write(figures, update)

    def emit(self, record: logging.LogRecord) -> None:
        self._write(record.getMessage(), record.levelno)


def _work(folder: Path) -> None:
    from trainshed.training.distributed.torch_group import work_in_crew

    job = Job.read((order := Order.read(folder)).job)
    settings, logger = job.recipe.train, logging.getLogger("trainshed")
    logger.setLevel(logging.INFO)
    logger.handlers, logger.propagate = [news := _News(job.folder / NEWS)], False
    device = settings.device if isinstance(job.recipe.model, GradientSettings) else "cpu"
    parent = partial(Path, order.parent) if order.parent else None
    work_in_crew(partial(fit_job, job, parent, news.report), folder, device, settings.worker_timeout)


if __name__ == "__main__":
    try:
        _work(Path(sys.argv[1]))
    except Exception as error:
        traceback.print_exc()
        kind = InputError if isinstance(error, InputError) else type(error)
        Fault(kind=kind.__name__, message=str(error)).write(Path(sys.argv[1]) / f"fault-{os.environ['RANK']}")
        os._exit(1)
