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


def uses_bf16(precision: str, device: torch.device) -> bool:
    if precision == "auto":
        return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return precision == "bf16"
