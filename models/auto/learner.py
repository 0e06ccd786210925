"""Each member trains as a stage of its own. The last stage is one update, which weighs them."""

import logging
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import combinations
from pathlib import Path
from timeit import timeit

import numpy as np
import pyarrow as pa

from trainshed.data.prepare.prepared import Prepared
from trainshed.evaluation.settings import LatencyBound
from trainshed.models.auto.effort import default_folds, default_members
from trainshed.models.auto.leaderboard import Leaderboard, Standing
from trainshed.models.auto.linear_member import LinearMember
from trainshed.models.auto.network_member import NetworkMember
from trainshed.models.auto.predictor import Blend
from trainshed.models.auto.settings import AutoSettings, Member
from trainshed.models.auto.weighing import weigh
from trainshed.models.trees.bag import BagLearner
from trainshed.models.trees.folds import Folds
from trainshed.models.trees.learner import TreesLearner, default_leaves
from trainshed.models.trees.settings import TreesSettings
from trainshed.runtime.arrays import prefixed
from trainshed.runtime.columns.cells import Cells
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.predictor import FEW_ROWS
from trainshed.training.learner import State
from trainshed.training.losses import mean_loss
from trainshed.training.settings import TrainSettings

log = logging.getLogger(__name__)

_SMALL_TABLE_ROWS = 3_000
_TIMED_REQUESTS = 100
_HEADROOM = 1.2  # for real cells, and for writing the answer


