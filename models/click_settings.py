"""Settings that the DLRM and DCN networks share."""

from collections.abc import Iterator
from importlib import import_module
from typing import ClassVar, Literal

from pydantic import Field, PositiveInt

from trainshed.models.tabular_family import TabularFamily
from trainshed.training.settings import GradientSettings


class ClickSettings(GradientSettings, TabularFamily):
    bottom: list[PositiveInt] = Field([64], description="Hidden layers from the numbers to one vector.")
    top: list[PositiveInt] = Field([128, 64], description="Hidden layers from the interactions to the output.")
    number_encoding: Literal["piecewise", "plain"] = Field(
        "piecewise", description="`piecewise` learns a curve over each number's quantiles; `plain` is as published."
    )
    dropout: float = Field(0.0, ge=0, lt=1, description="The dropout rate after each hidden layer of `top`.")

    REQUIREMENTS: ClassVar = ("torch",)
    SHAPE: ClassVar[tuple[str, ...]] = ("embedding_dim", "bottom", "top", "number_encoding", "optimizer")

    def preload(self) -> None:
        super().preload()
        import_module("trainshed.training.torch.onnx_export")

    def idle_settings(self) -> Iterator[tuple[str, str]]:
        yield from super().idle_settings()
        if not self.top:
            yield "model.dropout", "model.top has no hidden layer"

    def network_arguments(self) -> dict[str, object]:
        return self.model_dump(include={*self.SHAPE, "dropout"} - {"optimizer"})
