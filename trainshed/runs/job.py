"""A training run with its inputs pinned, kept on disk until it has come to a conclusion."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import ClassVar, Self

from trainshed.data.files import DataFile, Split
from trainshed.data.mends.mending import ingest_mended
from trainshed.data.prepare.member_record import MemberRecord
from trainshed.data.prepare.prepared import Prepared
from trainshed.data.source import Source
from trainshed.data.splits.selection import Refit, Selection
from trainshed.exported import ExportedModel
from trainshed.home import Home
from trainshed.kinds.registry import kind_of
from trainshed.moves import moved, with_paths
from trainshed.recipe.schema import Recipe
from trainshed.runs.fits import REFIT, Calibration, Fit
from trainshed.runs.followers import hand_over
from trainshed.runs.inputs import RunInputs
from trainshed.runs.listing import Listing
from trainshed.runtime.storage import Document, remove, stored_as
from trainshed.training.checkpoints import Checkpoints, read_state
from trainshed.training.distributed.process_group import ProcessGroup, working_in
from trainshed.training.learner import PipelineLearner
from trainshed.training.settings import TrainSettings


class Job(Document):
    FILE: ClassVar[str] = "job.json"
    token: str  # finds its MLflow run
    inputs: RunInputs = stored_as("intake", "inputs")
    selection: Selection
    prepared: Path
    signature: str | None = None  # of the prepared rows
    is_warm: bool
    refit: Refit | None = None
    start: str  # how it starts, and why
    why_continued: str = ""
    flow_run_id: str | None = None
    has_failed: bool = False  # by a fault of its own, which the same inputs would repeat
    version: int | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        """It may have been written before the home moved, or by another home."""
        job, home = super().read(folder), Home.current()
        moves = home.moves()
        if (root := job.prepared.parents[2]) != home.root:
            moves[str(root)] = str(home.root)
        return with_paths(job, partial(moved, moves=moves)) if moves else job

    @property
    def recipe(self) -> Recipe:
        return self.inputs.recipe

    @property
    def listing(self) -> Listing:
        return self.inputs.listing

    @property
    def champion(self) -> ExportedModel | None:
        return self.inputs.champion

    @property
    def champion_version(self) -> int | None:
        """As the job began."""
        return self.inputs.registered.champion

    @property
    def data(self) -> Prepared:
        return Prepared(self.prepared, record=MemberRecord.read(self.folder))

    @property
    def folder(self) -> Path:
        return self.inputs.listing.job_folder

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(
            self.folder / "checkpoints",
            self.recipe.train.checkpoint.keep,
            partial(hand_over, self.recipe.name, self.token, self.folder / self.FILE),
        )

    @property
    def model_folder(self) -> Path:
        return self.folder / "model"

    @property
    def files_folder(self) -> Path:
        """What training leaves for the MLflow run."""
        return self.folder / "files"

    @property
    def judged(self) -> Fit:
        return Fit(self.selection, self.data, self.checkpoints, self.folder / "test-scores.npy")

    def refitted(self) -> Fit:
        """Its rows are prepared at the first call, with the judged model's columns and a vocabulary that has grown."""
        selection, settings, judged = (
            self.selection.model_copy(update={"refit": self.refit}),
            self.recipe.data,
            self.data,
        )
        data = kind_of(settings).preparation.prepare(selection, settings, self.folder / REFIT, self.prepared)
        checkpoints = Checkpoints(self.checkpoints.folder / REFIT)
        return Fit(
            selection, Prepared(data.folder, judged, judged.record), checkpoints, self.folder / "refit-scores.npy"
        )

    def lone_learner(self, data: Prepared | None = None) -> PipelineLearner:
        """For exports and tests. What took several workers may not fit one GPU."""
        settings = self.recipe.train
        with working_in(ProcessGroup()):
            return self.learner(
                data or self.data,
                settings.model_copy(update={"device": "cpu"}) if settings.all_workers > 1 else settings,
            )

    def learner(self, data: Prepared, settings: TrainSettings) -> PipelineLearner:
        learner = self.recipe.family.learner(data, settings)
        if data.judged:
            learner.follow(
                Calibration.read(self.folder).target, read_state(self.checkpoints.final()), self.judged.test_scores()
            )
        return learner

    @contextmanager
    def under_way(self) -> Iterator[None]:
        try:
            yield
        except (OSError, MemoryError):  # the machine's fault or a server's: worth resuming
            raise
        except Exception:
            with suppress(OSError):
                Job.read(self.folder).model_copy(update={"has_failed": True}).save()
            raise

    def save(self) -> None:
        self.write(self.folder)

    @property
    def pinned(self) -> set[tuple[str, Split]]:
        return {(source.digest, source.split) for source in self.selection.sources + self.selection.tables}

    @property
    def has_its_rows(self) -> bool:
        return self.prepared.exists() and all(source.folder.exists() for source in self.selection.sources)

    def rebuild_rows(self, find: Callable[[Source], DataFile]) -> None:
        """From the same files, where the cache has lost them or is another machine's."""
        home, data, start = Home.current(), self.recipe.data, self.recipe.train.start_from
        for sources in (self.selection.sources, self.selection.tables):
            sources[:] = [
                ingest_mended(find(source), source.mends, data.reading_for(source.split), home.cache("ingested"))
                for source in sources
            ]
        parent = self.inputs.champion_folder if self.is_warm else start if start and Path(start).is_dir() else None
        inherited = ExportedModel(Path(parent)).data if parent else None
        self.prepared = (
            kind_of(data).preparation.prepare(self.selection, data, home.cache("prepared"), inherited).folder
        )

    def can_resume(self, listing: Listing, flow_run_id: str) -> bool:
        """Later arrivals wait for the next run, but changed files make this another `train`."""
        before = self.inputs.listing
        if not self.has_its_rows or listing.registered.champion not in (before.registered.champion, self.version or -1):
            return False
        pinned, present = (
            {(file.digest, file.split) for file in files} for files in (self.selection.sources, listing.files)
        )
        if flow_run_id == self.flow_run_id:  # Retry in the UI
            return True
        if self.has_failed:
            return before.inputs(listing.registered) == listing.inputs(listing.registered)
        if listing.mode == "retrain":  # a file may have grown, but one that was withdrawn must not train
            return {source.path for source in self.selection.sources} <= {
                *(file.path for file in listing.files),
                *listing.unsettled,
            }
        return pinned <= present and before.mode == "train"


