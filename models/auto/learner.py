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
from trainshed.evaluation.calibration import calibrated, needs_calibration
from trainshed.evaluation.metrics import evaluate
from trainshed.evaluation.settings import LatencyBound
from trainshed.models.auto.effort import default_folds, default_members
from trainshed.models.auto.leaderboard import Leaderboard, Standing
from trainshed.models.auto.linear_member import LinearMember
from trainshed.models.auto.network_member import NetworkMember
from trainshed.models.auto.predictor import Blend
from trainshed.models.auto.settings import AutoSettings
from trainshed.models.auto.weighing import Weights, weigh
from trainshed.models.trees.bag import BagLearner
from trainshed.models.trees.folds import Folds
from trainshed.models.trees.learner import TreesLearner, default_leaves
from trainshed.models.trees.settings import TreesSettings
from trainshed.runtime.arrays import named_under, prefixed
from trainshed.runtime.columns.cells import Cells
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.encoding.target import Target
from trainshed.runtime.predictor import FEW_ROWS
from trainshed.training.learner import State
from trainshed.training.losses import mean_loss
from trainshed.training.settings import TrainSettings

log = logging.getLogger(__name__)

_SMALL_TABLE_ROWS = 2_700
_ENOUGH_TO_CALIBRATE = 500
_TIMED_REQUESTS = 100
_HEADROOM = 1.2  # for real cells, and for writing the answer


