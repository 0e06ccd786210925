from typing import ClassVar, Literal

from pydantic import Field

from trainshed.data.settings import DataSettings
from trainshed.models.tabular_family import NEURAL_ONLY, TabularFamily, refuse
from trainshed.training.settings import TrainSettings

ROUNDS = 25  # in an update, which is also an epoch
NOT_FOR_TREES = {*NEURAL_ONLY, "accumulate", "batch_size", "workers", "nodes", "worker_timeout", "start_from"}


class TreesSettings(TabularFamily):
    family: Literal["trees"] = "trees"
    leaves: int | None = Field(None, gt=1, le=4_096, description="The most leaves of a tree: 16 to 128, by the rows.")
    min_leaf_rows: int | None = Field(None, gt=0, description="The fewest rows in a leaf: 20, or less on tiny data.")
    column_share: float = Field(0.35, gt=0, le=1, description="The share of the columns that each split chooses from.")
    l2: float = Field(1.0, ge=0, description="Penalty on the leaves' squared values.")
    extra_trees: bool = Field(False, description="Try one random threshold for each column, which smooths the model.")

    REQUIREMENTS: ClassVar = ("lightgbm",)
    CONTINUES: ClassVar = False

    def check(self, data: DataSettings, settings: TrainSettings) -> None:
        super().check(data, settings)
        if settings.device.startswith("cuda"):
            raise ValueError("train.device: the trees family runs on the CPU; use auto or cpu")
        refuse(settings, NOT_FOR_TREES, "the trees family has no use for it")
        if any(wanted.with_optimizer for wanted in settings.snapshots):
            raise ValueError("train.snapshots: with_optimizer is for train.start_from, which trees do without")
