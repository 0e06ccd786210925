"""Training the default model: the towers first, and then the ranker on events that no source has seen."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainshed.models.recommender.blend import (
    SIGNALS,
    BlendEngine,
    Sources,
    TowerEngine,
    TowerInputs,
    make_ranker,
    matrix_of,
    rating_terms,
    standardised,
)
from trainshed.models.recommender.engine import Engine
from trainshed.models.recommender.evaluation import TOP, relevant
from trainshed.models.recommender.factors import fit_items
from trainshed.models.recommender.lookups import Segments, Sums, Users
from trainshed.models.recommender.neighbours import fit_neighbours
from trainshed.models.recommender.networks import Towers, apply
from trainshed.models.recommender.runs import Runs
from trainshed.models.recommender.search import Float32s, Items, is_seen
from trainshed.models.recommender.stage import Setting, StageLearner
from trainshed.runtime.columns.hashing import mix, unit_interval
from trainshed.runtime.encoding.events import KNOWN, NEW, TRAINED, Events
from trainshed.runtime.errors import InputError
from trainshed.runtime.torch.tensors import to_device
from trainshed.training.distributed.process_group import ProcessGroup
from trainshed.training.learner import State
from trainshed.training.torch.table import TablePlan

_RUN_LENGTH = 64
_EMBEDDING_SPREAD = 0.05
_EMBEDDING_RATE = 0.05
_FORGOTTEN_SHARE = 0.1  # of runs, whose user is known by attributes alone, as a new one is

_RANKERS_SHARE = 0.15
_RANKERS_MOST_USERS = 10_000
_RANKER_BATCH_USERS = 32
_USERS_AT_ONCE = 500
_RATING_RIDGE = 30.0


@dataclass
class Division:
    """The training events: those kept for the ranker, and the rest. Hashes decide, so a warm start agrees."""

    for_sources: Events
    for_ranker: Events

    @classmethod
    def of(cls, setting: Setting) -> "Division":
        events = setting.catalogue.events.on(TRAINED)
        sizes = np.diff(events.starts)
        is_chosen = (
            unit_interval(mix(np.arange(len(sizes), dtype=np.uint64))) * np.count_nonzero(sizes) < _RANKERS_MOST_USERS
        )
        is_kept = np.repeat(is_chosen, sizes)
        pairs = events.users[is_kept].astype(np.uint64) << np.uint64(32) | events.items[is_kept].astype(np.uint64)
        is_kept[is_kept] = unit_interval(mix(pairs)) < _RANKERS_SHARE
        if is_kept.all() or not is_kept.any():
            raise InputError(f"data.train: {len(is_kept)} training events are too few to learn from")
        return cls(events.where(~is_kept), events.where(is_kept))


@dataclass
class TowerBatch:
    users: Sums
    items: Sums
    user_places: Tensor  # of each event that is to be guessed
    item_places: Tensor
    log_counts: Tensor  # of each item among those
    size: int

    def __len__(self) -> int:
        return self.size

    @property
    def terms(self) -> int:
        return len(self.user_places)

    @property
    def divisible(self) -> int:
        return self.users.size

    def __getitem__(self, users: slice) -> "TowerBatch":
        """Their rivals are still all of the batch's items."""
        chosen = torch.arange(users.start, users.stop, device=self.user_places.device)
        events = ((self.user_places >= users.start) & (self.user_places < users.stop)).nonzero()[:, 0]
        places = self.user_places[events] - users.start, self.item_places[events]
        return TowerBatch(self.users.of_owners(chosen), self.items, *places, self.log_counts, len(events))

    def all_ids(self) -> Tensor:
        return torch.cat([self.users.ids, self.items.ids])


