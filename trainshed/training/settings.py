"""The `train` section of a recipe."""

from datetime import timedelta
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator

from trainshed.evaluation.settings import MetricName
from trainshed.runtime.settings import Duration, Settings, amount_and_unit, as_list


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
WorkPeriod = Annotated[Period, _period("update", "epoch", "example", "token"), PlainSerializer(str)]
AnyPeriod = Annotated[
    Period, _period("update", "epoch", "example", "token", "second", "minute", "hour"), PlainSerializer(str)
]
Count = Annotated[Period, _period("update", "example", "token"), PlainSerializer(str)]
Size = Annotated[Period, _period("example", "token"), PlainSerializer(str)]


class Accumulation(Settings):
    size: Size = Field(
        description="Adds up the gradients of several batches, to make an update of about this many examples or tokens."
    )
    warmup: Count | None = Field(
        None,
        description="Grows updates to that size over this period: evenly if in updates, or else by a square root.",
    )
    round_up: bool = Field(False, description="Round the count of batches up, by at most a quarter, to a power of two.")


class EarlyStopping(Settings):
    metric: MetricName | None = Field(
        None,
        description="What early stopping and the gate go by. The default suits the task, such as `logloss` or `rmse`.",
    )
    patience: int | None = Field(
        None,
        gt=0,
        description="Validations without a new best before stopping: 3 at most, or 8 on small data.",
    )
    min_delta: float = Field(0.0, ge=0, description="A smaller gain does not count as a new best.")


class CheckpointSettings(Settings):
    every: AnyPeriod = Field(
        Period(1, "minute"), description="How often to save a checkpoint, besides at each new best and at the end."
    )
    keep: int = Field(2, gt=0, description="How many of the latest to keep, besides the best.")


class Snapshots(Settings):
    every: WorkPeriod = Field(description="How often to save a model, besides at the end.")
    folder: str = Field(
        description="The folder for the models. Each is named by its epoch, counted from 0, or else by its update."
    )
    with_optimizer: bool = Field(False, description="Also save all that `train.start_from` needs.")


class TrainSettings(Settings):
    epochs: int | None = Field(
        None, gt=0, description="The most passes over the training rows: 20, or 60 on small data. Trees have their own."
    )
    stop_after: Annotated[list[WorkPeriod], BeforeValidator(as_list)] = Field(
        [], description="Limits such as `2G tokens`, of which the earliest ends the run."
    )
    epoch_size: Count | None = Field(None, description="What counts as an epoch, in place of a pass.")
    seed: int = Field(0, ge=0, lt=2**32, description="Fixes initial weights, row order and dropout.")
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$", description="`auto`, `cpu`, `cuda` or `cuda:N`.")
    batch_size: int | None = Field(None, gt=0, description="Rows in one update; sized from the data by default.")
    accumulate: Accumulation | None = None
    learning_rate: float | None = Field(None, gt=0, description="The step size; each family has a default.")
    validate_every: WorkPeriod | None = Field(
        None, description="How often to validate. The default is each epoch, or more often on large data."
    )
    early_stopping: EarlyStopping = Field(default_factory=EarlyStopping)
    refit: bool = Field(
        True,
        description="Once a table's model is judged, it learns the rows that were held out of `data.train` as well.",
        exclude_if=bool,  # so that the keys of recipes without it stay what they were
    )
    checkpoint: CheckpointSettings = Field(default_factory=CheckpointSettings)
    snapshots: list[Snapshots] = []
    start_from: str | None = Field(None, description="A snapshot's folder or Marian's `.npz`, to begin with.")
    report_every: WorkPeriod | None = Field(None, description="Print and log the loss this often.")
    report_first: int = Field(0, ge=0, description="Also logs the loss of this many first updates.")
    threads: int | None = Field(None, gt=0, description="Train on at most so many cores of a machine.")
    compile: bool = Field(False, description="Run a neural family's loss through `torch.compile`.")
    workers: int = Field(1, gt=0, le=256, description="Processes on each machine, which share out every batch.")
    nodes: int = Field(1, gt=0, le=256, description="How many machines train; they share `TRAINSHED_HOME`.")
    shard_optimizer: Literal["none", "local", "global"] = Field(
        "local",
        description="Split the dense optimizer's state over `none`, a machine's workers (`local`) or all (`global`).",
    )
    shard_table: bool | None = Field(
        None, description="Split the embedding table over the workers; by default if it is over 1 GiB."
    )
    check_replicas_every: int = Field(200, gt=0, description="Updates between checks that the workers' weights agree.")
    worker_timeout: Duration = Field(timedelta(minutes=30), description="How long to wait for a worker or a node.")

    # What leaves the model as it would be, and so may change when a run is resumed.
    INCIDENTAL: ClassVar = {
        "device",
        "checkpoint",
        "snapshots",
        "report_every",
        "report_first",
        "threads",
        "compile",
    } | {*("workers", "nodes", "shard_optimizer", "shard_table", "check_replicas_every", "worker_timeout")}

    @property
    def all_workers(self) -> int:
        return self.workers * self.nodes


class GradientScaling(Settings):
    deviations: float = Field(
        2.0,
        gt=0,
        description="A gradient whose norm is this many standard deviations above the mean is scaled down to the mean.",
    )
    log: bool = Field(True, description="Compares the logarithms of the norms, in place of the norms.")


class CostScaling(Settings):
    factor: float = Field(256.0, gt=0, description="The loss is first multiplied by this, as `fp16` needs.")
    period: int = Field(2_000, gt=0, description="The factor grows after this many updates without overflow.")
    multiplier: float = Field(
        2.0,
        ge=1,
        description="The factor grows by this multiple. An overflow shrinks it as much, and skips the update.",
    )
    minimum: float = Field(1.0, gt=0, description="The lowest factor, at which an overflow is clamped.")


Share = Annotated[float, Field(ge=0, lt=1)]


class GradientSettings(Settings):
    """Shared by every neural family, as part of its `model` section."""

    embedding_dim: int = Field(16, gt=0, description="Width of each id's vector.")
    optimizer: Literal["adamw", "adagrad", "sgd", "adam"] = Field(
        "adamw",
        description="`adamw`, `adagrad`, `sgd` or `adam`. With the first two, embeddings use row-wise AdaGrad.",
    )
    embedding_learning_rate: float | None = Field(
        None,
        gt=0,
        description="The embeddings' learning rate. The default is 0.02 with `adamw`, or else `train.learning_rate`.",
    )
    betas: tuple[Share, Share] = Field((0.9, 0.999), description="Adam's two decay rates, for dense weights.")
    epsilon: float = Field(1e-8, gt=0, description="Keeps the dense optimizer from dividing by zero.")
    cost: Literal["mean", "sum"] = Field("mean", description="Take the gradient of the loss's `mean` or `sum`.")
    weight_decay: float = Field(0.0, ge=0, description="Decoupled decay of dense weights.")
    warmup_updates: int = Field(0, ge=0, description="Raise the rates from zero over so many updates.")
    decay_from_update: int | None = Field(
        None,
        gt=0,
        description="From this update on, the learning rates fall with the inverse square root of the update's number.",
    )
    gradient_scaling: GradientScaling | None = None
    cost_scaling: CostScaling | None = None
    clip_norm: float | None = Field(None, gt=0, description="Limit on the norm of the dense gradient.")
    averaging: float = Field(0.99, ge=0, lt=1, description="Decay of the running average of dense weights; 0 is off.")
    precision: Literal["auto", "fp32", "bf16", "fp16"] = Field(
        "auto", description="`auto` is bf16 on a GPU that has it, and for `transformer` and `paddlerec` on such a CPU."
    )
