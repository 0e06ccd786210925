"""A step is some boosting rounds, by a new booster that starts from the logits so far.

LightGBM cannot save its random state. This way, all of it follows from the step's seed, and a resumed run is exact.
"""

import re
from functools import cached_property
from itertools import product
from typing import Any

import lightgbm
import numpy as np

from trainshed.data.prepare.prepared import Prepared
from trainshed.models.trees.bag import BagLearner
from trainshed.models.trees.flat import Flattener, Float32s
from trainshed.models.trees.folds import Folds
from trainshed.models.trees.forest import Forest, text_name
from trainshed.models.trees.settings import ROUNDS, TreesSettings
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.errors import InputError
from trainshed.runtime.parallel import cores, ordered_map
from trainshed.training.learner import State
from trainshed.training.losses import mean_loss
from trainshed.training.settings import TrainSettings

_RATE = 0.05
_ROWS_WORTH_THREADS = 20_000
# What prediction does without, and is over half of the text.
_STATISTICS = re.compile(rb"\n(?:split_gain|leaf_weight|leaf_count|internal_\w+)=[^\n]*|(?<=Tree=)\d+")


def default_leaves(rows: int) -> int:
    return int(np.clip(2 ** np.floor(np.log2(np.sqrt(rows) / 6)), 16, 128))


