from typing import Literal

from pydantic import Field

from trainshed.models.family import Family
from trainshed.training.settings import TrainSettings


class LinearSettings(Family):
    family: Literal["linear"] = "linear"
    l2: float = Field(0.0, ge=0, description="Penalty on the squared weights of each row's features.")

    def check(self, settings: TrainSettings) -> None:
        if settings.device.startswith("cuda"):
            raise ValueError("train.device: the linear family runs on the CPU; use auto or cpu")
        if settings.batch_size not in (None, 1):
            raise ValueError("train.batch_size: the linear family updates after each row")
