"""A backtest's periods and progress, kept on disk so that an interrupted one goes on where it stopped."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import ClassVar

from trainshed.data.source import Source
from trainshed.data.splits.lineage import Splitter
from trainshed.home import Home, is_held, working_in_scratch
from trainshed.recipe.schema import Alerts, Recipe
from trainshed.result import Replayed
from trainshed.runs.backtest.periods import Excerpt, Period
from trainshed.runs.dead_runs import close_dead_runs
from trainshed.runtime.encoding.features import Features
from trainshed.runtime.errors import InputError
from trainshed.runtime.storage import Document, remove

log = logging.getLogger(__name__)

# The replayed model's, and that under which a backtest's own failure is announced. The real name is never used.
NAME = "backtest"


class Plan(Document):
    FILE: ClassVar[str] = "backtest.json"
    recipe: Recipe
    sources: list[Source]
    features: Features  # the label and the weight, as the whole history has them
    metric: str
    periods: list[Period]
    splitter: Splitter  # reads the rows' times
    has_dates: bool
    folder: Path
    token: str  # finds its MLflow run
    notes: list[str]
    replayed: list[Replayed] = []

    @property
    def remaining(self) -> range:
        """How many periods have arrived at each retrain that is still to come."""
        return range(len(self.replayed) + 1, len(self.periods))

    def excerpts(self, arrived: int) -> list[Excerpt]:
        return [excerpt for period in self.periods[:arrived] for excerpt in period.excerpts]

    def clock(self, arrived: int) -> float | None:
        """A retrain runs at the time of the newest row that has arrived."""
        return self.periods[arrived - 1].last if self.has_dates else None

    @contextmanager
    def replaying(self, arrived: int) -> Iterator[None]:
        # MLflow keeps a store open by its path, so no path may come back with another store.
        with quietly_in(self.folder / f"home-{self.token}", self.clock(arrived)):
            yield

    def recipe_after(self, arrived: int) -> Recipe:
        """Without what reaches beyond the scratch home: remote sources, snapshots and alerts."""
        recipe = self.recipe
        files = {split: [file.path for file in self.sources if file.split == split] for split in ("valid", "test")}
        files["train"] = [excerpt.path for excerpt in self.excerpts(arrived)]
        return recipe.model_copy(
            update={
                "name": NAME,
                "data": recipe.data.model_copy(update={**files, "credentials": None}),
                "train": recipe.train.model_copy(update={"snapshots": []}),
                "retrain": recipe.retrain.model_copy(update={"quiet_period": timedelta(0)}),
                "alerts": Alerts(),
            }
        )

    def in_users_terms(self, text: str) -> str:
        for number, period in enumerate(self.periods, 1):
            for excerpt in period.excerpts:
                text = text.replace(excerpt.path, f"{Path(excerpt.origin).name} in period {number}")
        return text

    def spelt(self, position: float) -> str | None:
        if not self.has_dates:
            return f"{position:.15g}" if self.recipe.data.time else None
        return f"{datetime.fromtimestamp(position, UTC):%Y-%m-%d %H:%M:%S}".removesuffix(":00").removesuffix(" 00:00")


@contextmanager
def quietly_in(root: Path, clock: float | None = None) -> Iterator[None]:
    """A scratch run's log would name files and link to runs that are soon gone."""
    logger = logging.getLogger("trainshed")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with working_in_scratch(root, clock):
            yield
    finally:
        logger.setLevel(level)


@contextmanager
def holding_folder(name: str) -> Iterator[Path]:
    """Where a model's backtests work in turn. It stays only after a fault that running again may get past."""
    home = Home.current()
    if is_held(lock := home.lock(f"backtest-{name}")):
        log.info("Waiting for the backtest of %s that is under way", name)
    with lock:
        close_dead_runs()
        folder = home.backtests / name
        try:
            yield folder
        except InputError:
            _clear(folder)
            raise
        _clear(folder)


def _clear(folder: Path) -> None:
    remove(folder)
    with suppress(OSError):  # another model's is there
        folder.parent.rmdir()
