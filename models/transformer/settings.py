import zoneinfo
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from trainshed.data.settings import DataSettings
from trainshed.models.family import Family
from trainshed.models.transformer.shape import CTRANSLATE2_FOLDER, Layout, Search
from trainshed.runtime.settings import Settings
from trainshed.training.settings import GradientSettings, Share, TrainSettings

TextMetric = Literal["bleu", "chrf", "cross_entropy"]


class MarianFiles(Settings):
    folder: str | None = Field(
        None,
        description="The folder for logs and models in Marian's formats, which also go to `marian/` in the MLflow run.",
    )
    log: str = Field("train.log", description="The file for all log lines.")
    valid_log: str = Field("valid.log", description="The file for the log lines of validation.")
    translations: str | None = Field(
        None,
        description="The file for validation's translations. Its name may have Marian's `{E}`, `{B}`, `{U}` and `{T}`.",
    )
    n_best: bool = Field(False, description="Writes the whole beam to `translations`.")
    model: str = Field(
        "model.npz", description="In `folder`, the model at each checkpoint period, and at last the best."
    )
    overwrite: bool = Field(True, description="If false, each saved model stays as `model.iterN.npz`.")
    keep_best: bool = Field(False, description="Also saves `model.npz.best-METRIC.npz` for each metric.")
    time_zone: str | None = Field(None, description="The logs' time zone; by default the machine's.")
    label_counts: bool = Field(True, description="Log the counts of target pieces.")
    learning_rate: bool = Field(True, description="Log the learning rate.")

    @field_validator("time_zone")
    @classmethod
    def _is_zone(cls, name: str | None) -> str | None:
        if name is not None and name not in zoneinfo.available_timezones():
            raise ValueError("is not a time zone")
        return name

    @field_validator("log", "valid_log", "translations", "model")
    @classmethod
    def _is_a_name(cls, name: str | None) -> str | None:
        if name is not None and (Path(name).name != name or name in ("", "..")):
            raise ValueError("should be a file's name alone; `folder` says where")
        return name


