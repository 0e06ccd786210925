"""Updating a network over one embedding table: devices, precision, dense and row-sparse steps, averaging."""

import copy
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from trainshed.runtime.errors import InputError
from trainshed.runtime.parallel import reuse_freed_memory
from trainshed.training.distributed.process_group import current_process_group
from trainshed.training.distributed.replicas import ReplicatedOptimizer, follow_leader, reconcile
from trainshed.training.distributed.shared_tables import ReplicatedTable, ShardedTable
from trainshed.training.learner import Group, State, tokens_in
from trainshed.training.schedules import averaging_decay, rate_factor
from trainshed.training.settings import CostScaling, GradientSettings, TrainSettings
from trainshed.training.torch.dense import DenseOptimizer
from trainshed.training.torch.devices import choose_device, choose_precision
from trainshed.training.torch.microbatches import Microbatch, pieces_of
from trainshed.training.torch.scaling import CostScaler, NormTracker
from trainshed.training.torch.table import Table, TablePlan

log = logging.getLogger(__name__)

_LEARNING_RATES = {"adamw": 2e-3, "adagrad": 1e-2, "sgd": 0.1, "adam": 1e-3}
_MOST_REPLICATED_BYTES = 1 << 30


class Gradients(NamedTuple):
    loss: Tensor | float
    ids: Tensor
    rows: Tensor  # one for each of those
    dense: list[Tensor]  # one for each of the network's parameters


