"""A step is one round: shards train from one model, each on its share of the round's rows, and are merged."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainshed.data.prepare.prepared import Prepared
from trainshed.data.prepare.profile import thinned
from trainshed.models.linear.kernel import Examples, train_rows, value_scales
from trainshed.models.linear.layout import layout
from trainshed.models.linear.optimizer import Float32s, Optimizer, make_rule
from trainshed.models.linear.predictor import linear_logits
from trainshed.models.linear.readable import write_readable
from trainshed.models.linear.settings import LinearSettings
from trainshed.models.linear.strategy import Model, Strategy
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.errors import Diverged, InputError, listing
from trainshed.runtime.parallel import ordered_map
from trainshed.runtime.user_code import check_methods, load_class, source_of
from trainshed.training.learner import State
from trainshed.training.losses import shape_of
from trainshed.training.settings import Period, TrainSettings
from trainshed.training.shuffle import Shuffler
from trainshed.training.tabular import TabularLearner

_LEARNING_RATE = 0.05
_DUAL_ADAGRAD_RATE = 0.3  # a small one would also hold every weight near zero
_TEXT_SCALE, _RARITY_POWER = 0.4, 1.5
_LEAST_ROUNDS = 20
_SHARD_ROWS = 65_536
_WEIGHTS_PER_SHARD_ROW = 8  # at most, so that copying and merging stay a small part of a round
_MOST_CALIBRATED_LOGITS = 1_000_000
_TRAINING_ROWS_PER_VALIDATED = 10


@dataclass
class Round:
    shards: list[NDArray[np.int64]]  # the positions of each one's rows; none is empty
    size: int  # before any were dropped
    ends_iteration: int | None

    def __len__(self) -> int:
        return self.size


class LinearLearner(TabularLearner):
    def __init__(self, data: Prepared, settings: TrainSettings, model: LinearSettings) -> None:
        super().__init__(data, settings)
        model.check_task(self.target.task)
        self._model = model
        strategy = load_class(model.strategy, Strategy) if model.strategy else Strategy
        if model.strategy:
            check_methods(strategy, Strategy, model.strategy)
        self._strategy: Strategy = strategy()
        self._first_id = layout(len(self.encoder.features.numeric))[1]
        self._keep = self._keep_probabilities()
        self._examples = self._read_examples()
        self._needs_calibration = bool(self.target.classes) and model.loss_for(self.target.task) != "logistic"
        self._calibration: Floats | None = None
        self._finished: Float32s | None = None

        batch = settings.batch_size or _positive(self._strategy.mini_batch_size(), "mini_batch_size")
        rule = make_rule(model, self.target.objective, settings.learning_rate or self._default_rate(), batch)
        self.optimizer = Optimizer(model, rule, self._first_id + len(self.encoder.vocabulary), self.target.outputs)
        start = Model(self.optimizer.weights(), self.encoder)
        start.weights[0] = 0 if self._needs_calibration else self.target.objective.constant_logits(self.target)
        self._strategy.initial_model(start)
        self._adopt(self.process_group.array_of(0, start.weights))  # a strategy may draw random numbers

        rows = len(self.training_rows)
        shard_rows = max(_SHARD_ROWS, start.weights.size // _WEIGHTS_PER_SHARD_ROW)
        shard_rows = min(shard_rows, math.ceil(rows / _LEAST_ROUNDS / model.shards))
        round_rows = math.ceil(shard_rows / batch) * batch * model.shards
        self._shuffler = Shuffler(self.training_rows, round_rows, np.asarray, data.contents.shuffle_ends)
        self.steps_per_epoch = self._shuffler.steps_per_epoch
        if (iterations := self._strategy.iterations()) is not None:
            self.default_epochs = _positive(iterations, "iterations")
        # Validating a row takes several times as long as training on one.
        affordable = max(rows // (_TRAINING_ROWS_PER_VALIDATED * len(data.rows("valid"))), 1)
        self.default_validation_period = Period(max(self.default_validation_period.amount, 1 / affordable), "epoch")

    def _keep_probabilities(self) -> Floats:
        classes, given = self.target.classes, self._model.keep
        if strangers := self.target.lacks(list(given)) if given else []:
            raise InputError(f"model.keep: {strangers[0]!r} is none of the classes {listing(classes)}")
        if not classes and type(self._strategy).keep_probability is not Strategy.keep_probability:
            raise InputError("model.strategy: keep_probability goes by class, and this label is a number")
        keep = np.array([self._strategy.keep_probability(name) for name in classes] or [1], np.float64)
        if not ((keep > 0) & (keep <= 1)).all():
            raise InputError("model.strategy: keep_probability should be over 0, and at most 1")
        if given:
            keep[self.target.positions_of(list(given)).astype(np.int64)] = list(given.values())
        return keep

    def _read_examples(self) -> Examples:
        rows, vocabulary = self.training_rows, self.encoder.vocabulary
        values = np.zeros(0, np.float32) if rows.bag_values is None else rows.bag_values
        return Examples(
            *(rows.numbers, rows.bins, rows.ids, rows.bag_ends, rows.bag_ids, values, rows.labels, rows.weights),
            scales=self._scales(values),
            class_weights=1 / (self._keep * self.mean_weight),
            label_mean=float(self.target.mean),
            label_scale=float(self.target.scale),
            loss_shape=shape_of(self.target.objective),
            longest_bag=int(np.diff(rows.bag_ends, prepend=0).max()) if len(rows.bag_ids) else 0,
            # An id that a penalty sets to zero can only be dropped if an unknown one counts for nothing too.
            mute_unknowns_below=vocabulary.reserved if self._model.l1 or self._model.truncation else 0,
        )

    def _scales(self, values: Float32s) -> Float32s:
        """A part of free text steps further the rarer it is, which does what weighing it by IDF would."""
        rows, vocabulary, features = self.training_rows, self.encoder.vocabulary, self.encoder.features
        scales = value_scales(rows.bag_ids, values, len(vocabulary) if len(values) else 0)
        if texts := [features.fields.index(column) for column in features.roles["free_text"]]:
            ids = vocabulary.reserved + np.flatnonzero(np.isin(vocabulary.entries["field"], texts))
            counts = sum(np.bincount(run.bag_ids, minlength=len(scales)) for run in rows.runs(_SHARD_ROWS))
            rarity = 1 + np.log1p(len(rows) / (1 + np.asarray(counts)[ids]))
            scales[ids] = _TEXT_SCALE * rarity**_RARITY_POWER
        return scales

    def _default_rate(self) -> float:
        """Averaging divides a rare id's step by the shards, so these step further."""
        rows = self.training_rows
        if self._model.optimizer != "sgd":
            is_summing = self._model.optimizer == "adagrad" and self._model.is_dual
            return (_DUAL_ADAGRAD_RATE if is_summing else _LEARNING_RATE) * math.sqrt(self._model.shards)
        length: float = 1 + 2 * rows.numbers.shape[1] + rows.ids.shape[1] + len(rows.bag_ids) / len(rows)
        return (0.5 if self._model.loss_for(self.target.task) == "logistic" else 0.1) / length

    def batch(self, seed: int, epoch: int, position: int) -> Round:
        window, span = self._shuffler.locate(seed, epoch, position)
        rows = window[span]
        if self._keep.min() < 1:
            draws = np.random.default_rng([seed, epoch, position]).random(len(rows))
            rows = rows[draws < self._keep[self.training_rows.labels[rows].astype(np.int64)]]
        shards = [shard for shard in np.array_split(rows, self._model.shards) if len(shard)]
        return Round(shards, span.stop - span.start, epoch + 1 if position == self.steps_per_epoch - 1 else None)

    def step(self, batch: Round, seed: int) -> float:
        self._calibration = self._finished = None
        loss = self._train(batch.shards) if batch.shards else 0.0
        if batch.ends_iteration and self._model.strategy:
            model = Model(self._raw_weights(), self.encoder)
            self._strategy.end_iteration(model, batch.ends_iteration)
            self._adopt(self.process_group.array_of(0, model.weights))
        return loss / len(batch)

    def _train(self, shards: list[NDArray[np.int64]]) -> float:
        optimizer, losses = self.optimizer, np.zeros(len(shards))

        def train(shard: int) -> Float32s:
            table = optimizer.table.copy() if len(shards) > 1 else optimizer.table
            losses[shard] = train_rows(table, self._examples, shards[shard], optimizer.rule, optimizer.steps)
            return table

        rows = np.array([len(shard) for shard in shards])
        local = range(self.process_group.rank, len(shards), self.process_group.size)
        with np.errstate(all="ignore"):  # the loop reports a loss that has diverged
            merged = self._merged(ordered_map(train, local) if len(local) > 1 else map(train, local), rows.tolist())
        if merged.shape != optimizer.table.shape:
            raise InputError(f"model.strategy: merge gave the shape {merged.shape}, not {optimizer.table.shape}")
        optimizer.table = merged
        optimizer.advance(float(np.average(np.ceil(rows / optimizer.rule.batch), weights=rows)))
        return float(losses.sum())

    def _merged(self, local: Iterator[Float32s], rows: list[int]) -> Float32s:
        """Of all workers' shards, which were dealt out in turn."""
        process_group, merge = self.process_group, self._strategy.merge
        if (
            process_group.size > 1 and type(self._strategy).merge is Strategy.merge
        ):  # a mean of means: one model from each
            local = iter([merge(local, mine)] if (mine := rows[process_group.rank :: process_group.size]) else [])
            rows = [sum(rows[rank :: process_group.size]) for rank in range(min(process_group.size, len(rows)))]
        owners = (shard % process_group.size for shard in range(len(rows)))
        models = (
            process_group.array_of(
                rank, next(local) if rank == process_group.rank else np.empty_like(self.optimizer.table)
            )
            for rank in owners
        )
        merged = np.ascontiguousarray(merge(models, rows), np.float32)
        deque(models, 0)  # the others expect any that a strategy passed over
        return merged

    def _raw_weights(self) -> Float32s:
        """For named values as they are in the files."""
        weights, scales = self.optimizer.weights(), self._examples.scales
        weights[len(weights) - len(scales) :] *= scales[:, None]
        return weights

    def _adopt(self, raw_weights: Float32s) -> None:
        scales = self._examples.scales
        raw_weights[len(raw_weights) - len(scales) :] /= scales[:, None]
        self.optimizer.set_weights(raw_weights)

    def _finished_weights(self) -> Float32s:
        """Post-processed, pruned and calibrated: what is validated is what ships."""
        if self._finished is None:
            model, vocabulary = Model(self._raw_weights(), self.encoder), self.encoder.vocabulary
            self._strategy.post_process(model)
            weights, first_known = model.weights, self._first_id + vocabulary.reserved
            if not np.isfinite(weights).all():
                raise Diverged("a weight is no longer a number; lower train.learning_rate")
            unknown = weights[self._first_id : first_known].take(vocabulary.unknowns_from(vocabulary.reserved), axis=0)
            # An id of large values matters at a smaller weight.
            sizes = self._examples.scales[vocabulary.reserved :, None] if len(self._examples.scales) else 1
            np.copyto(
                weights[first_known:],
                unknown,
                where=np.abs(weights[first_known:] - unknown) < self._model.prune * sizes,
            )
            if self._needs_calibration:
                self._calibration = self._calibrate(weights) if self._calibration is None else self._calibration
                weights *= self._calibration[0]
                weights[0] += self._calibration[1:]
            self._finished = weights
        return self._finished

    def _calibrate(self, weights: Float32s) -> Floats:
        from trainshed.models.linear.calibration import calibrate  # SciPy takes a moment to load

        rows = thinned(self.data.rows("valid"), _MOST_CALIBRATED_LOGITS // max(self.target.outputs, 10))
        logits = np.concatenate([linear_logits(weights, run) for run in rows.runs(2_048)])
        return calibrate(logits, rows.labels, rows.weights.astype(np.float64), self.target)

    def logits(self, rows: Rows) -> Floats:
        return linear_logits(self._finished_weights(), rows)

    def state(self) -> State:
        state: State = {"table": self.optimizer.table, "steps": np.array(self.optimizer.steps)}
        if len(self._examples.scales):
            state["scales"] = self._examples.scales
        if self._model.is_dual:  # a warm start may change the settings that these follow from
            state["weights"] = self._raw_weights()
        if self._needs_calibration:
            self._finished_weights()
            state["calibration"] = np.asarray(self._calibration)
        return state

    def restore(self, state: State) -> None:
        known = len(state["table"])
        self.optimizer.table[:known] = state["table"]
        self.optimizer.steps = float(state.get("steps", 0))
        if "scales" in state:
            self._examples.scales[: len(state["scales"])] = state["scales"]
        self._calibration, self._finished = state.get("calibration"), None
        weights = self._raw_weights()
        if "weights" in state:
            weights[:known] = state["weights"]
        weights[known:] = weights[self._first_id + self.encoder.vocabulary.unknowns_from(known - self._first_id)]
        self._adopt(weights)

    def weights(self) -> State:
        return {"weights": self._finished_weights()}

    def export(self, folder: Path) -> None:
        super().export(folder)
        write_readable(self._finished_weights(), self.encoder, folder)
        if self._model.strategy:
            (folder / "strategy.py").write_bytes(source_of(self._model.strategy))


def _positive(value: object, hook: str) -> int:
    if not isinstance(value, int | np.integer) or value < 1:
        raise InputError(f"model.strategy: {hook} should be a whole number from 1 up, and is {value!r}")
    return int(value)


make_learner = LinearLearner