class TransformerSettings(Search, Layout, GradientSettings, Family):
    family: Literal["transformer"] = "transformer"
    dropout: Share = Field(0.1, description="The dropout rate of each `d` step.")
    dropout_ffn: Share = Field(0.0, description="The dropout rate inside a feed-forward block.")
    dropout_attention: Share = Field(0.0, description="The dropout rate of the attention weights.")
    depth_scaling: bool = Field(False, description="Start layer l's weights smaller by √l.")
    branch_scale: float = Field(
        0.25, gt=0, description="Weighs each block's result in training, which is then stable at higher rates."
    )
    label_smoothing: Share = Field(0.1, description="The share of the target that is spread over all pieces.")
    guided_alignment: float = Field(0.0, ge=0, description="Weight of the loss on the data's alignments.")
    batch_tokens: int | None = Field(
        None,
        gt=0,
        description="The pieces in a batch, counted in the longer language. The default depends on the corpus's size.",
    )
    workspace_mb: int | None = Field(
        None,
        gt=0,
        description="In place of `batch_tokens`, sizes batches to fill this many megabytes over all workers.",
    )
    window: int = Field(1_000_000, gt=0, description="Sentences that are sorted by length together.")
    shuffle: Literal["data", "batches", "none"] = Field(
        "data", description="`data` shuffles sentences, `batches` only the batches within a window, and `none` nothing."
    )
    valid_metrics: list[TextMetric] = Field(
        ["bleu", "chrf", "cross_entropy"],
        min_length=1,
        description="The metrics of each validation. Early stopping uses the first by default.",
    )
    valid_batch_size: int = Field(128, gt=0, description="Sentences validated at once.")
    valid_max_length: int = Field(1_000, gt=1, description="Longer validation sentences are cropped.")
    ctranslate2: bool | None = Field(
        None,
        description="Exports for CTranslate2, and translates with it. By default, this is done where it is possible.",
    )
    marian: MarianFiles = Field(default_factory=MarianFiles)
    betas: tuple[Share, Share] = Field((0.9, 0.98), description="Adam's two decay rates.")
    cost: Literal["mean", "sum"] = Field("sum", description="Take the gradient of the loss's `mean` or `sum`.")
    warmup_updates: int = Field(800, ge=0, description="Raise the rate from zero over so many updates.")
    decay_from_update: int | None = Field(
        800,
        ge=0,
        description="From this update on, the rate falls with the inverse square root of the update; 0 is off.",
    )
    averaging: float = Field(0.999, ge=0, lt=1, description="Decay of the running average of the weights; 0 is off.")

    REQUIREMENTS: ClassVar = ("torch", "sentencepiece")
    SHAPE: ClassVar = (*Layout.model_fields, "branch_scale", "optimizer")
    TAKES: ClassVar = "text"
    EMBEDS: ClassVar = "pieces"
    DATA_DEFAULTS: ClassVar = {"format": "parallel"}
    STARTS_FROM: ClassVar = (".npz",)
    SCORES_ROWS: ClassVar = False
    TAKES_TOP: ClassVar = True

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.embedding_dim % self.heads:
            raise ValueError("embedding_dim should be a multiple of heads")
        layers = self.tied_layers
        if layers and (
            len(layers) != self.decoder_depth
            or any(owner > at + 1 or layers[owner - 1] != owner for at, owner in enumerate(layers))
        ):
            raise ValueError(
                "tied_layers should name, for each decoder layer, itself or an earlier one that names itself"
            )
        if self.batch_tokens and self.workspace_mb:
            raise ValueError("give batch_tokens or workspace_mb, not both")
        if self.embedding_learning_rate:
            raise ValueError("embedding_learning_rate does not apply: all weights share train.learning_rate")
        if self.ctranslate2 and (lack := self.ctranslate2_lacks()):
            raise ValueError(f"ctranslate2 cannot decode with this {lack}")
        return self

    def ctranslate2_lacks(self) -> str | None:
        processing = tuple(text.replace("d", "") for text in (self.preprocess, self.postprocess, self.postprocess_top))
        lacks = {
            "decoder": self.decoder != "self-attention",
            "activation": self.activation == "gelu",  # it would take an approximation
            "word_penalty": self.word_penalty != 0,
            "preprocess and postprocess": processing not in (("", "an", ""), ("n", "a", "n")),
        }
        return next((name for name, is_lacking in lacks.items() if is_lacking), None)

    def requirements(self, exported: Path) -> tuple[str, ...]:
        return (*self.REQUIREMENTS, *["ctranslate2"] * (exported / CTRANSLATE2_FOLDER).exists())

    def idle_settings(self) -> Iterator[tuple[str, str]]:
        if not self.marian.translations:
            yield "model.marian.n_best", "model.marian.translations names no file"
        if not (self.marian.folder or self.marian.keep_best or not self.marian.overwrite):
            yield "model.marian.model", "model.marian.folder names no folder"

    def with_paths(self, absolute: Callable[[str], str]) -> Self:
        files = (
            self.marian.model_copy(update={"folder": absolute(self.marian.folder)})
            if self.marian.folder
            else self.marian
        )
        return self.model_copy(update={"marian": files})

    def watchers(self, learner: Any, folder: Path) -> list[Any]:
        return [import_module(self.module("marian_files")).MarianWatcher(learner, folder)]

    def default_metric(self) -> str:
        return self.valid_metrics[0]

    def check(self, data: DataSettings, settings: TrainSettings) -> None:
        if self.tied in ("all", "source") and not data.vocabulary.is_joint:
            raise ValueError(f"model.tied: {self.tied} needs a joint vocabulary")
        if settings.early_stopping.metric not in (None, *self.valid_metrics):
            raise ValueError("train.early_stopping.metric: should be one of model.valid_metrics")
        if settings.shard_table:
            raise ValueError("train.shard_table: the transformer's embeddings are dense weights")
        if settings.batch_size and (self.batch_tokens or self.workspace_mb):
            raise ValueError("train.batch_size: it counts sentences, in place of model.batch_tokens or workspace_mb")
        if (settings.start_from or "").endswith(".npz") and not data.vocabulary.files:
            raise ValueError("train.start_from: a Marian model needs its vocabularies, in data.vocabulary.files")
