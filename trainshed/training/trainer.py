"""Updating a network over one embedding table: devices, precision, dense and row-sparse steps, averaging."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from trainshed.parallel import reuse_freed_memory
from trainshed.training.dense import DenseOptimizer
from trainshed.training.devices import choose_device, choose_precision
from trainshed.training.learner import Group, State, tokens_in
from trainshed.training.scaling import CostScaler, NormTracker
from trainshed.training.schedules import averaging_decay, rate_factor
from trainshed.training.settings import CostScaling, GradientSettings, TrainSettings
from trainshed.training.sparse import SparseOptimizer

_LEARNING_RATES = {"adamw": 2e-3, "adagrad": 1e-2, "sgd": 0.1, "adam": 1e-3}


class Gradients(NamedTuple):
    loss: Tensor | float
    rows: Tensor  # one for each of the batch's `all_ids`
    dense: list[Tensor]  # one for each of the network's parameters


class GradientTrainer(ABC):
    is_mostly_products = False
    tracks_norms = False
    loss_factor: float = 1

    def start(
        self,
        settings: TrainSettings,
        model: GradientSettings,
        build_network: Callable[[], nn.Module],
        build_table: Callable[[], Tensor],
        embedding_rate_beside_adamw: float = 0.02,
    ) -> None:
        self.device = choose_device(settings.device)
        self._model = model
        self._learning_rate = settings.learning_rate or _LEARNING_RATES[model.optimizer]
        usual_rate = embedding_rate_beside_adamw if model.optimizer == "adamw" else self._learning_rate
        self._embedding_rate = model.embedding_learning_rate or usual_rate
        self.precision = choose_precision(model.precision, self.device, self.is_mostly_products)
        self._updates = 0
        cost_scaling = model.cost_scaling or (CostScaling() if self.precision == torch.float16 else None)
        self._cost_scaler = CostScaler(cost_scaling) if cost_scaling else None
        self.norms = (
            NormTracker(model.gradient_scaling, self.device) if model.gradient_scaling or self.tracks_norms else None
        )
        self.is_plain = model.cost == "mean" and not cost_scaling
        reuse_freed_memory()

        # Drawn on the CPU, so that a seed gives the same start on any device.
        torch.default_generator.manual_seed(settings.seed)
        self.network, self.table = build_network().to(self.device), build_table().to(self.device)
        # Validation and the export use this one. Without averaging it shares the network's own weights.
        shared = {
            id(value): value
            for value in chain(self.network.buffers(), [] if model.averaging else self.network.parameters())
        }
        self.average = copy.deepcopy(self.network, shared).eval()
        self._parameters: list[Tensor] = [value for value in self.network.parameters() if value.requires_grad]
        self._averages: list[Tensor] = [value for value in self.average.parameters() if value.requires_grad]
        self._sparse = SparseOptimizer(self.table, model.optimizer)
        self._dense = DenseOptimizer(self._parameters, model)

    @abstractmethod
    def loss(self, batch: Any, looked_up: Tensor) -> Tensor:
        """`looked_up` has the table's rows for the batch's `all_ids`."""

    def gradients(self, batch: Any, seed: int) -> Gradients:
        """Of the mean loss, times `loss_factor`."""
        is_cuda = self.device.type == "cuda"
        generator = torch.cuda.default_generators[self.table.device.index] if is_cuda else torch.default_generator
        generator.manual_seed(seed)
        # The rows are looked up outside autograd, so no gradient of the table's size ever exists.
        looked_up = self.table.index_select(0, batch.all_ids()).requires_grad_()
        with torch.autocast("cuda" if is_cuda else "cpu", self.precision, enabled=self.precision != torch.float32):
            loss = self.loss(batch, looked_up)
        scaled = loss if self.loss_factor == 1 else loss * self.loss_factor
        rows, *dense = torch.autograd.grad(scaled, [looked_up, *self._parameters], materialize_grads=True)
        return Gradients(loss.detach(), rows, dense)

    def _summed(self, group: Group, seed: int) -> tuple[Gradients, Tensor]:
        """With the ids that the rows' gradients belong to."""
        scale = (self._cost_scaler.factor if self._cost_scaler else 1) / self._divisor(group)
        loss: Tensor | float = 0.0
        rows: list[Tensor] = []
        total = group.tokens
        for place, batch in enumerate(group.batches):
            self.loss_factor = scale * tokens_in(batch)
            own = self.gradients(batch, seed ^ place << 40)
            loss += own.loss * (tokens_in(batch) / total)
            if not place:
                dense = [gradient.contiguous() for gradient in own.dense]
            else:
                torch._foreach_add_(dense, own.dense)
            rows.append(own.rows)
        return Gradients(loss, torch.cat(rows), dense), torch.cat([batch.all_ids() for batch in group.batches])

    def _divisor(self, batch: Any) -> int:
        return tokens_in(batch) if self._model.cost == "mean" else 1

    @property
    def learning_rate(self) -> float:
        """That of the next update."""
        return self._learning_rate * rate_factor(self._updates, self._model)

    def step(self, batch: Any, seed: int) -> Tensor | float:
        if self.is_plain and not isinstance(batch, Group):
            self.loss_factor = 1
            found, ids = self.gradients(batch, seed), batch.all_ids()
        else:
            found, ids = self._summed(batch if isinstance(batch, Group) else Group([batch]), seed)
        with torch.no_grad():
            if self._cost_scaler and not self._cost_scaler.unscale([found.rows, *found.dense]):
                return torch.as_tensor(found.loss).nan_to_num(0, 0, 0)
            factor = rate_factor(self._updates, self._model)
            self._updates += 1
            if self.norms:
                self.norms.rein_in([found.rows, *found.dense], tokens_in(batch) / self._divisor(batch))
            self._sparse.step(ids, found.rows, factor * self._embedding_rate, self._updates)
            self._dense.step(found.dense, factor * self._learning_rate, self._updates)
            if self._model.averaging:
                decay = averaging_decay(self._updates, self._model.averaging)
                torch._foreach_lerp_(self._averages, self._parameters, 1 - decay)
        return found.loss

    def _tensors(self) -> dict[str, Tensor]:
        tensors = {"table": self.table, "table.squares": self._sparse.squares}
        for prefix, network in (("network", self.network), ("average", self.average)):
            tensors |= {f"{prefix}.{name}": value for name, value in network.state_dict().items()}
        names = [name for name, value in self.network.named_parameters() if value.requires_grad]
        for moment, values in self._dense.state.items():
            tensors |= {f"{moment}.{name}": value for name, value in zip(names, values, strict=True)}
        scalers = {"scaling.cost": self._cost_scaler, "scaling.norms": self.norms}
        return tensors | {name: scaler.state for name, scaler in scalers.items() if scaler}

    def state(self) -> State:
        return {name: value.cpu().numpy() for name, value in self._tensors().items()} | {
            "updates": np.array(self._updates)
        }

    def restore_into(self, state: State, rows: slice | NDArray[np.int64]) -> None:
        """The state's table goes to these rows of ours."""
        for name, value in self._tensors().items():
            if name.startswith("table"):
                value[rows] = torch.from_numpy(state[name]).to(self.device)
            elif name in state or not name.startswith("scaling."):  # a warm start may turn one on
                value.copy_(torch.from_numpy(state[name]))
        self._updates = int(state["updates"])
