"""Models saved to the user's own folders at periods while training goes on."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from trainshed.exported import ExportedModel
from trainshed.runs.exporting import write_model
from trainshed.runs.job import Job
from trainshed.runtime.errors import InputError
from trainshed.runtime.storage import remove
from trainshed.training.checkpoints import Checkpoints, Position, read_state, write_checkpoint
from trainshed.training.distributed.process_group import current_process_group
from trainshed.training.learner import PipelineLearner, Watcher
from trainshed.training.settings import Period, Snapshots
from trainshed.user_files import replacing

SNAPSHOTS_CHECKPOINT = "checkpoint"


@dataclass
class SnapshotWriter(Watcher):
    job: Job
    learner: PipelineLearner

    def updated(self, position: Position, is_due: Callable[[Period], bool]) -> None:
        for wanted in self.job.recipe.train.snapshots:
            if position.is_finished or is_due(wanted.every):
                _save(self.job, self.learner, wanted, position)


def _save(job: Job, learner: PipelineLearner, wanted: Snapshots, position: Position) -> None:
    is_by_epoch = wanted.every.unit == "epoch" and wanted.every.amount % 1 == 0 and not job.recipe.train.epoch_size
    folder = Path(wanted.folder) / (str(position.pass_number) if is_by_epoch else Checkpoints.name(position.updates))
    process_group, saved = current_process_group(), job.folder / "snapshot"
    if wanted.with_optimizer or process_group.size > 1:
        if process_group.is_leader:
            remove(saved)
        write_checkpoint(learner.state(), position, saved)
    if not process_group.is_leader:
        return
    if process_group.size > 1:  # its own export would need the others
        (learner := job.lone_learner()).restore(read_state(saved))
    with replacing(folder) as draft:
        write_model(job, job.judged, learner, Checkpoints.name(position.updates), 0.0, draft)
        if wanted.with_optimizer:
            shutil.move(saved, draft / SNAPSHOTS_CHECKPOINT)


def open_snapshot(folder: str) -> ExportedModel:
    model = ExportedModel(Path(folder))
    if not (model.folder / SNAPSHOTS_CHECKPOINT).is_dir():
        raise InputError(f"train.start_from: {folder} was saved without with_optimizer")
    return model
