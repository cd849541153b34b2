"""Speed optimizations that can fail on a device, and the set that this process has disabled."""

import contextlib
import re
from collections.abc import Callable, Iterator
from enum import Enum

import torch

from rankcut.device.memory import is_out_of_memory

# Ultralytics' check_amp disables mixed precision on the same GPUs.
BROKEN_FLOAT16_GPUS = re.compile(
    r"\b(GTX 16[356]0|T(400|550|600|1000|1200|2000)|K40m)", re.IGNORECASE
)


class Optimization(Enum):
    CUDA_GRAPHS = "CUDA graphs"
    MIXED_PRECISION = "16-bit training"


# The value is the reason, or None while `restrict_optimizations` suspends the optimization.
_disabled_optimizations: dict[tuple[torch.device, Optimization], str | None] = {}


def get_enabled_optimizations(device: torch.device) -> list[Optimization]:
    supported = []
    if device.type == "cuda":
        supported.append(Optimization.CUDA_GRAPHS)
        if not has_broken_float16(device):
            supported.append(Optimization.MIXED_PRECISION)
    elif device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        # Without hardware support, bfloat16 is slower than float32.
        supported.append(Optimization.MIXED_PRECISION)
    return [
        optimization
        for optimization in supported
        if (device, optimization) not in _disabled_optimizations
    ]


def has_broken_float16(device: torch.device) -> bool:
    return bool(BROKEN_FLOAT16_GPUS.search(torch.cuda.get_device_name(device)))


def get_memory_format(device: torch.device) -> torch.memory_format:
    """Return channels-last, which is faster, except on MPS, where its gradients are wrong."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def disable_optimization(optimization: Optimization, device: torch.device, reason: str) -> None:
    _disabled_optimizations[device, optimization] = reason


def describe_disabled_optimizations(device: torch.device) -> list[str]:
    """Return one message for each optimization that was disabled on `device`."""
    return [
        f"Disabled {optimization.value} on {device}: {reason}."
        for (disabled_device, optimization), reason in _disabled_optimizations.items()
        if disabled_device == device and reason
    ]


@contextlib.contextmanager
def restrict_optimizations(allowed: list[Optimization], device: torch.device) -> Iterator[None]:
    """Suspend every optimization on `device` that is not in `allowed`."""
    enabled = get_enabled_optimizations(device)
    suspended = [optimization for optimization in enabled if optimization not in allowed]
    for optimization in suspended:
        _disabled_optimizations[device, optimization] = None
    try:
        yield
    finally:
        for optimization in suspended:
            del _disabled_optimizations[device, optimization]


def run_with_fallback[T](function: Callable[[], T], device: torch.device) -> T:
    """Call `function`. After each failure on a GPU, disable one optimization and retry."""
    while device.type != "cpu" and (enabled := get_enabled_optimizations(device)):
        try:
            return function()
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            disable_optimization(enabled[0], device, describe_failure(error))
    return function()


def describe_failure(error: Exception) -> str:
    first_line, _, _ = str(error).partition("\n")
    return f"it failed ({first_line})"
