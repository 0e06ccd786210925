"""The `data` section of a recipe."""

from datetime import datetime
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from trainshed.data.places import Files, ParallelFiles, Place, SqlSource
from trainshed.kinds.settings import RULES, kind_name
from trainshed.runtime.reading import ReadSettings, Separator, plain_name
from trainshed.runtime.roles import ROLES, declared_roles, role_settings
from trainshed.runtime.settings import Duration, Names, Settings, as_list

Trend = Literal["never", "where it lasts", "always"]

VOWPAL_COLUMNS = ["label", "importance", "tag"]
CRITEO_COLUMNS = ["label", *(f"I{index}" for index in range(1, 14)), *(f"C{index}" for index in range(1, 27))]


def is_vowpal_name(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith(".vw")


def dense_columns(slot: str, size: int) -> list[str]:
    return [slot] if size == 1 else [f"{slot}_{place}" for place in range(size)]


class SplitSettings(Settings):
    valid: float = Field(0.1, gt=0, lt=1, description="Share of rows for validation.")
    test: float = Field(0.1, gt=0, lt=1, description="Share of rows for the test and the gate.")
    max_rows: int = Field(
        50_000, gt=0, description="In a split by time, validation and the test each get at most this many rows."
    )
    valid_from: datetime | None = Field(None, description="Fixed start of validation, for benchmarks.")
    test_from: datetime | None = Field(None, description="Fixed start of the test, for benchmarks.")

    days: Annotated[int, Field(gt=1)] | Literal["files"] | None = Field(
        None,
        description="Cuts the rows into this many days, or a day for each of the `files`. The last day is held out.",
    )

    @model_validator(mode="after")
    def _leaves_training_rows(self) -> Self:
        if self.valid + self.test >= 1:
            raise ValueError("valid and test together leave no rows to train on")
        if (self.valid_from is None) != (self.test_from is None):
            raise ValueError("give both valid_from and test_from, or neither")
        if self.valid_from and self.test_from and self.valid_from.timestamp() >= self.test_from.timestamp():
            raise ValueError("valid_from must be before test_from")
        return self


if TYPE_CHECKING:
    _DataRoles = Settings
    _AttributeRoles = Settings
else:
    _DataRoles, _AttributeRoles = role_settings("data"), role_settings("attributes")


class TableSettings(_AttributeRoles):
    """What describes a recommender's users, or its items."""

    path: Place | None = Field(
        None,
        description="A table with a row for each user or item. Without it, the listed columns come from the events.",
    )
    id: str | None = Field(None, description="Its column of ids, if that is named otherwise than in the events.")
    ignore: Names = Field([], description="Columns left out. The role of any other column of the table is inferred.")

    @model_validator(mode="before")
    @classmethod
    def _from_a_path(cls, fields: Any) -> Any:
        return {"path": fields} if isinstance(fields, str) else fields

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not self.path and (self.id or self.ignore):
            raise ValueError("id and ignore need a path")
        names = [*chain(*declared_roles(self, "attributes").values()), *self.ignore]
        if len(set(names)) < len(names):
            raise ValueError("a column is listed twice")
        return self

    @property
    def declared(self) -> dict[str, str]:
        """Each listed column's role."""
        return {name: role for role, names in declared_roles(self, "attributes").items() for name in names}


Pieces = Annotated[int, Field(ge=16, le=1_000_000)]


class VocabularySettings(Settings):
    size: Pieces | Annotated[list[Pieces], Field(min_length=2, max_length=2)] | None = Field(
        None, description="The most pieces to learn, or a number for each language; by the corpus, up to 32,000."
    )
    joint: bool = Field(True, description="One vocabulary for both languages.")
    files: Names = Field([], max_length=2, description="SentencePiece models to use instead: one, or one for each.")

    @model_validator(mode="after")
    def _is_learnt_or_given(self) -> Self:
        if self.files and (self.size or not self.joint):
            raise ValueError("files settle size and joint; leave those out")
        if isinstance(self.size, list) and self.joint:
            raise ValueError("a size for each language needs joint: false")
        return self

    @property
    def is_joint(self) -> bool:
        return len(set(self.files)) == 1 if self.files else self.joint


# The settings that name columns. No column may be under two.
COLUMN_USES = ("label", "user", "item", "weight", *dict.fromkeys(role.setting for role in ROLES.values()), "ignore")


class DataSettings(ReadSettings, _DataRoles):
    train: Files = Field(
        min_length=1,
        description="Training files, folders, globs, URLs, `{sql: …, database: …}` or `{source: …, target: …}`.",
    )
    valid: Files = Field([], description="Files for early stopping. By default, rows are held out of `train`.")
    test: Files = Field([], description="Files for the gate. By default, rows are held out of `train`.")
    credentials: str | None = Field(None, description="A Prefect Secret block with variables for remote sources.")
    label: str | None = Field(None, description="The column to predict. A recommender can do without.")
    user: str | None = Field(None, description="For a recommender, the column of user ids.")
    item: str | None = Field(None, description="For a recommender, the column of item ids.")
    users: TableSettings | None = None
    items: TableSettings | None = None
    relevant_from: float | None = Field(
        None, description="The lowest label that counts as a hit in ranking metrics. The default is the mean label."
    )
    task: Literal["binary", "multiclass", "regression"] | None = Field(
        None, description="`binary`, `multiclass` or `regression`; inferred by default."
    )
    positive: str | None = Field(
        None, description="The binary class that `probability` refers to; by default the champion's."
    )
    no_label: Names = Field(
        [],
        description="Values of the label that mean that a row has none, such as `unknown`.",
        exclude_if=lambda words: not words,  # so that the keys of recipes without it stay what they were
    )
    time: str | None = Field(None, description="A column of times. The newest rows are held out.")
    id: str | None = Field(
        None, description="Rows that agree in this column stay in one split. By default, only identical rows do."
    )
    weight: str | None = Field(None, description="Column of row weights, for training and metrics.")
    ignore: Names = Field([], description="Columns left out. Any other unlisted column's role is inferred.")
    crosses: list[Annotated[list[str], Field(min_length=2, max_length=4)]] = Field(
        [], description="Features whose combinations become ids, such as `[[shop, at.hour]]`."
    )
    value_separator: Separator = Field("|", description="Separator inside a multi-valued cell.")
    min_count: int = Field(2, gt=0, description="An id with fewer training rows is read as unknown.")
    max_ind_range: int | None = Field(None, gt=0, description="Hashes each column's ids into this many buckets.")
    scaling: Literal["auto", "log"] = Field(
        "auto",
        description="`auto` standardises numbers. `log` takes ln(1 + x), and reads gaps and negative numbers as 0.",
    )
    sub_sample_rate: float = Field(0.0, ge=0, lt=1, description="Share of negative training rows to drop.")
    randomize: Literal["total", "day", "none"] = Field(
        "total",
        description="`total` shuffles all training rows, `day` shuffles within each day, and `none` keeps their order.",
    )
    label_delay: Duration | None = Field(
        None, description="How long a label takes to settle. Younger rows wait for a later run."
    )
    window: Duration | None = Field(None, description="Rows that are this much older than the newest are left out.")
    split: SplitSettings = Field(default_factory=SplitSettings)
    vocabulary: VocabularySettings = Field(default_factory=VocabularySettings)
    max_length: int = Field(
        256, gt=1, le=4_096, description="Training skips a pair if either sentence has more pieces."
    )
    deduplicate: bool = Field(True, description="Trains only once on a pair of sentences that is repeated.")
    all_caps_every: int = Field(0, ge=0, description="Puts one in this many training pairs in capitals.")
    title_case_every: int = Field(0, ge=0, description="Puts one in this many English sources in title case.")

    @model_validator(mode="before")
    @classmethod
    def _with_the_kinds_defaults(cls, fields: Any) -> Any:
        return RULES[kind_name(fields)].with_defaults(fields) if isinstance(fields, dict) else fields

    @model_validator(mode="before")
    @classmethod
    def _with_criteos_roles(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or fields.get("format") not in ("criteo", "mlperf"):
            return fields
        roles = {"numeric": CRITEO_COLUMNS[1:14], "categorical": CRITEO_COLUMNS[14:]}
        listed = [fields.get(key) or [] for key in ("label", "weight", "ignore", *roles)]
        taken = {plain_name(str(name)) for names in listed for name in as_list(names)}
        free = {role: [name for name in names if plain_name(name) not in taken] for role, names in roles.items()}
        return {"label": "label", **free, **fields}

    @model_validator(mode="before")
    @classmethod
    def _with_vowpals_roles(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        files, ignored = (as_list(fields.get(key) or []) for key in ("train", "ignore"))
        is_named = files and all(is_vowpal_name(str(file)) for file in files)
        if fields.get("format", "vw" if is_named else None) != "vw":
            return fields
        fields = {"label": "label", **({} if "importance" in ignored else {"weight": "importance"}), **fields}
        taken = [*ignored, *as_list(fields.get("categorical") or []), fields.get("id"), fields.get("time")]
        return fields | {"format": "vw", "ignore": ignored + ["tag"] * ("tag" not in taken)}

    @model_validator(mode="before")
    @classmethod
    def _with_movielens_columns(cls, fields: Any) -> Any:
        is_movielens = isinstance(fields, dict) and fields.get("format") == "movielens"
        return {"user": "user", "item": "item", "label": "rating"} | fields if is_movielens else fields

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        RULES[self.kind].check(self, list(self.model_dump(exclude_defaults=True)))
        if self.split.days and (self.time or self.id or self.valid or self.test):
            raise ValueError("split.days goes by the order of the rows; leave out time, id, valid and test")
        uses: dict[str, str] = {}
        for key in COLUMN_USES:
            for column in as_list(getattr(self, key, None) or []):
                if (other := uses.setdefault(column, key)) != key:
                    raise ValueError(f"column {column!r} is under both {other} and {key}")
        timed = {
            "label_delay": self.label_delay,
            "window": self.window,
            "split.valid_from": self.split.valid_from,
        }
        for key, value in timed.items():
            if value is not None and self.time is None:
                raise ValueError(f"{key} needs data.time")
        if self.split.valid_from and (self.valid or self.test):
            raise ValueError("give either cut-off dates or valid and test files, not both")
        if self.no_label and not self.label:
            raise ValueError("no_label needs a label")
        if self.positive is not None and self.task not in (None, "binary"):
            raise ValueError("positive applies to a binary task only")
        return self

    @property
    def places(self) -> list[str | SqlSource]:
        """All that is read."""
        named = [
            files.places if isinstance(files, ParallelFiles) else [files]
            for files in self.train + self.valid + self.test
        ]
        return [
            *(place for group in named for place in group),
            *(table.path for table in (self.users, self.items) if table and table.path),
        ]

    @property
    def pairs(self) -> list[ParallelFiles]:
        return [files for files in self.train + self.valid + self.test if isinstance(files, ParallelFiles)]

    @property
    def reading(self) -> ReadSettings:
        return ReadSettings(**{key: getattr(self, key) for key in ReadSettings.model_fields})

    def reading_for(self, split: str) -> ReadSettings:
        """A table of users or items shares only the events' spelling."""
        if split not in ("users", "items"):
            return self.reading
        shared = self.model_dump(include={"encoding", "decimal", "day_first", "bad_rows"})
        return ReadSettings(**shared, format=self.format if self.format == "movielens" else None)

    @property
    def declared_roles(self) -> dict[str, list[str]]:
        return declared_roles(self, "data")

    @property
    def kind(self) -> str:
        return kind_name(dict(self))
