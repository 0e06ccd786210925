"""The choices of a sharded training run that a user can override in Python."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from trainshed.models.linear.kernel import move_towards
from trainshed.models.linear.layout import feature_names
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.errors import InputError, suggestion

Float32s = NDArray[np.float32]


class Model:
    """Weights to read and to change in place: `model["shop=s1"] = 0.5`, or `model.weights *= 0.9`."""

    def __init__(self, weights: Float32s, encoder: Encoder) -> None:
        self.weights = weights  # [features, outputs]
        self._encoder = encoder

    @cached_property
    def names(self) -> list[str]:
        return list(feature_names(self._encoder, np.arange(len(self.weights))).to_pylist())

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in reversed(list(enumerate(self.names)))}

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def __getitem__(self, name: str) -> Float32s:
        if name not in self:
            raise InputError(f"model.strategy: there is no feature {name!r}{suggestion(name, self.names[:10_000])}")
        return np.asarray(self.weights[self._places[name]])

    def __setitem__(self, name: str, weight: float | Float32s) -> None:
        self[name][:] = weight


class Strategy:
    """The defaults. Where the recipe sets `train.epochs`, `train.batch_size` or `model.keep`, the recipe wins."""

    def initial_model(self, model: Model) -> None:
        """Set the weights that a run from scratch starts with. All but the bias are zero."""

    def iterations(self) -> int | None:
        """The most passes over the rows; None leaves it to the size of the data."""
        return None

    def keep_probability(self, label: str) -> float:
        """The share of a class's rows that each pass draws. Those drawn are weighted up to stand for all."""
        return 1.0

    def mini_batch_size(self) -> int:
        return 1

    def merge(self, models: Iterable[Float32s], rows: Sequence[int]) -> Float32s:
        """One model from the shards', which come in a fixed order and trained on so many rows each.

        Each is [features, outputs, 2]: the optimizer's two numbers for every weight. They may be overwritten.
        """
        merged, seen = None, 0
        for model, count in zip(models, rows, strict=True):
            seen += count
            if merged is None:
                merged = np.ascontiguousarray(model)
            else:  # as a running mean, in which a weight that no shard touched stays exactly as it was
                move_towards(merged.reshape(-1), model.reshape(-1), np.float32(count / seen))
        assert merged is not None
        return merged

    def end_iteration(self, model: Model, iteration: int) -> None:
        """Change the weights after a pass, counted from 1. Training goes on from them."""

    def post_process(self, model: Model) -> None:
        """Change the weights that are validated and exported. This is a copy, which training never sees."""
