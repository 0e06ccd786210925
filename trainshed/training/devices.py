"""Choosing the device and the precision."""

import torch

from trainshed.errors import InputError


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= (present := torch.cuda.device_count()):
        cause = f"this machine has {present} CUDA devices" if torch.version.cuda else "this torch has no CUDA support"
        raise InputError(f"train.device: {name} is not available: {cause}; use auto or cpu")
    return device


def choose_precision(wanted: str, device: torch.device, is_mostly_products: bool) -> torch.dtype:
    """On a CPU, the casts only pay for a network that spends its time in matrix products."""
    if wanted != "auto":
        return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[wanted]
    if device.type == "cuda":
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bf16 = is_mostly_products and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if has_bf16 else torch.float32
