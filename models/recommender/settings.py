from typing import Any, ClassVar, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from trainshed.data.settings import DataSettings
from trainshed.models.family import Family
from trainshed.training.settings import GradientSettings, TrainSettings

Stage = Literal["recall", "rank"]

_PADDLEREC = {"embedding_dim": 9, "layers": [512, 256, 128, 32], "optimizer": "adam", "averaging": 0}


class RecommenderSettings(GradientSettings, Family):
    family: Literal["recommender"] = "recommender"
    architecture: Literal["blend", "paddlerec"] = Field(
        "blend",
        description="`blend` ranks candidates from several sources. `paddlerec` trains PaddleRec's two models.",
    )
    embedding_dim: int = Field(32, gt=0, description="Width of each id's vector; 9 for `paddlerec`.")
    layers: list[PositiveInt] = Field(
        [32, 16], min_length=1, description="The ranker's hidden layers, or those of each `paddlerec` network."
    )
    only: Stage | None = Field(None, description="`paddlerec`: train just `recall` or just `rank`.")
    top_rating: float = Field(5.0, gt=0, description="`paddlerec`: the greatest prediction.")
    candidates: int = Field(100, gt=0, le=2_000, description="Items that each source of recall hands to the ranker.")
    neighbours: int = Field(200, gt=0, le=5_000, description="`blend`: related items kept for each item.")
    ease_l2: float = Field(500.0, gt=0, description="`blend`: EASE's penalty, for up to 5,000 items.")

    REQUIREMENTS: ClassVar = ("torch", "scipy", "faiss-cpu")
    SHAPE: ClassVar = ("architecture", "embedding_dim", "layers", "only", "optimizer")
    TAKES: ClassVar = "events"
    EMBEDS: ClassVar = "items"
    SCORES_ROWS: ClassVar = False
    TAKES_TOP: ClassVar = True
    LEARNS_BY_UPDATES: ClassVar = False  # new events change its histories and neighbours

    @model_validator(mode="before")
    @classmethod
    def _with_paddlerecs_defaults(cls, fields: Any) -> Any:
        is_paddlerec = isinstance(fields, dict) and fields.get("architecture") == "paddlerec"
        return _PADDLEREC | fields if is_paddlerec else fields

    @model_validator(mode="after")
    def _has_no_idle_setting(self) -> Self:
        idle = {"blend": {"only", "top_rating"}, "paddlerec": {"neighbours", "ease_l2"}}[self.architecture]
        for key in sorted(idle & set(self.model_dump(exclude_defaults=True))):
            raise ValueError(f"{key} does not apply to the {self.architecture} architecture")
        return self

    def default_metric(self) -> str:
        return "rmse" if self.architecture == "paddlerec" else "ndcg_at_10"

    def check(self, data: DataSettings, settings: TrainSettings) -> None:
        if self.architecture == "paddlerec" and not data.label:
            raise ValueError("data.label: the paddlerec architecture learns ratings")
        if self.architecture == "blend" and settings.early_stopping.metric in ("rmse", "mae"):
            raise ValueError("train.early_stopping.metric: blend trains to rank; put a bound on ratings in gate.floors")
