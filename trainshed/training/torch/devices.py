"""Choosing the device and the precision."""

import torch

from trainshed.runtime.errors import InputError
from trainshed.training.distributed.process_group import current_process_group


def choose_device(name: str, workers: int = 1) -> torch.device:
    """A machine's workers take one GPU each, from the named one on."""
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    process_group, first = current_process_group(), int(name.partition(":")[2] or 0)
    if first + (workers := max(workers, process_group.local_size)) > (present := torch.cuda.device_count()):
        cause = f"this machine has {present} CUDA devices" if torch.version.cuda else "this torch has no CUDA support"
        if workers > 1 and present:
            raise InputError(f"train.workers: {workers} need a GPU each, and {cause}; use fewer, or train.device: cpu")
        raise InputError(f"train.device: {name} is not available: {cause}; use auto or cpu")
    return torch.device("cuda", first + process_group.local_rank)


def choose_precision(wanted: str, device: torch.device, is_mostly_products: bool) -> torch.dtype:
    """On a CPU, the casts only pay for a network that spends its time in matrix products."""
    if wanted != "auto":
        return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[wanted]
    if device.type == "cuda":
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bf16 = is_mostly_products and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if has_bf16 else torch.float32
