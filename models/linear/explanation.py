"""What weighs most in a linear model, and in each of its predictions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.models.linear.layout import feature_names, layout
from trainshed.models.linear.predictor import LinearPredictor, fixed_features
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.predictor import Asked

_RUN_ROWS = 4_096


class LinearExplainer(LinearPredictor):
    """Figures are in log-odds, in the label's unit, or under a log link in its logarithm."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        features = self.encoder.features
        self._target, self._outputs = features.target, features.target.outputs - len(features.target.quantiles)
        self._weights = self.weights["weights"][:, : self._outputs]
        self._unit = 1 if self._target.objective.is_logged else self._target.scale
        # A text counts as a whole, under its field's first entry.
        self._texts = {features.fields.index(name): name for name in features.roles["free_text"]}
        self._first_id, self._singles = layout(len(features.numeric))[1], len(features.single_fields)

    def strongest(self, count: int) -> dict[str, float]:
        sizes = np.abs(self._weights[1:]).ravel()
        places = np.argpartition(-sizes, min(count, len(sizes) - 1))[:count]
        places = places[np.argsort(-sizes[places], kind="stable")]
        features, outputs = np.divmod(places[sizes[places] > 0] + self._outputs, self._outputs)
        names = feature_names(self.encoder, features).to_pylist()
        if self._target.task == "multiclass":
            names = [f"{name} for {self._target.classes[output]}" for name, output in zip(names, outputs, strict=True)]
        return dict(zip(names, (self._weights[features, outputs] * self._unit).tolist(), strict=True))

    def explain(self, rows: Asked, count: int) -> pd.DataFrame:
        """`reason_1`, `contribution_1` and so on, by size. Among several classes, for the predicted one."""
        encoded = self.encoded(rows if isinstance(rows, pa.Table) else self.table_of(rows))
        runs = list(encoded.runs(_RUN_ROWS)) or [encoded]
        features, contributions = map(np.concatenate, zip(*(self._largest(run, count) for run in runs), strict=True))
        columns = {}
        for rank in range(count):
            names = feature_names(self.encoder, features[:, rank])
            for field, name in self._texts.items():
                names = pc.if_else(features[:, rank] == self._first_id + 2 * field, pa.scalar(name, names.type), names)
            columns[f"reason_{rank + 1}"] = pc.if_else(features[:, rank] > 0, names, None).to_pandas()
            columns[f"contribution_{rank + 1}"] = contributions[:, rank] * self._unit
        return pd.DataFrame(columns)

    def _largest(self, rows: Rows, count: int) -> tuple[np.ndarray, np.ndarray]:
        """[rows, count] features and contributions; 0 and NaN where a row has no more."""
        found, sizes = np.zeros((len(rows), count), np.int64), np.full((len(rows), count), np.nan)
        if not len(rows):
            return found, sizes
        columns, outputs = rows.numbers.shape[1], self.logits(rows)[:, : self._outputs].argmax(axis=1)
        fixed = fixed_features(rows)
        contributions = self._weights[fixed, outputs[:, None]].astype(np.float64)
        # A number counts once, with its bin.
        contributions[:, :columns] += rows.numbers * self._weights[1 : 1 + columns, outputs].T
        bag_owners = np.repeat(np.arange(len(rows)), rows.bag_sizes.sum(axis=1))
        listed = rows.bag_ids + self._first_id
        in_bags = self._weights[listed, outputs[bag_owners]] * (1 if rows.bag_values is None else rows.bag_values)
        fields = self._singles + np.repeat(np.indices(rows.bag_sizes.shape)[1].ravel(), rows.bag_sizes.ravel())
        if (is_text := np.isin(fields, list(self._texts))).any():
            listed = np.where(is_text, self._first_id + 2 * fields, listed)
            firsts = np.flatnonzero(
                ~is_text | (np.diff(fields, prepend=-1) != 0) | (np.diff(bag_owners, prepend=-1) > 0)
            )
            listed, bag_owners, in_bags = listed[firsts], bag_owners[firsts], np.add.reduceat(in_bags, firsts)

        owners = np.append(np.repeat(np.arange(len(rows)), fixed.shape[1]), bag_owners)
        features, contributions = np.append(fixed, listed), np.append(contributions, in_bags)
        order = np.lexsort((-np.abs(contributions), owners))
        ranks = np.arange(len(order)) - np.searchsorted(owners[order], np.arange(len(rows)))[owners[order]]
        order, ranks = order[ranks < count], ranks[ranks < count]
        found[owners[order], ranks], sizes[owners[order], ranks] = features[order], contributions[order]
        return found, sizes