def jobs_in(folder: Path) -> list[Job]:
    found = []
    for file in folder.glob(f"[!.]*/{Job.FILE}"):
        with suppress(FileNotFoundError):
            found.append(Job.read(file.parent))
    return found


def refile_jobs(listing: Listing) -> None:
    """A job's folder is named after its recipe, in which a move changes paths, and an upgrade may add settings."""
    home, present = Home.current(), {(file.digest, file.split) for file in listing.files}
    for file in list(home.jobs(listing.recipe.name).glob(f"[!.]*/{Job.FILE}")):
        job = Job.read(file.parent)
        moves = listing.moves_since(job.recipe)
        if moves and (job.pinned & present or home.follow(job.listing.recipe_file) == listing.recipe_file):
            job = with_paths(job, partial(moved, moves=moves))
            job.write(file.parent)
        if not job.folder.exists():
            file.parent.rename(job.folder)


def interrupted_job(listing: Listing, flow_run_id: str) -> Job | None:
    if not (listing.job_folder / Job.FILE).exists():
        return None
    job = Job.read(listing.job_folder)
    if not job.can_resume(listing, flow_run_id):
        remove(job.folder)
        return None
    job.flow_run_id, job.has_failed = flow_run_id, False
    job.listing.recipe = listing.recipe  # it may name another device, or keep more checkpoints
    job.listing.recipe_file = listing.recipe_file
    job.save()
    return job
