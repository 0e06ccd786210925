from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from torch import nn

from trainshed.models.custom.network import CODE_FILE, Sequence, build_module
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.features import Features
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.predictor import score_in_chunks
from trainshed.runtime.torch.predictor import NeuralPredictor, network_logits
from trainshed.runtime.user_code import pinned


class CustomPredictor(NeuralPredictor):
    """Each call is a sequence of its own, except within `in_sequence`."""

    def __init__(self, folder: Path) -> None:
        def build(features: Features, name: str, width: int, options: dict[str, Any], is_stateful: bool) -> nn.Module:
            self._is_stateful = is_stateful
            return build_module(pinned(f"{CODE_FILE}:{name}", folder), features, width, options)

        super().__init__(folder, build)
        self._shared: Sequence | None = None

    def _sequence(self, network: nn.Module) -> Sequence:
        return Sequence(network, self.encoder.features.target.outputs, self._is_stateful)

    @contextmanager
    def in_sequence(self) -> Iterator[None]:
        before = self._shared
        self._shared = before or (self._sequence(self.network) if self._is_stateful else None)
        try:
            yield
        finally:
            self._shared = before

    def _scorer(self, rows: Rows) -> Callable[[Rows], Floats]:
        """A state that goes from call to call stays on the host."""
        network, device = (self.network, self.table.device) if self._shared else self.network_for(rows)
        return partial(network_logits, self._shared or self._sequence(network), self.look_up, device)

    def logits(self, rows: Rows) -> Floats:
        return self._scorer(rows)(rows)

    def scores(self, table: pa.Table) -> Floats:
        return score_in_chunks(self._scorer(rows := self.encoded(table)), rows, self.encoder.features.target)


def _load_pyfunc(path: str) -> CustomPredictor:
    return CustomPredictor(Path(path))
