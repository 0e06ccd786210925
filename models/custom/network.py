"""Building and calling the user's module. It is given plain numbers and tensors, and so needs nothing of Trainshed."""

from itertools import chain
from typing import Any

from torch import Tensor, nn

from trainshed.runtime.encoding.features import Features
from trainshed.runtime.errors import InputError
from trainshed.runtime.user_code import load_class

CODE_FILE = "network.py"


def build_module(reference: str, features: Features, width: int, options: dict[str, Any]) -> nn.Module:
    sizes = len(features.numeric), len(features.fields), width, features.target.outputs
    module: nn.Module = load_class(reference, nn.Module)(*sizes, **options)
    for tensor in chain(module.parameters(), module.buffers()):
        if 0 in tensor.stride():  # as after `expand`: saved values could not be copied into it
            tensor.data = tensor.data.contiguous()
    return module


class Sequence:
    """One pass of a module over rows in their order, with the state that it carries, if any."""

    def __init__(self, module: nn.Module, outputs: int, is_stateful: bool) -> None:
        self._module, self._outputs, self._is_stateful = module, outputs, is_stateful
        self.state: Tensor | tuple[Tensor, ...] | None = None

    def __call__(self, numbers: Tensor, bins: Tensor, fields: Tensor) -> Tensor:
        if self._is_stateful:
            logits, state = self._module(numbers, fields, self.state)
            # Gradients stop at a batch's start.
            self.state = state.detach() if isinstance(state, Tensor) else tuple(part.detach() for part in state)
        else:
            logits = self._module(numbers, fields)
        if getattr(logits, "shape", None) != (wanted := (len(numbers), self._outputs)):
            found = list(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
            raise InputError(f"model.network: forward returns {found}, where [rows, outputs] is {list(wanted)}")
        return logits  # type: ignore[no-any-return]
