from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field

from trainshed.data.settings import DataSettings
from trainshed.models.tabular_family import TabularFamily
from trainshed.runtime.settings import Names
from trainshed.runtime.user_code import CodeReference
from trainshed.training.settings import GradientSettings, TrainSettings


class CustomSettings(GradientSettings, TabularFamily):
    family: Literal["custom"] = "custom"
    network: CodeReference = Field(description="A `torch.nn.Module`, as `file.py:Class`.")
    options: dict[str, Any] = Field({}, description="Further arguments for the module's constructor.")
    stateful: bool = Field(
        False, description="The module takes and returns a state, which is carried from batch to batch."
    )
    packages: Names = Field([], description="Installed packages that its file imports, besides torch and numpy.")

    SHAPE: ClassVar = ("network", "options", "stateful", "embedding_dim", "optimizer")
    CODE: ClassVar = ("network",)

    @property
    def is_stateful(self) -> bool:
        return self.stateful

    def requirements(self, exported: Path) -> tuple[str, ...]:
        return ("torch", *self.packages)

    def check(self, data: DataSettings, settings: TrainSettings) -> None:
        super().check(data, settings)
        if self.stateful and data.randomize != "none":
            raise ValueError("model.stateful: its rows must stay in order; set data.randomize: none")
        if self.stateful and settings.all_workers > 1:
            raise ValueError("model.stateful: each row waits for the one before, so it takes one worker")
