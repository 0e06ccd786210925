from importlib import import_module
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from trainshed.data.settings import DataSettings
from trainshed.models.family import Explainer
from trainshed.models.tabular_family import NEURAL_ONLY, TabularFamily, refuse
from trainshed.runtime.errors import InputError
from trainshed.runtime.settings import Settings
from trainshed.runtime.user_code import CodeReference
from trainshed.training.settings import TrainSettings

Loss = Literal["logistic", "hinge", "perceptron", "squared"]
Optimizer = Literal["adagrad", "sgd", "ftrl", "passive_aggressive", "mira"]
Schedule = Literal["constant", "inverse", "inverse_sqrt", "exponential"]

# What each optimizer heeds, of the settings that not all do.
_RATED = {"l1", "l2", "schedule", "schedule_rows", "schedule_base", "truncation"}
_HEEDED: dict[Optimizer, set[str]] = {
    "adagrad": _RATED,
    "sgd": _RATED,
    "ftrl": {"l1", "l2", "beta"},
    "passive_aggressive": {"aggressiveness"},
    "mira": set(),
}


class Truncation(Settings):
    period: int = Field(gt=0, description="Every so many rows, small weights move towards zero.")
    threshold: float = Field(gt=0, description="Only weights smaller than this are moved towards zero.")
    alpha: float = Field(gt=0, description="Small weights move by this times the learning rate.")


class LinearSettings(TabularFamily):
    family: Literal["linear"] = "linear"
    loss: Loss | None = Field(
        None,
        description="`logistic`, `hinge`, `perceptron` or `squared`. The default suits the label and the optimizer.",
    )
    optimizer: Optimizer = Field("adagrad", description="`adagrad`, `sgd`, `ftrl`, `passive_aggressive` or `mira`.")
    l1: float = Field(0.0, ge=0, description="Penalty on the weights' sizes, which leaves many at zero.")
    l2: float = Field(0.0, ge=0, description="Penalty on the squared weights.")
    schedule: Schedule | None = Field(
        None, description="`constant`, `inverse`, `exponential`, or `inverse_sqrt`, which is the default for `sgd`."
    )
    schedule_rows: int = Field(10_000, gt=0, description="How many rows make one time step of `schedule`.")
    schedule_base: float = Field(
        0.99, gt=0, le=1, description="`exponential` multiplies the rate by this each time step."
    )
    beta: float = Field(1.0, gt=0, description="FTRL's beta. A higher value makes early steps smaller.")
    aggressiveness: float = Field(2.0, gt=0, description="The passive-aggressive C, which damps steps if low.")
    truncation: Truncation | None = None
    shards: int = Field(1, gt=0, le=1_000, description="Copies of the model that train side by side, and are averaged.")
    keep: dict[str, Annotated[float, Field(gt=0, le=1)]] = Field(
        {}, description="For a class, the share of its rows that each pass draws, such as `{0: 0.1}`."
    )
    prune: float = Field(0.001, ge=0, description="An id whose weight is this close to an unknown id's is dropped.")
    strategy: CodeReference | None = Field(None, description="Your own `Strategy`, as `file.py:Class`.")

    TREND: ClassVar = "never"
    SHAPE: ClassVar = ("loss", "optimizer", "l1", "truncation")
    CODE: ClassVar = ("strategy",)

    @property
    def is_dual(self) -> bool:
        """Whether the optimizer keeps sums of gradients, and works the weights out from those."""
        return self.optimizer == "ftrl" or (self.optimizer == "adagrad" and self.l1 > 0)

    @property
    def is_rateless(self) -> bool:
        return self.optimizer in ("passive_aggressive", "mira")

    @property
    def rate_schedule(self) -> Schedule:
        return self.schedule or ("inverse_sqrt" if self.optimizer == "sgd" else "constant")

    def loss_for(self, task: str) -> Loss:
        return self.loss or ("hinge" if self.is_rateless else "squared" if task == "regression" else "logistic")

    @model_validator(mode="after")
    def _has_no_idle_setting(self) -> Self:
        given = set(self.model_dump(exclude_defaults=True))
        for key in sorted(given & set[str]().union(*_HEEDED.values()) - _HEEDED[self.optimizer]):
            raise ValueError(f"{key} does not apply to {self.optimizer}")
        for key in sorted(given & {"schedule", "truncation"} if self.is_dual else []):
            raise ValueError(f"{key} does not apply to adagrad with l1")
        if "schedule_base" in given and self.rate_schedule != "exponential":
            raise ValueError("schedule_base needs schedule: exponential")
        if "schedule_rows" in given and self.rate_schedule == "constant":
            raise ValueError("schedule_rows needs a schedule")
        if self.is_rateless and self.loss not in (None, "hinge"):
            raise ValueError(f"{self.optimizer} has a loss of its own; leave loss out")
        if (self.objective or self.quantiles) and (self.is_rateless or self.loss):
            raise ValueError(f"objective and quantiles do not go with {'loss' if self.loss else self.optimizer}")
        return self

    def check(self, data: DataSettings, settings: TrainSettings) -> None:
        if settings.device.startswith("cuda"):
            raise ValueError("train.device: the linear family runs on the CPU; use auto or cpu")
        if settings.all_workers > self.shards:
            raise ValueError(f"model.shards: {settings.all_workers} workers need at least as many shards")
        refuse(settings, NEURAL_ONLY, "it is for the neural families")
        if settings.accumulate:
            raise ValueError("train.accumulate: the linear family has no gradients to add up; set train.batch_size")
        if settings.learning_rate and self.is_rateless:
            raise ValueError(f"train.learning_rate: {self.optimizer} sizes each step itself")

    def check_task(self, task: str) -> None:
        if task == "regression" and self.optimizer == "mira":
            raise InputError("model.optimizer: mira needs classes, and this label is a number")
        if task == "regression" and self.loss not in (None, "squared"):
            raise InputError(f"model.loss: {self.loss} needs classes, and this label is a number")
        if task == "regression" and self.keep:
            raise InputError("model.keep: it goes by class, and this label is a number")

    def strongest_weights(self, folder: Path, count: int) -> dict[str, float]:
        return dict(import_module(self.module("explanation")).LinearExplainer(folder).strongest(count))

    def explainer(self, folder: Path) -> Explainer:
        explainer: Explainer = import_module(self.module("explanation")).LinearExplainer(folder)
        return explainer