class TowerLearner(StageLearner):
    """From half of a run of a user's events, tell the other half from the rest of the batch's items."""

    def __init__(self, setting: Setting, division: Division) -> None:
        super().__init__(setting)
        width, self._inputs, events = setting.model.embedding_dim, TowerInputs(setting.catalogue), division.for_sources
        self.sizes = self._inputs.sizes
        self.start(
            setting.train,
            setting.model,
            lambda: Towers(width),
            TablePlan(sum(self.sizes), width, lambda rows: rows.normal_(0, _EMBEDDING_SPREAD)),
            _EMBEDDING_RATE,
        )
        self._popularity = setting.popularity(events)
        # A warm start goes over those users who have a new event, with all that they have met.
        is_active = np.diff(setting.catalogue.events.on([NEW]).starts) > 0
        active = events.where(np.repeat(is_active, np.diff(events.starts)))
        events = active if len(active.items) else events
        usual_batch = int(np.clip(2 ** np.round(np.log2(len(events.items) / 64)), 256, 4_096))
        self._runs = Runs(events, setting.train.batch_size or usual_batch, _RUN_LENGTH)
        self.steps_per_epoch = self._runs.steps_per_epoch

    def batch(self, seed: int, epoch: int, position: int) -> TowerBatch:
        users, runs, places = self._runs.batch(seed, epoch, position)
        met, random = self._runs.events.items[places], np.random.default_rng([seed, epoch, position])
        is_given = (random.random(len(met)) < 0.5) & (random.random(len(users)) >= _FORGOTTEN_SHARE)[runs]
        is_given[0] = False
        items, item_places, counts = np.unique(met[~is_given], return_inverse=True, return_counts=True)
        attributes = self.setting.catalogue.users.rows[users]
        return TowerBatch(
            self._inputs.users(runs[is_given], met[is_given], attributes).to(self.device),
            self._inputs.items(items).to(self.device),
            to_device(runs[~is_given], self.device),
            to_device(item_places, self.device),
            to_device(np.log(counts, dtype=np.float32), self.device),
            len(met),
        )

    def loss(self, batch: TowerBatch, looked_up: Tensor) -> Tensor:
        """The rivals are drawn by popularity, which the model's own term for popularity cancels."""
        users, items = looked_up.split([len(batch.users.ids), len(batch.items.ids)])
        users, items = self.network(batch.users.pool(users)), batch.items.pool(items)
        rivals = torch.logsumexp((users @ items.T).float() + batch.log_counts, dim=1)
        positives = torch.linalg.vecdot(
            users.index_select(0, batch.user_places), items.index_select(0, batch.item_places)
        )
        return (rivals.index_select(0, batch.user_places) - positives).mean()  # type: ignore[no-any-return]

    def engine(self, is_final: bool) -> TowerEngine:
        popularity = self.setting.popularity(self.setting.catalogue.events.on(KNOWN)) if is_final else self._popularity
        return TowerEngine(*self.trained(), self._inputs, popularity, self.setting.model.candidates)

    def rating_metrics(self, engine: Engine) -> dict[str, float]:
        return {}


@dataclass
class Candidates:
    items: Items
    signals: Float32s  # [users, candidates, signals and the predicted rating]

    @classmethod
    def of(cls, engine: BlendEngine, users: Users, count: int, process_group: ProcessGroup) -> "Candidates":
        users = users[np.arange(len(users))[process_group.share(len(users))]]
        items = np.zeros((len(users), 2 * count), np.int64)
        signals = np.zeros((*items.shape, SIGNALS + 1), np.float32)
        for start in range(0, len(users), _USERS_AT_ONCE):
            places = np.arange(start, min(start + _USERS_AT_ONCE, len(users)))
            found = -np.sort(-engine.recall(group := users[places], count), axis=1)[:, : 2 * count]
            items[places] = found
            found_signals = engine.signals(group, np.nonzero(found)[0], found[found > 0])
            signals[start : start + len(places)][found > 0] = engine.with_rating(found_signals)
        return cls(process_group.joined(items), process_group.joined(signals))


@dataclass
class ListBatch:
    signals: Tensor
    is_candidate: Tensor
    is_relevant: Tensor

    def __len__(self) -> int:
        return len(self.signals)

    def __getitem__(self, users: slice | Tensor) -> "ListBatch":
        return ListBatch(*(tensor[users] for tensor in vars(self).values()))

    def all_ids(self) -> Tensor:
        return self.signals.new_zeros(0, dtype=torch.int32)