class GradientTrainer(ABC):
    """A batch has `all_ids()`, and gives a stretch of its examples when sliced."""

    is_mostly_products = False
    tracks_norms = False
    can_split_batches = True

    def start(
        self,
        settings: TrainSettings,
        model: GradientSettings,
        build_network: Callable[[], nn.Module],
        plan: TablePlan,
        embedding_rate_beside_adamw: float = 0.02,
    ) -> None:
        self.process_group, self.device = current_process_group(), choose_device(settings.device)
        self._model, self._check_every = model, settings.check_replicas_every
        self._learning_rate = settings.learning_rate or _LEARNING_RATES[model.optimizer]
        default_rate = embedding_rate_beside_adamw if model.optimizer == "adamw" else self._learning_rate
        self._embedding_rate = model.embedding_learning_rate or default_rate
        self.precision = choose_precision(model.precision, self.device, self.is_mostly_products)
        self._updates, self.microbatches = 0, 1
        self._loss = torch.compile(self.loss) if settings.compile else self.loss
        reuse_freed_memory()
        # Drawn on the CPU, so that a seed gives the same start on any device.
        torch.default_generator.manual_seed(settings.seed)
        self.network = build_network().to(self.device)
        self.embeddings = self._kind_of_table(plan, settings)(plan, self.device, model.optimizer)
        self.table = self.embeddings.values
        # Validation and the export use this one. Without averaging it shares the network's own weights.
        shared = {
            id(value): value
            for value in chain(self.network.buffers(), [] if model.averaging else self.network.parameters())
        }
        self.average = copy.deepcopy(self.network, shared).eval()
        self._names = [name for name, value in self.network.named_parameters() if value.requires_grad]
        self._parameters: list[Tensor] = list(map(self.network.get_parameter, self._names))
        self._averages: list[Tensor] = list(map(self.average.get_parameter, self._names))
        self._statistics = [
            buffer for name, buffer in self.network.named_buffers() if name in self.network.state_dict()
        ]
        self._dense = (
            ReplicatedOptimizer(
                self._parameters, model, self.process_group, settings.shard_optimizer, self.embeddings.is_sharded
            )
            if self.process_group.size > 1
            else DenseOptimizer(self._parameters, model)
        )
        cost_scaling = model.cost_scaling or (CostScaling() if self.precision == torch.float16 else None)
        self._cost_scaler = CostScaler(cost_scaling, self._dense.norm) if cost_scaling else None
        is_tracking = model.gradient_scaling or self.tracks_norms
        self.norms = NormTracker(model.gradient_scaling, self.device, self._dense.norm) if is_tracking else None

    def _kind_of_table(self, plan: TablePlan, settings: TrainSettings) -> type[Table]:
        if self.process_group.size == 1:
            return Table
        is_large = 4 * plan.rows * plan.width > _MOST_REPLICATED_BYTES
        is_wanted = is_large if settings.shard_table is None else settings.shard_table
        return ShardedTable if is_wanted and plan.rows else ReplicatedTable

    @abstractmethod
    def loss(self, batch: Any, looked_up: Tensor) -> Tensor:
        """`looked_up` has the table's rows for the batch's `all_ids`."""

    def gradients(self, batch: Any, seed: int, factor: float = 1, looked_up: Tensor | None = None) -> Gradients:
        """Of the mean loss, times `factor`."""
        is_cuda, ids = self.device.type == "cuda", batch.all_ids()
        generator = torch.cuda.default_generators[self.table.device.index] if is_cuda else torch.default_generator
        generator.manual_seed(seed)
        # The rows are looked up outside autograd, so no gradient of the table's size ever exists.
        looked_up = (self.embeddings.look_up(ids) if looked_up is None else looked_up.detach()).requires_grad_()
        with torch.autocast("cuda" if is_cuda else "cpu", self.precision, enabled=self.precision != torch.float32):
            loss = self._loss(batch, looked_up)
        scaled = loss if factor == 1 else loss * factor
        rows, *dense = torch.autograd.grad(scaled, [looked_up, *self._parameters], materialize_grads=True)
        return Gradients(loss.detach(), ids, rows, dense)

    def _own_gradients(self, group: Group, seed: int) -> Gradients:
        """This worker's part of the group's. Where memory runs out, the pieces get smaller; their sum stays."""
        while True:
            pieces, found = list(pieces_of(group, self.process_group, self.microbatches)), None
            vectors = self._from_all_workers(pieces) if self.embeddings.is_sharded else [None] * len(pieces)
            try:
                found = self._summed(pieces, vectors, group.tokens, seed ^ self.process_group.rank << 52)
            except torch.OutOfMemoryError:
                if (
                    not self.can_split_batches
                    or all(len(piece.batch) == 1 for piece in pieces)
                    or self.microbatches > 4_096
                ):
                    raise InputError("the device has too little memory for this model and batch") from None
            # A sharded table's workers have to look their rows up again together.
            failures = self.process_group.total(found is None) if self.embeddings.is_sharded else found is None
            if found and not failures:
                return found
            self.microbatches *= 2
            torch.cuda.empty_cache()
            log.warning(
                "Out of device memory; each batch now goes through in %d pieces, to the same sum", self.microbatches
            )

    def _no_ids(self) -> Tensor:
        return torch.zeros(0, dtype=torch.int32, device=self.device)

    def _from_all_workers(self, pieces: list[Microbatch]) -> list[Any]:
        ids = [piece.batch.all_ids() for piece in pieces]
        return list(self.embeddings.look_up(torch.cat([self._no_ids(), *ids])).split(list(map(len, ids)) or [0]))

    def _summed(self, pieces: list[Microbatch], vectors: list[Any], tokens: int, seed: int) -> Gradients:
        if not pieces:  # a last batch may be smaller than the process group
            rows = self.table.new_zeros(0, self.embeddings.width)
            return Gradients(0.0, self._no_ids(), rows, list(map(torch.zeros_like, self._parameters)))
        scale, divisor = self._cost_scaler.factor if self._cost_scaler else 1, self._divisor(tokens)
        loss: Tensor | float = 0.0
        found: list[Gradients] = []
        for place, (piece, looked_up) in enumerate(zip(pieces, vectors, strict=True)):
            partial = self.gradients(piece.batch, seed ^ place << 40, scale * piece.tokens / divisor, looked_up)
            if piece.tokens == tokens:
                return partial
            loss += partial.loss * (piece.tokens / tokens)
            if not place:
                dense = [gradient.contiguous() for gradient in partial.dense]
            else:
                torch._foreach_add_(dense, partial.dense)
            found.append(partial._replace(dense=[]))
        return Gradients(
            loss,
            torch.cat([partial.ids for partial in found]),
            torch.cat([partial.rows for partial in found]),
            dense,
        )

    def _divisor(self, tokens: int) -> int:
        return tokens if self._model.cost == "mean" else 1

    @property
    def learning_rate(self) -> float:
        """That of the next update."""
        return self._learning_rate * rate_factor(self._updates, self._model)

    def step(self, batch: Any, seed: int) -> Tensor | float:
        found = self._own_gradients(batch if isinstance(batch, Group) else Group([batch]), seed)
        with torch.no_grad():
            (ids, rows), dense = self.embeddings.exchange(found.ids, found.rows), self._dense.exchange(found.dense)
            if self._cost_scaler and not self._cost_scaler.unscale([rows, *dense]):
                return torch.as_tensor(found.loss).nan_to_num(0, 0, 0)
            factor = rate_factor(self._updates, self._model)
            self._updates += 1
            if self.norms:
                self.norms.rein_in([rows, *dense], tokens_in(batch) / self._divisor(tokens_in(batch)))
            self.embeddings.step(ids, rows, factor * self._embedding_rate, self._updates)
            self._dense.step(dense, factor * self._learning_rate, self._updates)
            if self._model.averaging:
                decay = averaging_decay(self._updates, self._model.averaging)
                torch._foreach_lerp_(self._averages, self._parameters, 1 - decay)
            if isinstance(self._dense, ReplicatedOptimizer):
                self._keep_replicas_alike(self._dense)
        return found.loss

    def _keep_replicas_alike(self, optimizer: ReplicatedOptimizer) -> None:
        follow_leader(self._statistics)  # such as batch normalisation's, as torch's own data parallelism has it
        if self._updates % self._check_every == 0:
            if reconcile([*optimizer.replicated(), *self._averages], self.process_group):
                log.warning("The workers' weights differed at update %d; all now have the first one's", self._updates)
            if not self.embeddings.is_sharded:  # a GPU adds an id's repeats in any order, so these do drift
                reconcile(list(self.embeddings.tensors().values()), self.process_group)

    def _tensors(self) -> dict[str, Tensor]:
        networks = {"network": self.network, "average": self.average}
        tensors = {
            f"{network}.{name}": value for network in networks for name, value in networks[network].state_dict().items()
        }
        scalers = {"scaling.cost": self._cost_scaler, "scaling.norms": self.norms}
        return tensors | {name: scaler.state for name, scaler in scalers.items() if scaler}

    def state(self) -> State:
        tensors = self.embeddings.tensors() | self._tensors()
        for moment, values in self._dense.moments().items():
            tensors |= {f"{moment}.{name}": value for name, value in zip(self._names, values, strict=True)}
        return {name: value.cpu().numpy() for name, value in tensors.items()} | {"updates": np.array(self._updates)}

    def restore_into(self, state: State, rows: slice | NDArray[np.int64]) -> None:
        """The state's table goes to these rows of ours."""
        self.embeddings.restore(state, rows)
        for name, value in self._tensors().items():
            if name in state or not name.startswith("scaling."):  # a warm start may turn one on
                value.copy_(torch.from_numpy(state[name]))
        self._dense.restore(
            {
                moment: [torch.from_numpy(state[f"{moment}.{name}"]) for name in self._names]
                for moment in self._dense.state
            }
        )
        self._updates = int(state["updates"])
