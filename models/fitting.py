"""Setting up a fit, for a run, a trial, a fold or a check."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from trainshed.data.prepare.prepared import Prepared
from trainshed.models.family import Family
from trainshed.runtime.parallel import limited_to
from trainshed.training.checkpoints import Checkpoints, Position, read_state
from trainshed.training.distributed.launch import threads_for_each
from trainshed.training.distributed.process_group import current_process_group
from trainshed.training.learner import PipelineLearner, State, Watcher
from trainshed.training.loop import Report, fit
from trainshed.training.settings import TrainSettings


def its_threads(family: Family, settings: TrainSettings) -> AbstractContextManager[None]:
    family.preload()  # the limit reaches only the libraries that are loaded
    return limited_to(threads_for_each(settings) if current_process_group().size > 1 else settings.threads)


@contextmanager
def fitted(
    family: Family,
    data: Prepared,
    settings: TrainSettings,
    checkpoints: Checkpoints,
    report: Report = lambda metrics, update: None,
    parent: Callable[[], Path] | None = None,
    watchers: Callable[[PipelineLearner], Sequence[Watcher]] = lambda learner: (),
) -> Iterator[tuple[PipelineLearner, Position]]:
    """The learner at its best, while the limit on threads holds. `parent` gives a checkpoint or a foreign model."""

    def parents_state() -> State:
        assert parent
        return read_state(path) if (path := parent()).is_dir() else learner.foreign_state(path)

    with its_threads(family, settings):
        learner = family.learner(data, settings)
        yield learner, fit(learner, settings, checkpoints, report, parent and parents_state, watchers(learner))
