from typing import ClassVar, Literal

from pydantic import Field, PositiveInt

from trainshed.models.family import Family
from trainshed.training.settings import GradientSettings


class DlrmSettings(GradientSettings, Family):
    family: Literal["dlrm"] = "dlrm"
    bottom: list[PositiveInt] = Field([64], description="Hidden layers from the numbers to one such vector.")
    top: list[PositiveInt] = Field([128, 64], description="Hidden layers from the interactions to the output.")
    dropout: float = Field(0.0, ge=0, lt=1, description="After each hidden layer of the top.")

    REQUIREMENTS: ClassVar = ("torch",)
    SHAPE: ClassVar = ("embedding_dim", "bottom", "top")
