"""Models saved to the user's own folders at periods while training goes on."""

import shutil
from functools import partial
from pathlib import Path

from trainshed.exported import ExportedModel
from trainshed.runs.exporting import write_model
from trainshed.runs.job import Job
from trainshed.runtime.errors import InputError
from trainshed.runtime.storage import remove
from trainshed.training.checkpoints import Checkpoints, Position, read_state, write_checkpoint
from trainshed.training.distributed.process_group import current_crew
from trainshed.training.learner import PipelineLearner
from trainshed.training.loop import Milestone
from trainshed.training.settings import Snapshots
from trainshed.user_files import replacing

SNAPSHOTS_CHECKPOINT = "checkpoint"


def milestones(job: Job, learner: PipelineLearner) -> list[Milestone]:
    return [(wanted.every, partial(_save, job, learner, wanted)) for wanted in job.recipe.train.snapshots]


def _save(job: Job, learner: PipelineLearner, wanted: Snapshots, position: Position) -> None:
    is_by_epoch = wanted.every.unit == "epoch" and wanted.every.amount % 1 == 0 and not job.recipe.train.epoch_size
    folder = Path(wanted.folder) / (str(position.pass_number) if is_by_epoch else Checkpoints.name(position.updates))
    crew, saved = current_crew(), job.folder / "snapshot"
    if wanted.with_optimizer or crew.size > 1:
        if crew.is_leader:
            remove(saved)
        write_checkpoint(learner.state(), position, saved)
    if not crew.is_leader:
        return
    if crew.size > 1:  # its own export would need the others
        (learner := job.lone_learner()).restore(read_state(saved))
    with replacing(folder) as draft:
        write_model(job, learner, Checkpoints.name(position.updates), 0.0, draft)
        if wanted.with_optimizer:
            shutil.move(saved, draft / SNAPSHOTS_CHECKPOINT)


def open_snapshot(folder: str) -> ExportedModel:
    model = ExportedModel(Path(folder))
    if not (model.folder / SNAPSHOTS_CHECKPOINT).is_dir():
        raise InputError(f"train.start_from: {folder} was saved without with_optimizer")
    return model