class RankerLearner(StageLearner):
    """A softmax over each user's candidates. All that precedes the network is worked out once the towers are done."""

    earlier_stage: TowerLearner

    def __init__(self, setting: Setting) -> None:
        self._division = Division.of(setting)
        super().__init__(setting, TowerLearner(setting, self._division))
        self.sizes = Segments(0, 0, 0, 0)
        self.start(setting.train, setting.model, lambda: make_ranker(setting.model.layers), TablePlan())
        self._teachers = np.flatnonzero(np.diff(self._division.for_ranker.starts)).astype(np.int32)
        self.steps_per_epoch = math.ceil(len(self._teachers) / _RANKER_BATCH_USERS)
        self._rating_weights: Float32s | None = None

    def _blend(self, events: Events, is_final: bool) -> BlendEngine:
        model, items = self.setting.model, len(self.setting.catalogue.items)
        sources = Sources(
            fit_neighbours(matrix_of(events, np.ones_like(events.labels), items), model.neighbours, model.ease_l2),
            fit_items(matrix_of(events, standardised(events.labels, self.target), items))
            if self.target.column
            else None,
        )
        weights = np.zeros(SIGNALS + 2, np.float32) if self._rating_weights is None else self._rating_weights
        return BlendEngine(
            self.earlier_stage.engine(is_final), sources, self.average, weights, self.target, model.candidates
        )

    def _users(self, numbers: NDArray[np.int32]) -> Users:
        return Users.of(numbers, self.setting.catalogue, self._division.for_sources.of_users(numbers))

    @cached_property
    def _practice(self) -> BlendEngine:
        """Over the events that are not the ranker's, with a ridge regression of those that are for the ratings."""
        engine, taught = self._blend(self._division.for_sources, is_final=False), self._division.for_ranker
        if self.target.column:
            blocks = []
            for numbers in np.array_split(self._teachers, -(-len(self._teachers) // _USERS_AT_ONCE)):
                history = taught.of_users(numbers)
                blocks.append(
                    engine.signals(self._users(numbers), history.users.astype(np.int64), history.items.astype(np.int64))
                )
            terms = rating_terms(np.concatenate(blocks)).astype(np.float64)
            plain = np.isin(np.arange(terms.shape[1]), [4, 5, 6]) * 1.0  # biases and factors, to fall back on
            errors = standardised(taught.labels, self.target) - terms @ plain
            normal = terms.T @ terms + _RATING_RIDGE * np.eye(len(plain))
            engine.rating_weights = (plain + np.linalg.solve(normal, terms.T @ errors)).astype(np.float32)
        self._rating_weights = engine.rating_weights
        return engine

    @cached_property
    def _lessons(self) -> ListBatch:
        found = Candidates.of(
            self._practice, self._users(self._teachers), self.setting.model.candidates, self.process_group
        )
        wanted = relevant(self._division.for_ranker, self.target).of_users(self._teachers)
        arrays = found.signals, found.items > 0, is_seen(found.items, wanted)
        return ListBatch(*(torch.from_numpy(array).to(self.device) for array in arrays))

    @cached_property
    def _exam(self) -> tuple[Candidates, dict[str, float]]:
        users = self.setting.users(self.setting.trial.users, TRAINED)
        ratings = self.rating_metrics(self._practice) if self.target.column else {}
        return Candidates.of(self._practice, users, self.setting.model.candidates, self.process_group), ratings

    def batch(self, seed: int, epoch: int, position: int) -> ListBatch:
        order = np.random.default_rng([seed, epoch]).permutation(len(self._teachers))
        return self._lessons[to_device(order[position * _RANKER_BATCH_USERS :][:_RANKER_BATCH_USERS], self.device)]

    def loss(self, batch: ListBatch, looked_up: Tensor) -> Tensor:
        chances = self.network(batch.signals).float().masked_fill(~batch.is_candidate, -1e4).log_softmax(dim=1)
        counts = batch.is_relevant.sum(dim=1).clamp(min=1)
        return -((chances * batch.is_relevant).sum(dim=1) / counts.sqrt()).mean()  # type: ignore[no-any-return]

    def validate(self) -> dict[str, float]:
        found, ratings = self._exam
        scores = np.where(found.items > 0, apply(self.average, found.signals), -np.inf)
        best = np.argsort(-scores, axis=1, kind="stable")[:, :TOP]
        top = np.take_along_axis(found.items, best, axis=1)
        return self.setting.trial.metrics(np.pad(top, [(0, 0), (0, TOP - top.shape[1])])) | ratings

    def engine(self, is_final: bool) -> BlendEngine:
        if self._rating_weights is None:
            self._rating_weights = self._practice.rating_weights
        return self._blend(self.setting.catalogue.events.on(KNOWN), is_final)

    def state(self) -> State:
        weights = self._practice.rating_weights if self._rating_weights is None else self._rating_weights
        return super().state() | {"rating_weights": weights}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._rating_weights = np.array(state["rating_weights"])
        for name in ("_practice", "_lessons", "_exam"):
            vars(self).pop(name, None)
