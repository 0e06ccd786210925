"""The `train` section of a recipe."""

from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import Field, PlainSerializer, PlainValidator

from trainshed.data.settings import Goal
from trainshed.settings import Names, Settings, amount_and_unit

MetricName = Literal["logloss", "auc", "accuracy", "rmse", "mae", "ndcg_at_10", "recall_at_10"]

# The first of each is the default for early stopping and the gate.
TASK_METRICS: dict[Goal, tuple[MetricName, ...]] = {
    "binary": ("logloss", "auc", "accuracy"),
    "multiclass": ("logloss", "accuracy"),
    "regression": ("rmse", "mae"),
    "ratings": ("ndcg_at_10", "recall_at_10", "rmse", "mae"),
    "events": ("ndcg_at_10", "recall_at_10"),
}


class Period(NamedTuple):
    amount: float
    unit: str

    def __str__(self) -> str:
        return f"{self.amount:.15g} {self.unit}{'' if self.amount == 1 else 's'}"


def _period(*units: str) -> PlainValidator:
    def read(value: Any) -> Period:
        period = value if isinstance(value, Period) else Period(*amount_and_unit(value, list(units)))
        if period.amount <= 0:
            raise ValueError("should be more than zero")
        return period

    return PlainValidator(read)


# Only what leaves the result alone may go by the clock.
WorkPeriod = Annotated[Period, _period("update", "epoch", "example"), PlainSerializer(str)]
AnyPeriod = Annotated[Period, _period("update", "epoch", "example", "second", "minute", "hour"), PlainSerializer(str)]


class EarlyStopping(Settings):
    metric: MetricName | None = Field(
        None, description="Also the gate's measure: `logloss`, `rmse` or `ndcg_at_10` by default."
    )
    patience: int | None = Field(
        None,
        gt=0,
        description="Validations without a new best before stopping: 3 at most, or 8 on small data.",
    )
    min_delta: float = Field(0.0, ge=0, description="A smaller gain is no new best.")


class CheckpointSettings(Settings):
    every: AnyPeriod = Field(Period(1, "minute"), description="Besides at each new best and at the end.")
    keep: int = Field(2, gt=0, description="How many of the latest to keep, besides the best.")


class Snapshots(Settings):
    every: WorkPeriod = Field(description="Besides at the end.")
    folder: str = Field(description="Gets a model for each, named by its epoch from 0, or else by its update.")
    with_optimizer: bool = Field(False, description="Also save all that `train.start_from` needs.")


class TrainSettings(Settings):
    epochs: int | None = Field(
        None, gt=0, description="The most passes over the training rows: 20, or 60 on small data."
    )
    seed: int = Field(0, ge=0, lt=2**32, description="Fixes initial weights, row order and dropout.")
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$", description="`auto`, `cpu`, `cuda` or `cuda:N`.")
    batch_size: int | None = Field(None, gt=0, description="Rows in one update; sized from the data by default.")
    learning_rate: float | None = Field(None, gt=0, description="By default the family's own.")
    validate_every: WorkPeriod | None = Field(None, description="By default each epoch; more often on large data.")
    early_stopping: EarlyStopping = Field(default_factory=EarlyStopping)
    checkpoint: CheckpointSettings = Field(default_factory=CheckpointSettings)
    snapshots: list[Snapshots] = []
    start_from: str | None = Field(None, description="A snapshot's folder, to begin with in place of random weights.")
    report_every: WorkPeriod | None = Field(None, description="Print and log the loss this often.")
    threads: int | None = Field(None, gt=0, description="Train on at most so many cores.")

    # What leaves the model as it would be, and so may change when a run is resumed.
    INCIDENTAL: ClassVar = {"device", "checkpoint", "snapshots", "report_every", "threads"}


class GradientSettings(Settings):
    """Shared by every neural family, as part of its `model` section."""

    embedding_dim: int = Field(16, gt=0, description="Width of each id's vector.")
    optimizer: Literal["adamw", "adagrad", "sgd", "adam"] = Field(
        "adamw",
        description="`adamw` or `adagrad`, with row-wise AdaGrad for embeddings; `sgd`; or `adam`, lazy for those.",
    )
    embedding_learning_rate: float | None = Field(
        None, gt=0, description="By default 0.02 with `adamw`, otherwise `train.learning_rate`."
    )
    weight_decay: float = Field(0.0, ge=0, description="Decoupled decay of dense weights.")
    warmup_updates: int = Field(0, ge=0, description="Raise the rates from zero over so many updates.")
    clip_norm: float | None = Field(None, gt=0, description="Limit on the norm of the dense gradient.")
    averaging: float = Field(0.99, ge=0, lt=1, description="Decay of the running average of dense weights; 0 is off.")
    precision: Literal["auto", "fp32", "bf16"] = Field("auto", description="`auto` is bf16 on a GPU that has it.")


class LatencyBound(Settings):
    max_ms: float = Field(gt=0, description="The exported model must answer a request of raw rows within this.")
    rows: int = Field(1, gt=0, le=100_000, description="Rows in a request.")
    percentile: float = Field(99, gt=0, le=100, description="The share of requests that must be that quick.")


class GateSettings(Settings):
    margin: float = Field(
        0.005, ge=0, description="How much worse newer data may score, as a share of the champion's figure."
    )
    confidence: float = Field(0.9, ge=0.5, le=0.99, description="How sure the bootstrap must be.")
    min_rows: int = Field(30, gt=1, description="With fewer test rows there is no verdict.")
    slices: Names = Field([], description="Columns; no common value of theirs may get clearly worse.")
    floors: dict[MetricName, float] = Field({}, description="Figures to reach in any case, such as `{auc: 0.7}`.")
    latency: LatencyBound | None = None
