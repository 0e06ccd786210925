"""Optimizers for the dense weights, on torch's fused kernels.

These call torch's functions, since its optimizer classes import its compiler: over a second of each run.
"""

import torch
from torch import Tensor
from torch.optim.adagrad import adagrad
from torch.optim.adamw import adamw

from trainshed.training.settings import GradientSettings

_UPDATES_PER_SWEEP = 128
_MOMENTS = ("step", "exp_avg", "exp_avg_sq")
Moments = dict[str, list[Tensor]]  # of each kind, one for each parameter
_STATE = {"adamw": _MOMENTS, "adam": _MOMENTS, "adagrad": ("squares",), "sgd": ()}


class DenseOptimizer:
    def __init__(self, parameters: list[Tensor], settings: GradientSettings) -> None:
        self._parameters = parameters
        self._settings = settings
        self._adagrad_steps = [torch.zeros(()) for _ in parameters]  # read only to decay its rate, which is off
        # A fused kernel pairs weights and gradients by their places in memory.
        self._can_fuse = all(value.is_contiguous() for value in parameters)
        self.state = {
            name: [value.new_zeros(() if name == "step" else value.shape) for value in parameters]
            for name in _STATE[settings.optimizer]
        }

    def exchange(self, gradients: list[Tensor]) -> list[Tensor]:
        """From this worker's gradients to those that `step` takes."""
        return gradients

    def norm(self, gradients: list[Tensor]) -> Tensor:
        """Of exchanged gradients. The table's may come first."""
        return torch.nn.utils.get_total_norm(gradients)

    def moments(self) -> Moments:
        return self.state

    def restore(self, moments: Moments) -> None:
        for name, values in self.state.items():
            for value, saved in zip(values, moments[name], strict=True):
                value.copy_(saved)

    def step(self, gradients: list[Tensor], rate: float, updates: int = 1) -> None:
        settings, state, parameters = self._settings, self.state, self._parameters
        gradients = [gradient.contiguous() for gradient in gradients]
        if settings.clip_norm:
            norm = self.norm(gradients)
            torch._foreach_mul_(gradients, (settings.clip_norm / (norm + 1e-6)).clamp(max=1))
        if settings.weight_decay:
            torch._foreach_mul_(parameters, 1 - rate * settings.weight_decay)
        if settings.optimizer == "sgd":
            torch._foreach_add_(parameters, gradients, alpha=-rate)
        elif settings.optimizer == "adagrad":
            is_on_cpu = parameters[0].device.type == "cpu"  # torch 2.11 has a fused kernel only there
            adagrad(
                *(parameters, gradients, state["squares"], self._adagrad_steps),
                fused=is_on_cpu and self._can_fuse,
                foreach=not is_on_cpu,
                lr=rate,
                lr_decay=0.0,
                weight_decay=0.0,
                eps=settings.epsilon,
                maximize=False,
            )
        else:
            adamw(
                *(parameters, gradients, state["exp_avg"], state["exp_avg_sq"], [], state["step"]),
                fused=self._can_fuse,
                amsgrad=False,
                beta1=settings.betas[0],
                beta2=settings.betas[1],
                lr=rate,
                weight_decay=0.0,
                eps=settings.epsilon,
                maximize=False,
            )
            # A dead unit's moments decay into subnormal numbers, on which a CPU is many times as slow.
            for moment in state["exp_avg"] + state["exp_avg_sq"] if updates % _UPDATES_PER_SWEEP == 0 else []:
                moment.masked_fill_(moment.abs() < 1e-30, 0)
