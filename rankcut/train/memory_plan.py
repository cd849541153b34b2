"""Divide the free memory between a distillation step and the image caches, in advance."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from rankcut.data.augmentation import get_calibration_batch_size
from rankcut.data.image_cache import CACHE_MEMORY_FRACTION, estimate_cache_bytes
from rankcut.device.memory import CPU, get_free_memory
from rankcut.measure.complexity import compute_complexity, trace_at_native_size
from rankcut.space.arch import Arch
from rankcut.space.layer_spec import LayerSpec
from rankcut.train.distill import BATCH_SIZE

USABLE_MEMORY_FRACTION = 0.85  # the rest allows for fragmentation and library workspaces

# Upper bounds in float32, which `python -m benchmarks.memory` compares with a real step.
# A multiple of the saved activations, which covers the teacher's features, the loss and gradients.
STEP_FACTOR = 1.5
# Per parameter: baseline, teacher, parent and student; gradients, momentum, moments and whiteners.
PARAMETER_BYTES = 12 * 4
# Per pixel of one image: the calibration batches, and the mosaics of the batches in use.
PIXEL_BYTES = 2400


@dataclass(frozen=True)
class MemoryPlan:
    micro_batch_size: int
    cache_capacity: dict[torch.device, float]  # bytes per image cache, preferred device first
    shortfall: float  # bytes that may be missing even for the smallest batch


def plan_memory(
    arch: Arch,
    image_counts: Sequence[int],
    device: torch.device,
    worker_devices: Sequence[torch.device],
) -> MemoryPlan:
    """Plan the memory of a worker on `device`, with one image cache for each of `image_counts`.

    `worker_devices` lists the device of every worker on this machine, including this one.
    """
    assert arch.imgsz
    worker_bytes = USABLE_MEMORY_FRACTION * get_free_memory(device) / worker_devices.count(device)
    available_bytes = worker_bytes - estimate_fixed_bytes(arch)
    bytes_per_image = estimate_bytes_per_image(arch)
    # Calibration batches are small, and are never split into micro-batches.
    required_bytes = bytes_per_image * get_calibration_batch_size(arch.imgsz)
    capacity = {device: CACHE_MEMORY_FRACTION * max(available_bytes - required_bytes, 0)}
    if device.type == "cuda":
        capacity[CPU] = CACHE_MEMORY_FRACTION * get_free_memory(CPU) / len(worker_devices)
    cache_sizes = [estimate_cache_bytes(count, arch.imgsz) for count in image_counts]
    cached_bytes = sum(byte_count for byte_count in cache_sizes if byte_count < capacity[device])
    micro_batch_size = int((available_bytes - cached_bytes) / bytes_per_image)
    return MemoryPlan(
        micro_batch_size=min(max(micro_batch_size, 1), BATCH_SIZE),
        cache_capacity=capacity,
        shortfall=max(required_bytes - available_bytes, 0),
    )


def estimate_fixed_bytes(arch: Arch) -> float:
    """Estimate the memory that a worker needs regardless of its micro-batch size."""
    assert arch.imgsz
    return PARAMETER_BYTES * compute_complexity(arch).params + PIXEL_BYTES * arch.imgsz**2


def estimate_bytes_per_image(arch: Arch) -> float:
    """Estimate the memory that each image of a micro-batch adds."""
    return STEP_FACTOR * sum(map(_count_activation_bytes, trace_at_native_size(arch)))


@lru_cache(maxsize=256)
def _count_activation_bytes(spec: LayerSpec) -> int:
    """Count the bytes that autograd saves for one layer's backward pass, on meta tensors."""
    saved_tensors: dict[int, Tensor] = {}

    def record_tensor(tensor: Tensor) -> Tensor:
        if not isinstance(tensor, torch.nn.Parameter):
            saved_tensors[id(tensor)] = tensor
        return tensor

    with (
        torch.device("meta"),
        torch.enable_grad(),
        torch.autograd.graph.saved_tensors_hooks(record_tensor, lambda tensor: tensor),
    ):
        spec.build_layer()(spec.create_example_input())
    return sum(tensor.nbytes for tensor in saved_tensors.values())
