"""The output layer and its smoothed cross-entropy in one, a few rows at a time, with the gradient written out.

All of a batch's logits at once would be the largest tensor in training, and autograd would keep three such.
"""

from typing import Any

import torch
from torch import Tensor

_LOGITS_AT_ONCE = {"cpu": 1 << 22, "cuda": 1 << 28}


class _SmoothedLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, vectors: Tensor, weight: Tensor, bias: Tensor, wanted: Tensor, smoothing: float
    ) -> Tensor:
        kind = vectors.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else weight.dtype
        rows = max(_LOGITS_AT_ONCE[kind] // len(bias), 256)
        loss, vector_gradients = weight.new_zeros(()), []
        weight_gradients, bias_gradients = torch.zeros_like(weight), torch.zeros_like(bias)
        with torch.autocast(kind, enabled=False):
            short_weight, short_bias = weight.to(dtype), bias.to(dtype)
            mean_weight, mean_bias = weight.mean(0), bias.mean()
            for chunk, pieces in zip(vectors.to(dtype).split(rows), wanted[:, None].split(rows), strict=True):
                logits = torch.addmm(short_bias, chunk, short_weight.T)
                right = logits.gather(1, pieces).sum(dtype=loss.dtype)
                logs = logits.log_softmax(1)
                # The mean of a row's log-probabilities is the right one's, less how far its logit is above their mean.
                lead = right - chunk.sum(0, dtype=loss.dtype) @ mean_weight - len(chunk) * mean_bias
                loss += smoothing * lead - logs.gather(1, pieces).sum(dtype=loss.dtype)
                gradients = logs.exp_()
                gradients.scatter_(1, pieces, gradients.gather(1, pieces) - (1 - smoothing))
                vector_gradients.append(gradients @ short_weight)
                weight_gradients += (gradients.T @ chunk).to(weight.dtype)
                bias_gradients += gradients.sum(0)
            # Smoothing takes the same from every slope.
            even = smoothing / len(bias)
            weight_gradients -= even * vectors.sum(0, dtype=weight.dtype)
            joined = torch.cat(vector_gradients).to(weight.dtype) - smoothing * mean_weight
        context.gradients = joined, weight_gradients, bias_gradients - even * len(vectors)
        return loss

    @staticmethod
    def backward(context: Any, factor: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradients.mul_(factor) for gradients in context.gradients), None, None


def smoothed_loss(vectors: Tensor, weight: Tensor, bias: Tensor, wanted: Tensor, smoothing: float) -> Tensor:
    """Summed over the rows."""
    loss: Tensor = _SmoothedLoss.apply(vectors, weight, bias, wanted, smoothing)
    return loss


def alignment_loss(attention: Tensor, links: Tensor) -> Tensor:
    return -(links * (attention + 1e-6).log()).sum()
