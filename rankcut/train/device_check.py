"""Check a GPU against the CPU on a few distillation steps, and disable faulty optimizations."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

import torch
from torch import Tensor

from rankcut.data.augmentation import Augmentation, generate_batches
from rankcut.data.dataset import Sample
from rankcut.data.image_cache import ImageCache
from rankcut.device.memory import CPU, is_out_of_memory
from rankcut.device.optimizations import (
    Optimization,
    describe_failure,
    disable_optimization,
    get_enabled_optimizations,
    restrict_optimizations,
)
from rankcut.errors import InputError
from rankcut.model.network import Network
from rankcut.space.layer_spec import get_max_stride
from rankcut.train.cuda_graph import EAGER_STEPS
from rankcut.train.distill import BATCH_SIZE, Distiller
from rankcut.train.loop import DivergedError, TrainingOptions
from rankcut.train.teacher import Teacher

STEPS = EAGER_STEPS + 5  # so that most steps are CUDA graph replays
WEIGHT_NOISE = 0.2  # relative standard deviation
MAX_IMGSZ = 128  # so that the CPU reference takes seconds
# Relative error of a kernel's update. Trained models gave 0.01 in emulated TF32, 0.25 in bfloat16.
TOLERANCE = 0.1
TOLERANCES = {Optimization.CUDA_GRAPHS: TOLERANCE, Optimization.MIXED_PRECISION: 0.6}


def check_device(
    baseline: Network, samples: Sequence[Sample], device: torch.device, micro_batch_size: int
) -> str | None:
    """Disable each optimization that fails on `device` or changes the weight updates.

    Return a warning if float32 on `device` disagrees with the CPU. `baseline` must be on the CPU.
    """

    def compute_updates(target_device: torch.device, enabled: list[Optimization]) -> list[Tensor]:
        with restrict_optimizations(enabled, target_device):
            return _compute_weight_updates(
                baseline, samples[:BATCH_SIZE], target_device, micro_batch_size
            )

    try:
        cpu_updates = compute_updates(CPU, [])
    except DivergedError:
        return None  # the weights are invalid, which the baseline's evaluation reports
    try:
        float32_updates = compute_updates(device, [])
    except (RuntimeError, TypeError, DivergedError) as error:  # TypeError: a dtype that MPS lacks
        if is_out_of_memory(error):
            raise
        raise InputError(
            f"Training does not work on {device}: {describe_failure(error)}. Use --device cpu."
        ) from error

    for optimization in get_enabled_optimizations(device):
        try:
            updates = compute_updates(device, [optimization])
            relative_error = _compute_relative_error(updates, float32_updates)
        except (RuntimeError, DivergedError) as error:
            if is_out_of_memory(error):
                raise
            disable_optimization(optimization, device, describe_failure(error))
            continue
        if relative_error > TOLERANCES[optimization]:
            reason = f"the weight updates of a test distillation differ by {relative_error:.0%}"
            disable_optimization(optimization, device, reason)

    relative_error = _compute_relative_error(float32_updates, cpu_updates)
    if relative_error > TOLERANCE:
        return (
            f"The weight updates of a test distillation on {device} differ from the CPU's by "
            f"{relative_error:.0%}. Consider --device cpu."
        )
    return None


def _compute_weight_updates(
    baseline: Network, samples: Sequence[Sample], device: torch.device, micro_batch_size: int
) -> list[Tensor]:
    """Distill a perturbed copy of `baseline`, and return the change in each kernel.

    The gradients of an exact copy would be dominated by rounding error.
    """
    assert baseline.arch.imgsz
    image_size = min(baseline.arch.imgsz, MAX_IMGSZ)
    image_size = max(image_size, get_max_stride(baseline.arch))
    original = Network(replace(baseline.arch, imgsz=image_size), deepcopy(baseline.model))
    student = _perturb_weights(original).to_device(device)
    initial_kernels = [kernel.detach().cpu().clone() for kernel in _get_kernels(student)]
    image_cache = ImageCache(samples, image_size, device)
    batch = next(generate_batches(image_cache, BATCH_SIZE // 2, Augmentation(), seed=1))
    teacher = Teacher.from_baseline(original.to_device(device), image_cache, [batch])
    distiller = Distiller(teacher, image_cache, Augmentation(), seed=0)
    distiller.distill(student, range(STEPS), TrainingOptions(micro_batch_size))
    kernels = zip(_get_kernels(student), initial_kernels, strict=True)
    return [kernel.detach().cpu() - initial for kernel, initial in kernels]


@torch.no_grad()
def _perturb_weights(network: Network) -> Network:
    perturbed = deepcopy(network)
    generator = torch.Generator().manual_seed(0)
    for kernel in _get_kernels(perturbed):
        kernel.mul_(1 + WEIGHT_NOISE * torch.randn(kernel.shape, generator=generator))
    return perturbed


def _get_kernels(network: Network) -> list[Tensor]:
    return [weight for weight in network.model[:-1].parameters() if weight.ndim == 4]


def _compute_relative_error(updates: list[Tensor], expected_updates: list[Tensor]) -> float:
    """Return the median over kernels, since rounding error dominates in the insensitive ones."""
    errors = [
        (update - expected).norm() / expected.norm()
        for update, expected in zip(updates, expected_updates, strict=True)
    ]
    return float(torch.stack(errors).nanmedian())
