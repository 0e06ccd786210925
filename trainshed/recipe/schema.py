"""The recipe as a whole, and the sections that concern no single stage."""

import zoneinfo
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Self

from cronsim import CronSim, CronSimError
from pydantic import BeforeValidator, Field, SerializeAsAny, field_validator, model_validator

from trainshed.data.places import Place
from trainshed.data.settings import COLUMN_USES, DataSettings
from trainshed.evaluation.settings import GateSettings
from trainshed.kinds.settings import RULES
from trainshed.models.family import Family
from trainshed.models.registry import find_family
from trainshed.models.tabular_family import ASKED
from trainshed.recipe.space import Tuning
from trainshed.runtime.decision import Decision
from trainshed.runtime.errors import suggestion
from trainshed.runtime.settings import Duration, Names, Settings, as_list
from trainshed.runtime.storage import fingerprint
from trainshed.training.settings import TrainSettings

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,99}$"

_PATHS = {"credentials", "train", "valid", "test"}
# What a warm start inherits from its parent, and so cannot change.
_FEATURE_SETTINGS = (
    *(key for key in COLUMN_USES if key in DataSettings.model_fields),
    *("task", "positive", "no_label", "time", "id", "split", "value_separator", "max_ind_range", "scaling"),
    *("crosses", "users", "items", "relevant_from", "vocabulary"),
)


class Schedule(Settings):
    cron: str | None = Field(None, description="When to run, as five cron fields.")
    every: Duration | None = Field(None, description="An interval, instead of `cron`.")
    timezone: str = Field("UTC", description="The zone that `cron` is read in.")

    @field_validator("cron")
    @classmethod
    def _is_cron(cls, cron: str | None) -> str | None:
        try:
            if cron is not None and (len(cron.split()) != 5 or not next(CronSim(cron, datetime.now()), None)):
                raise CronSimError("five fields are expected")
        except CronSimError as error:
            raise ValueError(f"is not a cron expression: {str(error).lower()}") from None
        return cron

    @field_validator("timezone")
    @classmethod
    def _is_zone(cls, name: str) -> str:
        try:
            zoneinfo.ZoneInfo(name)
        except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"is not a time zone{suggestion(name, zoneinfo.available_timezones())}") from None
        return name

    @model_validator(mode="after")
    def _has_one_rule(self) -> Self:
        if (self.cron is None) == (self.every is None):
            raise ValueError("give either cron or every")
        if self.every is not None and self.every < timedelta(seconds=10):
            raise ValueError("every should be at least 10 seconds")
        return self


class RetrainSettings(Settings):
    min_new_rows: int | None = Field(
        None, gt=0, description="A retrain waits for this many new rows: 2% of all rows, from 100 to 1,000."
    )
    replay: float | None = Field(
        None, ge=0, description="Continue from the champion, with this many old rows for each new one."
    )
    rebuild_every: Duration | None = Field(
        None, description="Continue from the champion, until the last run from scratch is older than this."
    )
    quiet_period: Duration = Field(
        timedelta(seconds=2),
        description="A file that changed this recently waits for a later run, as it may still be being written.",
    )


class Retention(Settings):
    versions: int = Field(
        10, gt=0, description="Newest versions to keep, besides the champion and its rollback target."
    )


class Alerts(Settings):
    data_older_than: Duration | None = Field(None, description="Emit an event when the newest data is older.")
    champion_older_than: Duration | None = Field(None, description="Emit an event when the champion is older.")


class Prediction(Settings):
    model: str | None = Field(None, description="The model's folder or URI; by default the champion.")
    input: Annotated[list[Place], BeforeValidator(as_list)] = Field(
        min_length=1, description="Files, folders, globs or URLs to score."
    )
    output: str | None = Field(None, description="The file to write. `score` fills in `{date}` and `{time}`.")
    keep: Names = Field([], description="Columns of the input to pass through.")
    schedule: Schedule | None = None


