"""Count the FLOPs of a model that a peer prunes in place."""

from collections.abc import Callable
from contextlib import ExitStack

import torch
from torch import Tensor, nn


def create_flops_counter(model: nn.Module, example: Tensor) -> Callable[[], float]:
    """Return a function that gives the remaining fraction of the convolutions' FLOPs.

    Pruning keeps the feature maps' spatial sizes, so one forward pass serves every later count.
    """
    pixel_counts: dict[nn.Module, int] = {}

    def record_pixel_count(conv: nn.Module, inputs: object, output: Tensor) -> None:
        pixel_counts[conv] = output[0, 0].numel()

    with ExitStack() as hooks, torch.no_grad():
        for module in model.modules():
            if isinstance(module, nn.Conv2d):
                hooks.enter_context(module.register_forward_hook(record_pixel_count))
        model(example)

    def count_products() -> int:
        return sum(conv.weight.numel() * count for conv, count in pixel_counts.items())

    initial_count = count_products()
    return lambda: count_products() / initial_count
