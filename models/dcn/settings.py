from typing import ClassVar, Literal

from pydantic import Field, PositiveInt

from trainshed.models.click_settings import ClickSettings


class DcnSettings(ClickSettings):
    family: Literal["dcn"] = "dcn"
    cross_layers: int = Field(2, gt=0, description="How many cross layers.")
    cross_rank: PositiveInt | Literal["full"] = Field(
        32, description="The rank of each cross layer's matrix, or `full`."
    )

    SHAPE: ClassVar = (*ClickSettings.SHAPE, "cross_layers", "cross_rank")