class AutoLearner(BagLearner):
    stage = "blend"
    most_updates, logs_epochs = 1, False

    def __init__(self, data: Prepared, settings: TrainSettings, model: AutoSettings) -> None:
        super().__init__(data, settings, Folds(data, model.folds or default_folds(data)))
        self._settings, self._latency = settings, model.latency
        self._names = list(dict.fromkeys(model.members or default_members(data)))
        self._state: State = {}
        self._blend: Blend | None = None

    @cached_property
    def members(self) -> dict[str, BagLearner]:
        """Never built where the blend is restored from a checkpoint."""
        members: dict[str, BagLearner] = {name: self._member(name) for name in self._names}
        for name, member in members.items():
            member.stage, member.logs_epochs = name, False
        return members

    def _member(self, name: Member) -> BagLearner:
        if name in ("linear", "network"):
            return (LinearMember if name == "linear" else NetworkMember)(self.data, self._settings, self.folds)
        rows = len(self.folds.rows)
        extra = TreesSettings(extra_trees=True, leaves=2 * default_leaves(rows) + 16, min_leaf_rows=5, column_share=0.7)
        # Each class takes a tree in every round, so with more of them there have to be fewer rounds.
        rate = (0.04 if rows < _SMALL_TABLE_ROWS else 0.08) * float(np.clip(len(self.target.classes) / 2, 1, 2.5))
        rated = self._settings.model_copy(update={"learning_rate": rate})
        trees = TreesLearner(self.data, rated, extra if name == "extra_trees" else TreesSettings(), self.folds)
        trees.default_epochs, trees.default_patience = 32, 2
        return trees

    def earlier_stages(self) -> Sequence[BagLearner]:
        return list(self.members.values())

    def batch(self, seed: int, epoch: int, position: int) -> Rows:
        return self.folds.held_rows

    def step(self, batch: Rows, seed: int) -> float:
        logits = {name: member.held_logits() for name, member in self.members.items()}
        wanted = chosen = self._weighed(logits, self._names)
        if self._latency:
            chosen = self._quick_enough(logits, wanted, self._latency)
        self._state = self._arrays(chosen) | {"held": (held := self._blended(logits, chosen))}
        self._blend, metric = None, self.stopping_metric
        figures = {name: member.validate()[metric.name] for name, member in self.members.items()}
        standings = {
            name: Standing(figure=figures[name], weight=chosen.get(name, 0), is_too_slow=name in wanted.keys() - chosen)
            for name in sorted(figures, key=lambda name: -metric.sign * figures[name])
        }
        figure = self.validate()[metric.name]
        board = Leaderboard(metric=metric.name, folds=self.folds.count, figure=figure, members=standings)
        self._state["leaderboard"] = np.frombuffer(board.model_dump_json().encode(), np.uint8)
        for name, shown, weight in board.table()[1:]:
            log.info("Held-out %s of %s: %s%s", metric.name, name, shown, weight and f"; weight: {weight}")
        return self._loss(held)

    def _weighed(self, logits: dict[str, Floats], names: Sequence[str]) -> dict[str, float]:
        # How sharp a model should be on one later period says little about the next.
        may_rescale = self.data.contents.is_valid_random and bool(self.target.classes)
        return weigh({name: logits[name] for name in names}, self.folds.held_rows, self.target, may_rescale)

    def _bias(self, weights: dict[str, float]) -> Floats:
        return self.target.objective.constant_logits(self.target) * (1 - sum(weights.values()))

    def _blended(self, logits: dict[str, Floats], weights: dict[str, float]) -> Floats:
        return np.asarray(self._bias(weights) + sum(weight * logits[name] for name, weight in weights.items()))

    def _loss(self, logits: Floats) -> float:
        rows, target = self.folds.held_rows, self.target
        labels = target.standardised(rows.labels)
        return mean_loss(target.objective, logits, labels, rows.weights / self.mean_weight)[0]

    def _arrays(self, weights: dict[str, float]) -> State:
        arrays = self.folds.flattener.arrays() | {"bias": self._bias(weights)}
        for name, weight in weights.items():
            member = self.members[name]
            own = member.forest_arrays() if isinstance(member, TreesLearner) else member.weights()
            arrays |= prefixed(name, own) | {f"weight.{name}": np.array(weight)}
        return arrays

    def _quick_enough(
        self, logits: dict[str, Floats], wanted: dict[str, float], bound: LatencyBound
    ) -> dict[str, float]:
        """The best blend within the bound, or else the quickest, which the gate then judges."""
        subsets = (names for size in range(len(self._names)) for names in combinations(self._names, size + 1))
        blends = {tuple(found): found for found in (self._weighed(logits, names) for names in subsets)}
        timed: list[tuple[float, int, dict[str, float]]] = []
        left = bound.max_ms / _HEADROOM - self._encoding_ms(bound)
        for weights in [wanted, *sorted(blends.values(), key=lambda found: self._loss(self._blended(logits, found)))]:
            timed.append((self._milliseconds(self._arrays(weights), bound), len(timed), weights))
            if timed[-1][0] <= left:
                return weights
        return min(timed)[2]

    def _encoding_ms(self, bound: LatencyBound) -> float:
        columns = {name: [cell] * bound.rows for name, cell in self.encoder.features.example.items()}
        encode_few = self.encoder.encode_few if bound.rows <= FEW_ROWS else lambda columns: None
        return _timed(lambda: encode_few(columns) or self.encoder.encode(Cells(pa.table(columns))), bound)

    def _milliseconds(self, arrays: State, bound: LatencyBound) -> float:
        """The median, since a tail is the machine's, and would rank blends by chance."""
        blend, rows, random = Blend(arrays), self.folds.held_rows, np.random.default_rng(0)
        usual = bound.model_copy(update={"percentile": 50})
        return _timed(lambda: blend(rows[random.integers(len(rows), size=bound.rows)]), usual)

    def held_logits(self) -> Floats:
        return self._state["held"]

    def logits(self, rows: Rows) -> Floats:
        self._blend = self._blend or Blend(self._state)
        return self._blend(rows)

    def state(self) -> State:
        return self._state

    def restore(self, state: State) -> None:
        self._state, self._blend = dict(state), None
        vars(self).pop("members", None)  # the blend has all that it needs of them

    def weights(self) -> State:
        return {name: array for name, array in self._state.items() if name not in ("held", "leaderboard")}

    def export(self, folder: Path) -> None:
        super().export(folder)
        Leaderboard.model_validate_json(self._state["leaderboard"].tobytes()).write(folder)


def _timed(request: Callable[[], object], bound: LatencyBound) -> float:
    return bound.of(lambda: 1_000 * timeit(request, number=1), max(_TIMED_REQUESTS // bound.rows, 5))


make_learner = AutoLearner