class Recipe(Settings):
    name: str = Field(pattern=NAME_PATTERN, description="Names the experiment, the model and the deployments.")
    data: DataSettings
    model: SerializeAsAny[Family]
    decision: Decision | None = Field(None, exclude_if=lambda decision: decision is None)
    train: TrainSettings = Field(default_factory=TrainSettings)
    gate: GateSettings = Field(default_factory=GateSettings)
    retrain: RetrainSettings = Field(default_factory=RetrainSettings)
    tune: Tuning | None = None
    predict: Prediction | None = None
    schedule: Schedule | None = None
    retention: Retention = Field(default_factory=Retention)
    alerts: Alerts = Field(default_factory=Alerts)

    @model_validator(mode="before")
    @classmethod
    def _with_the_familys_defaults(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or not isinstance(model := fields.get("model") or {}, dict):
            return fields
        fields = fields | {"model": {"family": "auto"} | model}
        with suppress(ValueError, TypeError, KeyError):  # which is raised where it names its key
            defaults = find_family(str(fields["model"]["family"])).data_defaults(model)
            return fields | {"data": defaults | fields["data"]}
        return fields

    @field_validator("model", mode="before")
    @classmethod
    def _as_its_family(cls, section: Any) -> Any:
        if not isinstance(section, dict):
            return section
        return find_family(str(section.get("family"))).model_validate(section)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.data.kind != self.model.TAKES:
            raise ValueError(next(RULES[kind].hint for kind in RULES if kind in (self.data.kind, self.model.TAKES)))
        if (self.train.start_from or "").endswith(".npz") and not self.foreign_start:
            raise ValueError("train.start_from: a Marian model is for the transformer family")
        self.model.check(self.data, self.train)
        if self.decision and not self.model.SCORES_ROWS:
            raise ValueError("decision: it is for the families that take a table")
        if self.gate.slices and not self.model.SCORES_ROWS:
            raise ValueError("gate.slices: they are for the families that take a table")
        if self.schedule and self.data.split.valid_from:
            raise ValueError("schedule: with fixed cut-off dates no new row would ever train; remove one or the other")
        return self

    @property
    def family(self) -> Family:
        """The `model` section, with what the others ask of it."""
        return self.model.serving(self.decision, self.gate.latency)

    @property
    def metric(self) -> str | None:
        """Of early stopping and the gate; None leaves it to the task."""
        return self.train.early_stopping.metric or self.model.default_metric()

    @property
    def refits(self) -> bool:
        data, split = self.data, self.data.split
        is_fixed = split.valid_from or split.days or (data.valid and data.test)
        return self.train.refit and self.model.SCORES_ROWS and not is_fixed

    @property
    def foreign_start(self) -> Path | None:
        """Another system's model that training starts from."""
        start = self.train.start_from
        return Path(start) if start and start.endswith(self.model.STARTS_FROM) else None

    @property
    def data_key(self) -> str:
        return fingerprint(self.data.model_dump(exclude=_PATHS))

    @property
    def learning_key(self) -> str:
        """Differs whenever the same files could give another model."""
        asked = filter(None, [self.decision, self.model.family == "auto" and self.gate.latency])
        return fingerprint(self.data_key, self.model, self.train.model_dump(exclude=self.train.INCIDENTAL), *asked)

    def feature_changes(self, parent: "Recipe") -> list[str]:
        changed = [key for key in _FEATURE_SETTINGS if getattr(self.data, key) != getattr(parent.data, key)]
        changed += [
            key for key in ("valid", "test") if bool(getattr(self.data, key)) != bool(getattr(parent.data, key))
        ]
        return [f"data.{key}" for key in changed]

    def shape_changes(self, parent: "Recipe") -> list[str]:
        if self.model.family != parent.model.family:
            return ["model.family"]
        ours, theirs = dict(self.model), dict(parent.model)
        return [f"model.{key}" for key in (*self.model.SHAPE, *ASKED) if ours.get(key) != theirs.get(key)]

    def asks_otherwise(self, other: "Recipe") -> bool:
        """Whether its answers are meant to differ from the other's, and not only to be better."""
        ours, theirs = dict(self.model), dict(other.model)
        return self.decision != other.decision or any(ours.get(key) != theirs.get(key) for key in ASKED)
