"""Structured pruning with FastNAS, from NVIDIA's ModelOpt."""

import torch
from modelopt.torch import prune
from torch import Tensor, nn

from benchmarks.bfloat16 import autocast
from benchmarks.context import BenchmarkContext
from benchmarks.flops import create_flops_counter
from rankcut.data.augmentation import Augmentation
from rankcut.data.image_cache import ImageCache
from rankcut.device.memory import CPU
from rankcut.model.network import Network
from rankcut.prune.candidate import CandidateBuilder

CHANNEL_DIVISOR = 8
CHANNEL_RATIOS = [eighths / 8 for eighths in range(1, 9)]
SCORED_BATCH_COUNT = 2


class TraceableModel(nn.Module):
    """The layers up to the head's last convolutions, as FastNAS cannot trace the stock model."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model.model

    def forward(self, x: Tensor) -> list[Tensor]:
        *layers, head = self.model
        outputs: list[Tensor] = []
        for layer in layers:
            x = layer(x) if layer.f == -1 else torch.cat([outputs[source] for source in layer.f], 1)
            outputs.append(x)
        return [
            branch[level](outputs[source])
            for branch in (head.cv2, head.cv3)
            for level, source in enumerate(head.f)
        ]


def prune_with_fastnas(context: BenchmarkContext, model: nn.Module, flops_fraction: float) -> float:
    """Prune `model` in place, and return the fraction of its FLOPs that remains.

    FastNAS scores 300 candidates, too many for AP, so it scores them by rankcut's divergence.
    """
    image_size = context.baseline.imgsz
    baseline = context.baseline.network
    images = ImageCache(context.splits.train, image_size, CPU)
    augmentation = Augmentation.from_train_args(context.recipe)
    builder = CandidateBuilder.from_images(baseline, images, augmentation)
    batches = builder.get_resized_batches(baseline)[:SCORED_BATCH_COUNT]
    candidate = Network(baseline.arch, model.model)

    @torch.no_grad()
    def predict_batches(network: Network) -> list:
        with autocast(CPU):
            return [network(batch) for batch in batches]

    baseline_predictions = predict_batches(baseline)

    def score_candidate(_: nn.Module) -> float:
        divergences = map(builder.divergence, predict_batches(candidate), baseline_predictions)
        return -float(sum(divergences))

    example = torch.rand(1, 3, image_size, image_size)
    get_flops_fraction = create_flops_counter(model, example)
    space = prune.fastnas.FastNASConfig()
    space["nn.Conv2d"]["*"].update(channel_divisor=CHANNEL_DIVISOR, channels_ratio=CHANNEL_RATIOS)
    space["nn.BatchNorm2d"]["*"].update(
        feature_divisor=CHANNEL_DIVISOR, features_ratio=CHANNEL_RATIOS
    )
    prune.prune(
        TraceableModel(model),
        mode=[("fastnas", space)],
        constraints={"flops": f"{flops_fraction:.0%}"},
        dummy_input=example,
        config={"score_func": score_candidate},
    )
    return get_flops_fraction()
