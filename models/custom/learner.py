import inspect
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, get_type_hints

import torch
from pydantic import TypeAdapter, ValidationError
from torch import Tensor, nn

from trainshed.data.files import Split
from trainshed.data.prepare.prepared import Prepared
from trainshed.models.custom.network import CODE_FILE, Sequence, build_module
from trainshed.models.custom.settings import CustomSettings
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.features import Features
from trainshed.runtime.errors import InputError, listing
from trainshed.runtime.torch.predictor import network_logits
from trainshed.runtime.torch.tensors import TensorRows
from trainshed.runtime.user_code import class_name, load_class, source_of
from trainshed.training.learner import State
from trainshed.training.settings import TrainSettings
from trainshed.training.torch.devices import choose_device
from trainshed.training.torch.learner import GradientLearner
from trainshed.training.torch.microbatches import Share

_GIVEN = ("numbers", "fields", "width", "outputs")
_CARRIED = "carried"


def _typed_options(model: CustomSettings) -> dict[str, Any]:
    """A recipe's values are text. Each takes the type of its parameter's annotation, or else of its default."""
    kind = load_class(model.network, nn.Module)
    signature, hints, options = inspect.signature(kind), get_type_hints(kind.__init__), {}
    try:
        signature.bind(*_GIVEN, **model.options)
    except TypeError as error:
        raise InputError(
            f"model.network: {kind.__name__} is given {listing(_GIVEN)} and model.options: {error}"
        ) from None
    for name, value in model.options.items():
        default = getattr(signature.parameters.get(name), "default", None)
        adapter = TypeAdapter(hints.get(name) or (type(default) if isinstance(default, int | float) else Any))
        try:
            options[name] = adapter.dump_python(adapter.validate_python(value), mode="json")
        except ValidationError as error:
            raise InputError(f"model.options.{name}: {error.errors()[0]['msg']}") from None
    return options


def _refuse_shared_memory(module: nn.Module) -> None:
    """Moved to a GPU or into the workers' one tensor, two such parameters would part, and meet again in the export."""
    names: dict[int, str] = {}
    for name, value in module.named_parameters():
        if value.numel() and (first := names.setdefault(value.data_ptr(), name)) != name:
            raise InputError(
                f"model.network: {first} and {name} are two parameters over the same memory, which only one worker "
                "on a CPU keeps tied; make them one parameter, and transpose it in forward if need be"
            )


class CustomLearner(GradientLearner):
    def __init__(self, data: Prepared, settings: TrainSettings, model: CustomSettings) -> None:
        try:
            list(map(version, model.packages))
        except PackageNotFoundError as error:
            raise InputError(f"model.packages: {error.name} is not installed") from None
        self._code, options = source_of(model.network), _typed_options(model)
        arguments = {"name": class_name(model.network), "width": model.embedding_dim, "options": options}

        def build(features: Features, **_: Any) -> nn.Module:
            module = build_module(model.network, features, model.embedding_dim, options)
            if settings.all_workers > 1 or choose_device(settings.device).type != "cpu":
                _refuse_shared_memory(module)
            return module

        super().__init__(
            data,
            settings,
            model,
            build,
            arguments | {"is_stateful": model.stateful},
        )
        self._sequence_of = partial(Sequence, outputs=self.target.outputs, is_stateful=model.stateful)
        self.can_split_batches = not model.stateful
        self.forward = self._training = self._sequence_of(self.network)

    def batch(self, seed: int, epoch: int, position: int) -> TensorRows | Share:
        if isinstance(batch := super().batch(seed, epoch, position), TensorRows):
            batch.is_first = position == 0
        return batch

    def loss(self, batch: TensorRows, looked_up: Tensor) -> Tensor:
        if batch.is_first:
            self._training.state = None
        return super().loss(batch, looked_up)

    def logits_of(self, split: Split) -> Floats:
        """With a state of their own, from its start."""
        logits = partial(network_logits, self._sequence_of(self.average), self.embeddings.look_up, self.device)
        return self.logits_by(logits, self.data.rows(split))

    def state(self) -> State:
        state = self._training.state
        parts = {"": state} if isinstance(state, Tensor) else {f".{at}": part for at, part in enumerate(state or ())}
        return super().state() | {_CARRIED + at: part.float().cpu().numpy() for at, part in parts.items()}

    def restore(self, state: State) -> None:
        super().restore(state)
        parts = {name: torch.tensor(state[name], device=self.device) for name in state if name.startswith(_CARRIED)}
        if _CARRIED in parts:
            self._training.state = parts[_CARRIED]
        else:
            self._training.state = tuple(parts[f"{_CARRIED}.{at}"] for at in range(len(parts))) or None

    def export_network(self, folder: Path) -> None:
        (folder / CODE_FILE).write_bytes(self._code)


make_learner = CustomLearner
