"""Global structured pruning with Torch-Pruning, by Taylor importance."""

from collections.abc import Iterator
from itertools import islice

import torch
import torch_pruning
from torch import Tensor, nn
from ultralytics.nn.modules import C2PSA, PSA
from ultralytics.nn.modules.block import PSABlock
from ultralytics.utils.ops import xyxy2xywh

from benchmarks.bfloat16 import autocast, enable_bfloat16_training
from benchmarks.context import BenchmarkContext
from benchmarks.flops import create_flops_counter
from rankcut.data.augmentation import Augmentation, generate_batches
from rankcut.data.image_cache import ImageCache
from rankcut.device.memory import CPU

STEP_RATIO = 0.12  # of the remaining channels, pruned in one step
MAX_STEPS = 20
GRADIENT_BATCH_COUNT = 2
BATCH_SIZE = 16


def prune_by_importance(
    context: BenchmarkContext, model: nn.Module, flops_fraction: float
) -> float:
    """Prune `model` in place, and return the fraction of its FLOPs that remains."""
    model.cpu().requires_grad_(True).eval()
    model.criterion = None  # the loss stays on the device where it was created
    image_size = context.baseline.imgsz
    example = torch.rand(1, 3, image_size, image_size)
    get_flops_fraction = create_flops_counter(model, example)
    images = ImageCache(context.splits.train, image_size, CPU)
    batches = generate_batches(images, BATCH_SIZE, Augmentation.from_train_args(context.recipe), 0)
    pruner = torch_pruning.pruner.BasePruner(
        model,
        example,
        torch_pruning.importance.GroupTaylorImportance(),  # well ahead of LAMP on validation
        global_pruning=True,
        iterative_steps=MAX_STEPS,
        iterative_pruning_ratio_scheduler=_schedule_ratios,
        round_to=8,
        ignored_layers=_list_ignored_layers(model),
    )
    for _ in range(MAX_STEPS):
        if get_flops_fraction() <= flops_fraction:
            break
        _accumulate_gradients(model, batches)
        for group in pruner.step(interactive=True):
            if get_flops_fraction() > flops_fraction:
                group.prune()
    model.zero_grad()
    model.criterion = None
    return get_flops_fraction()


def _schedule_ratios(final_ratio: float, step_count: int) -> list[float]:
    return [1 - (1 - STEP_RATIO) ** step for step in range(step_count + 1)]


def _list_ignored_layers(model: nn.Module) -> list[nn.Module]:
    head = model.model[-1]
    output_convs = [
        module
        for module in head.modules()
        if isinstance(module, nn.Conv2d) and module.bias is not None
    ]
    attention = [module for module in model.modules() if isinstance(module, C2PSA | PSA | PSABlock)]
    return [*output_convs, head.dfl, *attention]


def _accumulate_gradients(model: nn.Module, batches: Iterator[tuple[Tensor, Tensor]]) -> None:
    """Use batch statistics, as BatchNorm's running statistics are stale after a pruning step."""
    model.train().zero_grad()
    for images, labels in islice(batches, GRADIENT_BATCH_COUNT):
        is_box = labels.any(2)
        rows = labels[is_box]
        batch = {
            "img": images.contiguous(memory_format=torch.channels_last),
            "batch_idx": is_box.nonzero()[:, 0],
            "cls": rows[:, 0],
            "bboxes": xyxy2xywh(rows[:, 1:]) / images.shape[-1],
        }
        with enable_bfloat16_training(CPU), autocast(CPU):
            losses, _ = model.loss(batch)
        losses.sum().backward()