class AutoLearner(BagLearner):
    stage = "blend"
    most_updates, logs_epochs = 1, False

    def __init__(self, data: Prepared, settings: TrainSettings, model: AutoSettings) -> None:
        sized = data.judged or data
        super().__init__(data, settings, Folds(data, model.folds or default_folds(sized)))
        self._settings, self._latency = settings, model.latency
        self._names: list[str] = list(dict.fromkeys(model.members or default_members(sized)))
        is_on_record = data.record and data.record.logits.keys() >= set(self._names)
        self._record = data.record[~data.record.is_tested] if data.record and is_on_record else None
        self._judged: State = {}
        self._state: State = {}
        self._blend: Blend | None = None

    @cached_property
    def members(self) -> dict[str, BagLearner]:
        """Never built where the blend is restored from a checkpoint."""
        members: dict[str, BagLearner] = {name: self._member(name) for name in self._names}
        for name, member in members.items():
            member.stage, member.logs_epochs = name, False
        return members

    def _member(self, name: str) -> BagLearner:
        if name == "linear":
            return LinearMember(self.data, self._settings, self.folds)
        if name.endswith("network"):
            return NetworkMember(self.data, self._settings, self.folds, is_recent=name == "recent_network")
        rows = len(self.folds.rows)
        judged_rows = len((self.data.judged or self.data).rows("train"))
        extra = TreesSettings(extra_trees=True, leaves=2 * default_leaves(rows) + 16, min_leaf_rows=5, column_share=0.7)
        # Each class takes a tree in every round, so with more of them there have to be fewer rounds.
        rate = (0.04 if judged_rows < _SMALL_TABLE_ROWS else 0.08) * float(
            np.clip(len(self.target.classes) / 2, 1, 2.5)
        )
        rated = self._settings.model_copy(update={"learning_rate": rate})
        trees = TreesLearner(self.data, rated, extra if name == "extra_trees" else TreesSettings(), self.folds)
        trees.default_epochs, trees.default_patience = 32, 2
        trees.sees_trend = name == "extra_trees"  # a trend may be real or a passing spell, so a blend has both views
        return trees

    def earlier_stages(self) -> Sequence[BagLearner]:
        return list(self.members.values())

    def follow(self, target: Target, state: State, test_scores: Floats) -> None:
        super().follow(target, state, test_scores)
        self._judged, self._names = state, list(named_under("weight", state))

    def batch(self, seed: int, epoch: int, position: int) -> Rows:
        return self.folds.held_rows

    def step(self, batch: Rows, seed: int) -> float:
        self._blend = None
        if self._judged:
            weights = {name: float(weight) for name, weight in named_under("weight", self._judged).items()}
            self._state = self._arrays(weights) | {"leaderboard": self._judged["leaderboard"]}
            return 0.0
        logits = {name: member.held_logits() for name, member in self.members.items()}
        wanted = chosen = self._weighed(logits, self._names)
        if self._latency:
            chosen = self._quick_enough(logits, wanted, self._latency)
        # Those without a weight stay on record, since their turn may come.
        benched = dict.fromkeys(self._names, 0.0) if self.data.contents.is_valid_later else {}
        self._state = self._arrays(benched | chosen) | {"held": (held := self._blended(logits, chosen))}
        board = self._leaderboard(logits, wanted, chosen)
        self._state["leaderboard"] = np.frombuffer(board.model_dump_json().encode(), np.uint8)
        for name, shown, *_, weight in board.table()[1:]:
            log.info("Held-out %s of %s: %s%s", board.metric, name, shown, weight and f"; weight: {weight}")
        return self._loss(held)

    def _leaderboard(self, logits: dict[str, Floats], wanted: Weights, chosen: Weights) -> Leaderboard:
        metric, record, target = self.stopping_metric, self._record, self.target
        figures = {name: self.metrics_of(found, self.folds.held_rows)[metric.name] for name, found in logits.items()}
        standings = {
            name: Standing(figure=figures[name], weight=chosen.get(name, 0), is_too_slow=name in wanted.keys() - chosen)
            for name in sorted(figures, key=lambda name: -metric.sign * figures[name])
        }
        for name, found in record.logits_for(target).items() if record else ():
            if record and name in standings:
                standings[name].record = evaluate(target, target.scores(found), record.labels, record.weights)[
                    metric.name
                ]
        figure, rows = self.validate()[metric.name], len(record) if record else 0
        return Leaderboard(
            metric=metric.name, folds=self.folds.count, figure=figure, members=standings, record_rows=rows
        )

    def _weighed(self, logits: dict[str, Floats], names: Sequence[str]) -> Weights:
        rows, target, contents = self.folds.held_rows, self.target, self.data.contents
        # How sharp a model should be on one later period says little about the next.
        may_rescale = contents.is_valid_random and bool(target.classes)
        weights = weigh(
            {name: logits[name] for name in names}, rows.labels, rows.weights.astype(np.float64), target, may_rescale
        )
        if not contents.is_valid_later:
            return weights
        # Filling a gap in the past is not forecasting, so this counts for half, and only until there is a record.
        usual = {name: (weights.get(name, 0) + 1 / len(names)) / 2 for name in names}
        if not (record := self._record):
            return usual
        past = record.logits_for(target)
        return weigh(
            {name: past[name] for name in names}, record.labels, record.weights, target, bool(target.classes), usual
        )

    def calibrated_target(self) -> Target:
        """Errors on later rows are larger than those in a gap of the past, and are the ones that callers meet."""
        record = self._record
        if self._judged or not record or len(record) < _ENOUGH_TO_CALIBRATE or not needs_calibration(self.target):
            return super().calibrated_target()
        weights = {name: float(weight) for name, weight in named_under("weight", self._state).items()}
        return calibrated(
            self.target, self._blended(record.logits_for(self.target), weights), record.labels, record.weights
        )

    def _bias(self, weights: Weights) -> Floats:
        return self.target.objective.constant_logits(self.target) * (1 - sum(weights.values()))

    def _blended(self, logits: dict[str, Floats], weights: Weights) -> Floats:
        return np.asarray(self._bias(weights) + sum(weight * logits[name] for name, weight in weights.items()))

    def _loss(self, logits: Floats) -> float:
        rows, target = self.folds.held_rows, self.target
        labels = target.standardised(rows.labels)
        return mean_loss(target.objective, logits, labels, rows.weights / self.mean_weight)[0]

    def _arrays(self, weights: Weights) -> State:
        arrays = self.folds.flattener.arrays() | {"bias": self._bias(weights)}
        for name, weight in weights.items():
            member = self.members[name]
            own = member.forest_arrays() if isinstance(member, TreesLearner) else member.weights()
            arrays |= prefixed(name, own) | {f"weight.{name}": np.array(weight)}
        return arrays

    def _quick_enough(self, logits: dict[str, Floats], wanted: Weights, bound: LatencyBound) -> Weights:
        """The best blend within the bound, or else the quickest, which the gate then judges."""
        subsets = (names for size in range(len(self._names)) for names in combinations(self._names, size + 1))
        blends = {tuple(found): found for found in (self._weighed(logits, names) for names in subsets)}
        timed: list[tuple[float, int, Weights]] = []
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
        if self.data.record:
            self.data.record.write(folder)
        Leaderboard.model_validate_json(self._state["leaderboard"].tobytes()).write(folder)


def _timed(request: Callable[[], object], bound: LatencyBound) -> float:
    return bound.of(lambda: 1_000 * timeit(request, number=1), max(_TIMED_REQUESTS // bound.rows, 5))


make_learner = AutoLearner
