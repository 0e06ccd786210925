"""A job trains twice: the model that is judged, and its refit."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from trainshed.data.prepare.prepared import Prepared
from trainshed.data.splits.selection import Selection
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.target import Target
from trainshed.runtime.storage import Document
from trainshed.training.checkpoints import Checkpoints

REFIT = "refit"


@dataclass
class Fit:
    selection: Selection
    data: Prepared
    checkpoints: Checkpoints
    scores_file: Path  # which is written last

    def test_scores(self) -> Floats:
        """The trainer's own, with the best weights."""
        return np.asarray(np.load(self.scores_file, mmap_mode="r"))


class Calibration(Document):
    """What the judged model has set on its held-out rows."""

    FILE: ClassVar[str] = "calibration.json"
    target: Target
