"""The alternatives to rankcut. Each function trains one, and returns its checkpoint and cost.

A peer's library is imported when that peer runs, so the other benchmarks work without it.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from torch import nn
from ultralytics.nn.tasks import DetectionModel, load_checkpoint

from benchmarks.context import BenchmarkContext
from benchmarks.fine_tuning import fine_tune_model
from benchmarks.prunable_model import build_prunable_model
from rankcut.measure.complexity import compute_complexity
from rankcut.model.checkpoint import read_checkpoint

STRIDE = 32
PRUNING_STAGE_COUNT = 3
RECOVERY_TIME_FRACTION = 0.05  # of the budget, for training between two pruning stages
RECOVERY_LEARNING_RATE = 5e-4
DISTILLATION_LEARNING_RATE = 1e-3  # better on validation than a third of it or three times it
RESIZED_LEARNING_RATE = 5e-4
NANO_SCALES = {"nano-small": 0.75, "nano": 1.0, "nano-large": 1.25}  # of the baseline's input size


class PeerBudget(NamedTuple):
    seconds: float
    flops_fraction: float


class Peer(NamedTuple):
    title: str
    train: Callable[[BenchmarkContext, PeerBudget], dict]


def train_nano(name: str, context: BenchmarkContext, budget: PeerBudget) -> dict:
    """Fine-tune the nano with Ultralytics' distillation, at the input size that `name` selects."""
    image_size = _scale_image_size(context, NANO_SCALES[name])
    class_count = len(context.baseline.names)
    pretrained, _ = load_checkpoint(context.nano_path)
    model = DetectionModel(pretrained.yaml, nc=class_count, verbose=False)
    model.load(pretrained, verbose=False)
    trained = _distill_model(context, name, model, budget, elapsed=0, image_size=image_size)
    arch = read_checkpoint(context.nano_path).network.arch
    flops = compute_complexity(replace(arch, imgsz=image_size, class_count=class_count)).flops
    return trained | {"flops": flops / context.baseline_flops}


def train_smaller_input(context: BenchmarkContext, budget: PeerBudget) -> dict:
    baseline_size = context.baseline.imgsz
    image_size = _scale_image_size(context, budget.flops_fraction**0.5)
    model, _ = load_checkpoint(context.weights_path)
    model.requires_grad_(True)
    trained = fine_tune_model(
        context, "smaller-input", model, budget.seconds, imgsz=image_size, lr0=RESIZED_LEARNING_RATE
    )
    return trained | {"imgsz": image_size, "flops": (image_size / baseline_size) ** 2}


def train_torch_pruning(context: BenchmarkContext, budget: PeerBudget) -> dict:
    """Prune in stages with short training between them, and then distill."""
    from benchmarks.pruning import prune_by_importance

    start_time = context.clock()
    model = build_prunable_model(context.baseline.network)
    flops_fraction = 1.0
    pruning_seconds = 0.0
    for stage in range(1, PRUNING_STAGE_COUNT + 1):
        stage_start_time = context.clock()
        target_fraction = budget.flops_fraction ** (stage / PRUNING_STAGE_COUNT)
        flops_fraction *= prune_by_importance(context, model, target_fraction / flops_fraction)
        pruning_seconds += context.clock() - stage_start_time
        if stage < PRUNING_STAGE_COUNT:
            seconds = RECOVERY_TIME_FRACTION * budget.seconds
            name = f"torch-pruning-{stage}"
            fine_tune_model(context, name, model, seconds, lr0=RECOVERY_LEARNING_RATE)
    trained = _distill_model(context, "torch-pruning", model, budget, context.clock() - start_time)
    return trained | {"flops": flops_fraction, "pruning_seconds": pruning_seconds}


def train_modelopt(context: BenchmarkContext, budget: PeerBudget) -> dict:
    """Prune in one step, and then distill."""
    from benchmarks.fastnas import prune_with_fastnas

    start_time = context.clock()
    model = build_prunable_model(context.baseline.network)
    flops_fraction = prune_with_fastnas(context, model, budget.flops_fraction)
    pruning_seconds = context.clock() - start_time
    trained = _distill_model(context, "modelopt", model, budget, pruning_seconds)
    return trained | {"flops": flops_fraction, "pruning_seconds": pruning_seconds}


def _scale_image_size(context: BenchmarkContext, scale: float) -> int:
    return STRIDE * math.ceil(context.baseline.imgsz * scale / STRIDE)


def _distill_model(
    context: BenchmarkContext,
    name: str,
    model: nn.Module,
    budget: PeerBudget,
    elapsed: float,
    image_size: int | None = None,
) -> dict:
    """Distill from the baseline for the rest of the budget, of which `elapsed` seconds are used."""
    seconds = max(budget.seconds - elapsed, RECOVERY_TIME_FRACTION * budget.seconds)
    settings = {"lr0": DISTILLATION_LEARNING_RATE, "distill_model": str(context.weights_path)}
    image_size = image_size or context.baseline.imgsz
    trained = fine_tune_model(context, name, model, seconds, imgsz=image_size, **settings)
    return trained | {"imgsz": image_size}


PEERS = {
    **{name: Peer("The nano and distillation", partial(train_nano, name)) for name in NANO_SCALES},
    "smaller-input": Peer("Fine-tuned at a smaller input", train_smaller_input),
    "torch-pruning": Peer("Torch-Pruning and distillation", train_torch_pruning),
    "modelopt": Peer("ModelOpt's FastNAS and distillation", train_modelopt),
}
