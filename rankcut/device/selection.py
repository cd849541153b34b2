"""Select the device and the training precision."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from ultralytics.utils.torch_utils import get_cpu_info

from rankcut.device.memory import is_out_of_memory
from rankcut.device.optimizations import Optimization, get_enabled_optimizations
from rankcut.errors import InputError


def parse_devices(text: str | None) -> list[torch.device]:
    """Parse `cpu`, `mps`, `0` or `0,1`. The default is CUDA, then MPS, then the CPU."""
    available = ["cpu", "mps"] if torch.backends.mps.is_available() else ["cpu"]
    text = text or ("0" if torch.cuda.is_available() else available[-1])
    gpu_names = [str(index) for index in range(torch.cuda.device_count())]
    available += gpu_names
    names = [
        name.strip().removeprefix("cuda").lstrip(":") or "0" for name in text.lower().split(",")
    ]
    if not set(names) <= set(available):
        raise InputError(f"There is no device {text!r} here. Choose from {', '.join(available)}.")
    return [torch.device(f"cuda:{name}" if name in gpu_names else name) for name in names]


def get_device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else str(get_cpu_info())


def get_training_dtype(device: torch.device) -> torch.dtype:
    if Optimization.MIXED_PRECISION not in get_enabled_optimizations(device):
        return torch.float32
    has_bfloat16 = device.type == "cpu" or torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if has_bfloat16 else torch.float16


def uses_cuda_graphs(device: torch.device) -> bool:
    return Optimization.CUDA_GRAPHS in get_enabled_optimizations(device)


def autocast(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    dtype = get_training_dtype(device)
    if dtype == torch.float32:
        return contextlib.nullcontext()
    # Cached casts do not survive CUDA graph capture.
    return torch.autocast(device.type, dtype, cache_enabled=False)


@contextlib.contextmanager
def use_device(device: torch.device) -> Iterator[None]:
    """Make `device` current, and convert out-of-memory errors to `InputError`.

    CUDA streams and graphs belong to the current device.
    """
    try:
        with torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext():
            yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(
            f"Out of memory on {device}. Free memory, or use another --device."
        ) from error
