"""What the learners of all stages share: the catalogue, validation by ranking, and the export."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from trainshed.data.files import Split
from trainshed.data.prepare.prepared import Prepared
from trainshed.data.prepare.profile import Profile, thinned
from trainshed.evaluation.metrics import METRICS, evaluate
from trainshed.models.recommender.engine import Engine, Popularity
from trainshed.models.recommender.evaluation import TOP, Trial
from trainshed.models.recommender.lookups import Segments, Users, segment_starts
from trainshed.models.recommender.predictor import rate_pairs
from trainshed.models.recommender.settings import RecommenderSettings
from trainshed.runtime.arrays import named_under, prefixed, save_arrays
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.events import KNOWN, NEW, TESTED, TRAINED, VALIDATED, Catalogue, Events, Numbering
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.predictor import WEIGHTS_FILE
from trainshed.runtime.torch.predictor import Architecture
from trainshed.training.learner import PipelineLearner, State
from trainshed.training.settings import Period, TrainSettings
from trainshed.training.torch.trainer import GradientTrainer

_VALIDATED_USERS = 2_000
_VALIDATED_PAIRS = 30_000
_SMALL = 1_000_000  # events, below which an epoch is cheap and its validation noisy


@dataclass
class Setting:
    """One run's data and settings, shared by its stages."""

    data: Prepared
    train: TrainSettings
    model: RecommenderSettings

    def __post_init__(self) -> None:
        self.catalogue = Catalogue.read(self.data.folder)
        self.target = self.data.encoder.features.target
        self.numbering = Numbering(self.data.encoder)

    @cached_property
    def trial(self) -> Trial:
        return Trial.of(self.catalogue, VALIDATED, self.target, _VALIDATED_USERS)

    @cached_property
    def validated_pairs(self) -> Rows:
        return thinned(self.data.rows("valid"), _VALIDATED_PAIRS)

    def popularity(self, events: Events) -> Popularity:
        counts = np.bincount(events.items, minlength=len(self.catalogue.items))
        return Popularity(counts.astype(np.float32), self.catalogue)

    def users(self, numbers: np.ndarray, splits: tuple[int, ...]) -> Users:
        return Users.of(numbers, self.catalogue, self.catalogue.events.of_users(numbers).on(splits))


class StageLearner(GradientTrainer, PipelineLearner, ABC):
    """A subclass is one stage's network. The last stage's learner has the first as its earlier stage."""

    sizes: Segments

    def __init__(self, setting: Setting, earlier_stage: "StageLearner | None" = None) -> None:
        self.setting, self.data, self.target = setting, setting.data, setting.target
        self.earlier_stage: StageLearner | None = earlier_stage
        self.stage = "rank" if earlier_stage else "recall"
        self.stopping_metric = METRICS[setting.train.early_stopping.metric or setting.model.default_metric()]
        is_small = np.count_nonzero(setting.catalogue.events.splits == NEW) < _SMALL
        self.default_epochs, self.default_patience = (40, 6) if is_small else (10, 2)
        self.default_validation_period = Period(1, "epoch")
        self.stops_on_relapse = False
        self._final: Engine | None = None

    @abstractmethod
    def engine(self, is_final: bool) -> Engine:
        """As it stands. The final one also knows the validation events."""

    def trained(self) -> tuple[nn.Module, Tensor]:
        return self.average, self.embeddings.whole()

    def step(self, batch: Any, seed: int) -> Tensor | float:
        self._final = None
        return super().step(batch, seed)

    def _rated(self, engine: Engine, rows: Rows, splits: tuple[int, ...]) -> Floats:
        users, items = self.setting.numbering.numbers[rows.ids[self.process_group.share(len(rows))]].T
        return self.process_group.joined(
            rate_pairs(engine, lambda numbers: self.setting.users(numbers, splits), users, items)
        )

    def validate(self) -> dict[str, float]:
        engine, trial = self.engine(is_final=False), self.setting.trial
        local = self.setting.users(trial.users[self.process_group.share(len(trial.users))], TRAINED)
        return trial.metrics(self.process_group.joined(engine.top(local, TOP)[0])) | self.rating_metrics(engine)

    def rating_metrics(self, engine: Engine) -> dict[str, float]:
        rows = self.setting.validated_pairs
        return evaluate(self.target, self._rated(engine, rows, TRAINED), rows.labels, np.ones(len(rows)))

    def final_engine(self) -> Engine:
        self._final = self._final or self.engine(is_final=True)
        return self._final

    def scores(self, split: Split) -> Floats:
        return self._rated(self.final_engine(), self.data.rows(split), KNOWN)

    def earlier_stages(self) -> "list[StageLearner]":
        return [self.earlier_stage] if self.earlier_stage else []

    def state(self) -> State:
        first = self.earlier_stage
        earlier = prefixed(first.stage, first.state()) if first else {}
        return super().state() | {"segments": np.array(self.sizes)} | earlier

    def restore(self, state: State) -> None:
        """The ids that the state lacks keep their starting vectors."""
        if self.earlier_stage and (earlier := named_under(self.earlier_stage.stage, state)):
            self.earlier_stage.restore(earlier)
        spans = zip(segment_starts(self.sizes), state["segments"], strict=True)
        self.restore_into(state, np.concatenate([np.arange(start, start + size) for start, size in spans]))
        self._final = None

    def weights(self) -> State:
        engine = self.final_engine()
        return engine.arrays() | {"popularity": engine.popularity.counts}

    def export(self, folder: Path) -> None:
        catalogue = self.setting.catalogue
        if self.data.contents.has_test_files:  # they stay fit to test with
            catalogue = replace(catalogue, events=catalogue.events.where(catalogue.events.splits != TESTED))
        catalogue.write(folder)
        self.data.encoder.write(folder)
        Profile.read(self.data.folder).write(folder)
        shape = {"architecture", "embedding_dim", "layers", "top_rating", "candidates"}
        Architecture(arguments=self.setting.model.model_dump(include=shape)).write(folder)
        save_arrays(
            {name: np.ascontiguousarray(array) for name, array in self.weights().items()}, folder / WEIGHTS_FILE
        )
