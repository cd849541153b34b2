"""The baseline in a form that the peers' dependency tracers can follow."""

import torch
from torch import Tensor, nn
from ultralytics.cfg import get_cfg
from ultralytics.nn.modules import C2f, Conv

from rankcut.blocks.block import copy_batch_norm
from rankcut.model.checkpoint import to_ultralytics_model
from rankcut.model.network import Network


class SplitC2f(nn.Module):
    """A C2f with its first convolution split in two, because the tracers cannot follow `chunk`."""

    def __init__(self, stage: C2f) -> None:
        super().__init__()
        for name in ("i", "f", "type", "m", "cv2"):
            setattr(self, name, getattr(stage, name))
        source = stage.cv1
        self.halves = nn.ModuleList(Conv(source.conv.in_channels, stage.c) for _ in range(2))
        for half, rows in zip(self.halves, (slice(stage.c), slice(stage.c, None)), strict=True):
            half.conv.weight.data = source.conv.weight.data[rows].clone()
            half.bn.eps = source.bn.eps
            half.bn.momentum = source.bn.momentum
            copy_batch_norm(half.bn, source.bn, rows)

    def forward(self, x: Tensor) -> Tensor:
        parts = [half(x) for half in self.halves]
        for block in self.m:
            parts.append(block(parts[-1]))
        return self.cv2(torch.cat(parts, 1))


def build_prunable_model(network: Network) -> nn.Module:
    model = to_ultralytics_model(network)
    layers = [SplitC2f(layer) if isinstance(layer, C2f) else layer for layer in model.model]
    model.model = nn.Sequential(*layers)
    model.args = get_cfg()
    return model
