import logging
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import BeforeValidator, Field

from trainshed.data.settings import DataSettings
from trainshed.models.auto.leaderboard import Leaderboard
from trainshed.models.family import Family
from trainshed.models.tabular_family import ASKED, TabularFamily, refuse
from trainshed.models.trees.settings import NOT_FOR_TREES
from trainshed.runtime.settings import as_list
from trainshed.training.settings import TrainSettings

if TYPE_CHECKING:
    from trainshed.data.prepare.prepared import Prepared
    from trainshed.training.learner import PipelineLearner

log = logging.getLogger(__name__)

Member = Literal["linear", "trees", "extra_trees", "network", "recent_network"]


class AutoSettings(TabularFamily):
    family: Literal["auto"] = "auto"
    members: Annotated[list[Member], BeforeValidator(as_list)] = Field(
        [], description="Some of `linear`, `trees`, `extra_trees`, `network` and, with `data.time`, `recent_network`."
    )
    folds: int | None = Field(None, gt=0, le=20, description="Models in each member's bag: 5, or fewer on more rows.")

    REQUIREMENTS: ClassVar = ("lightgbm",)
    SHAPE: ClassVar = ("members", "folds")
    CONTINUES: ClassVar = False
    TREND: ClassVar = "always"  # some members do without, and their record decides

    def check(self, data: DataSettings, settings: TrainSettings) -> None:
        if self.members or self.folds:
            super().check(data, settings)
        if settings.device.startswith("cuda") and self.members and not any("network" in name for name in self.members):
            raise ValueError("train.device: of the members, only the networks run on a GPU")
        if "recent_network" in self.members and (not data.time or data.valid or data.split.valid_from):
            raise ValueError("model.members: recent_network needs data.time, without data.valid or cut-off dates")
        refuse(
            settings,
            {*NOT_FOR_TREES, "learning_rate", "snapshots"},
            "it is for a single family; name one as model.family",
        )

    def preload(self) -> None:
        # Before LightGBM, or numba would take that one's OpenMP, and fight torch's for the cores.
        import_module("torch")
        super().preload()

    def learner(self, data: "Prepared", settings: TrainSettings) -> "PipelineLearner":
        if self.continues_on(data.judged or data):
            log.info("The data has %s, so auto trains a single family", self._against_a_blend(data.judged or data))
            return self._single(data.folder).learner(data, settings)
        return super().learner(data, settings)

    def continues_on(self, data: "Prepared") -> bool:
        return not (self.members or self.folds) and bool(self._against_a_blend(data))

    def _against_a_blend(self, data: "Prepared") -> str | None:
        reason: str | None = import_module(self.module("effort")).against_a_blend(data)
        return reason

    def as_exported(self, folder: Path) -> Family:
        return self if (folder / Leaderboard.FILE).exists() else self._single(folder)

    def _single(self, folder: Path) -> Family:
        """`folder` has the encoder."""
        family: type[TabularFamily] = import_module(self.module("effort")).single_family(folder)
        asked = self.model_dump(include={*ASKED})
        return family(**asked).serving(self._decision, self._latency)

    def report_tables(self, folder: Path) -> dict[str, list[list[str]]]:
        return {"Leaderboard": Leaderboard.read(folder).table()}
