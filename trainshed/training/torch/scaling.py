"""Keeping gradients in range: scaling the loss for fp16, and reining in a norm that is far above the usual."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.utils import get_total_norm

from trainshed.training.settings import CostScaling, GradientScaling

Norm = Callable[[list[Tensor]], Tensor]

_WINDOW = 100  # updates


class CostScaler:
    def __init__(self, settings: CostScaling, norm: Norm = get_total_norm) -> None:
        self._settings, self._norm = settings, norm
        self.state = torch.tensor([settings.factor, 0], dtype=torch.float64)  # and the clean updates in a row

    @property
    def factor(self) -> float:
        return float(self.state[0])

    def unscale(self, gradients: list[Tensor]) -> bool:
        """Returns whether to go on with the update. This waits for the device."""
        settings, (factor, clean) = self._settings, self.state.tolist()
        is_clean = bool(self._norm(gradients).isfinite())
        if not is_clean and factor > settings.minimum and settings.multiplier > 1:
            self.state[0], self.state[1] = max(factor / settings.multiplier, settings.minimum), 0
            return False
        for gradient in [] if is_clean else gradients:
            gradient.nan_to_num_(0, torch.finfo(torch.float16).max, torch.finfo(torch.float16).min)
        torch._foreach_div_(gradients, factor)
        self.state[1] = clean = (clean + 1) * is_clean
        if is_clean and clean % settings.period == 0:
            self.state[0] *= settings.multiplier
        return True


class NormTracker:
    """Running figures of the gradient's norm for each token. All stays on the device."""

    def __init__(self, settings: GradientScaling | None, device: torch.device, norm: Norm = get_total_norm) -> None:
        self._settings, self._norm = settings, norm
        self.state = torch.zeros(4, device=device)  # the mean norm; mean and variance of what is judged; updates

    @property
    def mean_norm(self) -> float:
        return float(self.state[0])

    def rein_in(self, gradients: list[Tensor], tokens: float) -> None:
        norm, settings = self._norm(gradients) / tokens, self._settings
        mean_norm, mean, variance, updates = self.state
        rate = 2 / (updates.add_(1).clamp(max=_WINDOW) + 1)
        if settings:
            judged = norm.clamp(min=1e-30).log() if settings.log else norm
            is_outlier = (updates > _WINDOW) & (judged - mean > settings.deviations * variance.sqrt())
            factor = torch.where(is_outlier, (mean - judged).exp() if settings.log else mean / judged, 1)
            torch._foreach_mul_(gradients, factor)
            norm, judged = norm * factor, torch.where(is_outlier, mean, judged)
            gap = judged - mean
            mean.add_(rate * gap)
            variance.add_(rate * gap**2).mul_(1 - rate)
        mean_norm.lerp_(norm, rate)
