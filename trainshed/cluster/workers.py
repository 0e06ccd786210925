"""Watching over a job's workers, and launching them again from the last checkpoint when one is lost."""

import json
import logging
import time
import uuid
from pathlib import Path

from trainshed.cluster.nodes import Nodes
from trainshed.runs import fitting
from trainshed.runs.fits import Fit
from trainshed.runs.fitting import REPORTS, Fault, Order
from trainshed.runs.job import Job
from trainshed.runtime.storage import remove
from trainshed.training.checkpoints import Position
from trainshed.training.distributed.launch import launched
from trainshed.training.loop import Report

log = logging.getLogger(__name__)

_MOST_FRUITLESS_LAUNCHES = 3
_SECONDS_PER_POLL = 0.1


class ReportReader:
    def __init__(self, job: Job, report: Report) -> None:
        self._path, self._report, self._read = job.folder / REPORTS, report, 0
        self._path.touch()

    def pass_on(self, with_log: bool = True) -> None:
        with self._path.open("rb") as stream:
            stream.seek(self._read)
            lines = stream.read().split(b"\n")[:-1]
        for line in lines:
            self._read += len(line) + 1
            content, number = json.loads(line)
            if isinstance(content, dict):
                self._report(content, number)
            elif with_log:
                log.log(number, "%s", content)

    def start_anew(self) -> None:
        """The figures that a killed run had yet to pass on are passed on, and a line that it tore is dropped."""
        self.pass_on(with_log=False)
        self._read = self._path.write_bytes(b"")


def fit_with_workers(job: Job, fit: Fit, parent: Path | None, news: ReportReader, nodes: Nodes) -> Position:
    settings, fruitless = job.recipe.train, 0
    while not fit.scores_file.exists():
        remove(job.folder / "launches")
        folder, before = job.folder / "launches" / uuid.uuid4().hex, _progress(job)
        Order(job=job.folder, parent=parent, is_refit=bool(fit.selection.refit)).write(folder)
        with nodes.launching(folder), launched(fitting.__name__, folder, settings) as launcher:
            log.info("Launching %d workers", settings.all_workers)
            while launcher.poll() is None and nodes.are_all_there():
                time.sleep(_SECONDS_PER_POLL)
                news.pass_on()
        news.pass_on()
        news.start_anew()
        job.checkpoints.discard_drafts()
        if not fit.scores_file.exists():
            cause = _cause(folder)
            if (fruitless := 1 if _progress(job) != before else fruitless + 1) >= _MOST_FRUITLESS_LAUNCHES:
                raise ChildProcessError(f"the workers failed {fruitless} times in a row: {cause}; see {folder}")
            log.warning("A worker was lost: %s. All start again from the last checkpoint", cause)
    return Position.read(fit.checkpoints.all()[-1])


def _progress(job: Job) -> set[Path]:
    return set(job.checkpoints.folder.glob("**/step-*"))


def _cause(folder: Path) -> str:
    """The first fault; the later ones only say that a worker has hung up."""
    files = sorted(folder.glob(f"fault-*/{Fault.FILE}"), key=lambda file: file.stat().st_mtime_ns)
    faults = [Fault.read(file.parent) for file in files]
    for fault in faults:
        fault.raise_if_lasting()
    return f"{faults[0].kind}: {faults[0].message[:300]}" if faults else "its process or its node ended"