class TreesLearner(BagLearner):
    sees_trend = True

    def __init__(self, data: Prepared, settings: TrainSettings, model: TreesSettings, folds: Folds) -> None:
        super().__init__(data, settings, folds)
        objective, rows = self.target.objective, len(folds.rows)
        if objective.booster is None:
            raise InputError(f"model.family: trees have no loss for {objective.title}")
        self.default_epochs, self.default_patience = 120, 3
        self._parameters: dict[str, Any] = {
            "learning_rate": settings.learning_rate or _RATE,
            "num_leaves": model.leaves or default_leaves(rows),
            "min_data_in_leaf": model.min_leaf_rows or int(np.clip(rows // 50, 2, 20)),
            "feature_fraction_bynode": model.column_share,
            "lambda_l2": model.l2,
            "extra_trees": model.extra_trees,
            "cat_smooth": 20,
            "min_data_per_group": 20,
            "boost_from_average": False,
            "feature_pre_filter": False,
            "deterministic": True,
            "force_col_wise": True,
            "metric": "None",
            "verbosity": -1,
        }
        # Each has its booster's settings, and its columns of the logits.
        point = {"objective": objective.booster, "num_class": self.target.outputs - len(objective.levels)}
        point |= {"tweedie_variance_power": objective.power} if objective.booster == "tweedie" else {}
        self._heads = [(point, slice(self.target.outputs - len(objective.levels)))] + [
            ({"objective": "quantile", "alpha": level}, slice(at, at + 1))
            for at, level in enumerate(objective.levels, 1)
        ]
        self._start = objective.constant_logits(self.target)
        self._trained = [np.tile(self._start, (len(trained), 1)) for trained in folds.trained]
        self._held = [np.tile(self._start, (len(held), 1)) for held in folds.held]
        self._texts = [b""] * len(self._heads)  # a header, and then the trees of all folds
        self._forest: Forest | None = None

    @cached_property
    def _flattener(self) -> Flattener:
        return self.folds.flattener

    @cached_property
    def _matrices(self) -> tuple[list[lightgbm.Dataset], list[Float32s]]:
        """Each fold's binned training rows, and its held-out ones."""
        folds, flat = self.folds, self.folds.flat_for_training()
        matrix, codes = flat.matrix(), flat.codes.shape[1]
        if self.encoder.features.trend and not self.sees_trend:
            matrix[:, len(self.encoder.features.numeric) - 1] = 0
        del flat
        whole = lightgbm.Dataset(
            matrix,
            folds.labels + 1e-20 * self.target.objective.is_logged,  # LightGBM refuses a fold of zeros
            weight=None if np.ptp(folds.weights) == 0 else folds.weights,
            categorical_feature=list(range(matrix.shape[1] - codes, matrix.shape[1])),
            params=self._parameters | {"num_threads": cores()},
        ).construct()
        subsets = [whole.subset(rows.tolist()).construct() for rows in folds.trained] if folds.count > 1 else [whole]
        return subsets, [flat.matrix() for flat in folds.held_flats]

    def batch(self, seed: int, epoch: int, position: int) -> Rows:
        return self.folds.rows

    def step(self, batch: Rows, seed: int) -> float:
        datasets, held = self._matrices
        threads = cores() if self.folds.count == 1 and len(batch) >= _ROWS_WORTH_THREADS else 1

        def boost(fold: int) -> list[bytes]:
            own = {"seed": (seed + 7_919 * fold) % 2**30, "num_threads": threads}
            return [self._boost(fold, head, datasets[fold], held[fold], own) for head in range(len(self._heads))]

        grown = list((ordered_map if self.folds.count > 1 else map)(boost, range(self.folds.count)))
        for texts, head in product(grown, range(len(self._heads))):
            self._texts[head] += texts[head][texts[head].index(b"Tree=") if self._texts[head] else 0 :]
        self._forest, rows = None, self.folds.trained[0]
        return mean_loss(self.target.objective, self._trained[0], self.folds.labels[rows], self.folds.weights[rows])[0]

    def _boost(self, fold: int, head: int, dataset: lightgbm.Dataset, held: Float32s, own: dict[str, int]) -> bytes:
        parameters, columns = self._heads[head]
        logits = self._trained[fold][:, columns]
        dataset.set_init_score(logits.copy() if logits.shape[1] > 1 else logits.flatten())
        booster = lightgbm.Booster(self._parameters | parameters | own, dataset)
        for _ in range(ROUNDS):
            booster.update()

        def keep(scores: Floats, _: lightgbm.Dataset) -> list[Any]:
            logits[:] = (scores if head else self.target.objective.linked(scores)).reshape(logits.shape)
            return []

        booster.eval_train(keep)  # spares predicting the training rows
        gains = booster.predict(held, raw_score=True, num_threads=own["num_threads"])
        self._held[fold][:, columns] += np.reshape(gains, (len(held), -1))
        text = booster.model_to_string().encode().partition(b"end of trees")[0]
        return _STATISTICS.sub(b"", re.sub(rb"tree_sizes=[^\n]*\n\n", b"", text, count=1))

    def rest(self) -> None:
        vars(self).pop("_matrices", None)

    def held_logits(self) -> Floats:
        return self.folds.held_out(self._held)

    def logits(self, rows: Rows) -> Floats:
        self._forest = self._forest or Forest(self.forest_arrays())
        return self._forest(self._flattener(rows))

    def state(self) -> State:
        state: State = {text_name(head): np.frombuffer(text, np.uint8) for head, text in enumerate(self._texts)}
        for fold in range(self.folds.count):
            state |= {f"trained.{fold}": self._trained[fold], f"held.{fold}": self._held[fold]}
        return state | self._flattener.arrays()

    def restore(self, state: State) -> None:
        self._texts = [state[text_name(head)].tobytes() for head in range(len(self._heads))]
        self._trained, self._held = (
            [state[f"{name}.{fold}"].copy() for fold in range(self.folds.count)] for name in ("trained", "held")
        )
        self._flattener, self._forest = Flattener.of(state), None

    def forest_arrays(self) -> State:
        texts: State = {text_name(head): _whole(text) for head, text in enumerate(self._texts) if text}
        return texts | {"start": self._start, "folds": np.array(self.folds.count)}

    def weights(self) -> State:
        return self.forest_arrays() | self._flattener.arrays()


def _whole(text: bytes) -> np.ndarray:
    """With the trees' numbers, and their sizes, by which LightGBM reads them side by side."""
    header, *bodies = text.split(b"Tree=")
    trees = [b"Tree=%d%s" % numbered for numbered in enumerate(bodies)]
    sizes = b" ".join(b"%d" % len(tree) for tree in trees)
    return np.frombuffer(b"".join([header, b"tree_sizes=", sizes, b"\n\n", *trees, b"end of trees\n"]), np.uint8)


def make_learner(data: Prepared, settings: TrainSettings, model: TreesSettings) -> TreesLearner:
    return TreesLearner(data, settings, model, Folds(data, 1))
