"""What a blend's members said of rows that arrived after they had been trained."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainshed.runtime.arrays import Arrays, map_arrays, named_under, prefixed, save_arrays
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.target import Target
from trainshed.runtime.storage import publishing

_FILE = "members.safetensors"
_MOST_ROWS, _MOST_LOGITS = 20_000, 100_000  # of each member


@dataclass
class MemberRecord:
    logits: Arrays  # by member; a regression's are in the label's unit, since each version has its own scale
    labels: Floats
    weights: Floats  # which fade with age
    is_tested: NDArray[np.bool_]  # these rows will judge the coming model, and so may not shape it

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: NDArray[np.bool_] | NDArray[np.int64]) -> "MemberRecord":
        logits = {name: found[rows] for name, found in self.logits.items()}
        return MemberRecord(logits, self.labels[rows], self.weights[rows], self.is_tested[rows])

    def logits_for(self, target: Target) -> Arrays:
        slope, shift = _unit_of(target)
        return {name: (found - shift) / slope for name, found in self.logits.items()}

    @staticmethod
    def most_rows(target: Target) -> int:
        return min(_MOST_ROWS, _MOST_LOGITS // target.outputs)

    @classmethod
    def of(
        cls, logits: Arrays, target: Target, labels: Floats, weights: Floats, is_tested: NDArray[np.bool_]
    ) -> "MemberRecord":
        slope, shift = _unit_of(target)
        return cls({name: found * slope + shift for name, found in logits.items()}, labels, weights, is_tested)

    def after(self, earlier: "MemberRecord", fading: float, most: int) -> "MemberRecord":
        """Beyond `most`, rows are drawn by their weight, and each stands for those that were not."""
        if earlier.logits.keys() != self.logits.keys():
            return self
        joined = MemberRecord(
            {name: np.concatenate([earlier.logits[name], found]) for name, found in self.logits.items()},
            np.append(earlier.labels, self.labels),
            np.append(earlier.weights * fading, self.weights),
            np.append(np.zeros(len(earlier), bool), self.is_tested),
        )
        if len(joined) <= most:
            return joined
        chances = np.minimum(joined.weights * most / joined.weights.sum(), 1)
        joined.weights = joined.weights / chances.clip(1e-300)
        return joined[np.random.default_rng(0).random(len(joined)) < chances]

    def write(self, folder: Path) -> None:
        logits = prefixed("logits", {name: found.astype(np.float32) for name, found in self.logits.items()})
        with publishing(folder / _FILE) as draft:
            save_arrays(logits | {"labels": self.labels, "weights": self.weights, "is_tested": self.is_tested}, draft)

    @classmethod
    def read(cls, folder: Path) -> "MemberRecord | None":
        if not (folder / _FILE).exists():
            return None
        arrays = map_arrays(folder / _FILE)
        return cls(named_under("logits", arrays), arrays["labels"], arrays["weights"], arrays["is_tested"])


def _unit_of(target: Target) -> tuple[Floats, Floats]:
    """The slope and the shift from each output's logit to the label's unit, or to its logarithm."""
    slope, shift = np.full(target.outputs, target.scale), np.full(target.outputs, target.mean)
    if not target.classes and target.objective.is_logged:
        slope[0], shift[0] = 1, np.log(target.scale)
    return slope, shift
