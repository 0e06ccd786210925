"""The learner that the neural families for tables share."""

import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from trainshed.data.prepare.prepared import Prepared
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.features import Features
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.torch.predictor import Architecture, Forward, NetworkBuilder, network_logits
from trainshed.runtime.torch.tensors import TensorRows
from trainshed.training.learner import State
from trainshed.training.settings import GradientSettings, TrainSettings
from trainshed.training.shuffle import Shuffler
from trainshed.training.tabular import TabularLearner
from trainshed.training.torch.microbatches import Share
from trainshed.training.torch.table import TablePlan, rows_in
from trainshed.training.torch.trainer import GradientTrainer

_EMBEDDING_SPREAD = 0.01
_MANY_PARAMETERS = 4_000_000
_PRODUCTS_WORTH_THREADS = 20_000_000  # in a batch's forward pass


def default_batch_size(rows: int, earlier_rows: int = 0, parameters: int = 0) -> int:
    """A power of two that gives an epoch a few hundred updates.

    A warm start stays near its parent's size: a smaller one adds more noise than a few new rows make up for.
    With a small batch, a large network would spend its time in the optimizer.
    """
    least = 256 if parameters > _MANY_PARAMETERS else 32
    return int(np.clip(2 ** np.round(np.log2(min(rows + earlier_rows, 4 * rows) / 256)), least, 2048))


def threads_for(batch_size: int, network: nn.Module) -> int | None:
    products = batch_size * sum(weights.numel() for weights in network.parameters())
    return 1 if products < _PRODUCTS_WORTH_THREADS else None


class GradientLearner(GradientTrainer, TabularLearner):
    def __init__(
        self,
        data: Prepared,
        settings: TrainSettings,
        model: GradientSettings,
        build: NetworkBuilder,
        arguments: dict[str, Any],
    ) -> None:
        super().__init__(data, settings)
        self._arguments, self._objective = arguments, self.target.objective  # looked up outside a compiled loss
        self.start(
            settings,
            model,
            lambda: build(self.encoder.features, **arguments),
            TablePlan(
                len(self.encoder.vocabulary), model.embedding_dim, lambda rows: rows.normal_(0, _EMBEDDING_SPREAD)
            ),
        )
        self.forward: Forward = self.network
        parameters = sum(weights.numel() for weights in self.network.parameters())
        sized = data.judged or data  # a refit steps as the judged model did
        batch_size = settings.batch_size or default_batch_size(
            len(sized.rows("train")), sized.contents.earlier_rows, parameters
        )
        self._batch_size, is_ahead = batch_size, self.device.type == "cuda"
        self._shuffler = Shuffler(self.training_rows, batch_size, self._stage, data.contents.shuffle_ends, is_ahead)
        self.steps_per_epoch = self._shuffler.steps_per_epoch
        self.useful_threads = threads_for(batch_size, self.network)

    def _stage(self, positions: NDArray[np.int64]) -> TensorRows:
        """This worker's share of a whole window moves to the device at once; its batches are views."""
        whole, last = np.split(positions, [len(positions) // self._batch_size * self._batch_size])
        whole = whole.reshape(-1, self._batch_size)[:, self.process_group.share(self._batch_size)]
        rows = self.training_rows[np.append(whole, last[self.process_group.share(len(last))])]
        # Labels and weights near one, so that a learning rate means the same in any unit.
        rows.labels, rows.weights = self.target.standardised(rows.labels), rows.weights / self.mean_weight
        return TensorRows.of(rows, self.device)

    def batch(self, seed: int, epoch: int, position: int) -> TensorRows | Share:
        window, rows = self._shuffler.locate(seed, epoch, position)
        if self.process_group.size == 1:
            return window[rows]
        usual, local = (
            self.process_group.share(self._batch_size),
            self.process_group.share(size := rows.stop - rows.start),
        )
        start = rows.start // self._batch_size * (usual.stop - usual.start)
        return Share(window[start : start + local.stop - local.start], size)

    def loss(self, batch: TensorRows, looked_up: Tensor) -> Tensor:
        logits: Tensor = self.forward(batch.numbers, batch.bins, batch.field_vectors(looked_up)).float()
        return self._objective.loss(logits, batch.labels, batch.weights)

    def logits(self, rows: Rows) -> Floats:
        return network_logits(self.average, self.embeddings.look_up, self.device, rows)

    def restore(self, state: State) -> None:
        known = rows_in(state)
        self.restore_into(state, slice(known))
        self.table[known:] = self.table[torch.from_numpy(self.encoder.vocabulary.unknowns_from(known))]

    def weights(self) -> State:
        tensors = {"table": self.embeddings.whole(), **self.average.state_dict()}
        return {name: value.cpu().numpy() for name, value in tensors.items()}

    def export(self, folder: Path) -> None:
        super().export(folder)
        Architecture(arguments=self._arguments).write(folder)
        self.export_network(folder)

    def export_network(self, folder: Path) -> None:
        from trainshed.training.torch.onnx_export import export_onnx  # training alone needs no ONNX

        network, target = copy.deepcopy(self.average).cpu(), Features.read(folder).target
        export_onnx(network, self.table.cpu(), target, self.training_rows[0:2], folder)
