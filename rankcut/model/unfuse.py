"""Rewrite saved layers in the form that training needs, with the same outputs."""

import contextlib
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv, ConvTranspose, RepConv, RepVGGDW, v10Detect

from rankcut.data.dataset import Sample, subsample_evenly
from rankcut.data.image_cache import ImageCache
from rankcut.layers.conv import compute_batch_norm_scale
from rankcut.layers.detect import ONE_TO_ONE_PREFIX
from rankcut.model.network import Network

BATCH_NORM_EPS = 1e-3  # Ultralytics sets this in every model that it builds
CALIBRATION_IMAGE_COUNT = 16


@torch.no_grad()
def unfuse_model(model: Any) -> bool:
    """Restore the BatchNorms and branches that `fuse()` removed. Return whether it was fused."""
    was_fused = any(isinstance(unit, Conv) and not hasattr(unit, "bn") for unit in model.modules())
    _restore_head_branches(model.model[-1])
    for unit in list(model.modules()):
        if isinstance(unit, RepConv) and not hasattr(unit, "conv1"):
            unit.conv1, unit.conv2 = _split_branches(unit.conv, small_kernel=1)
            unit.bn = None
            del unit.conv
        elif isinstance(unit, RepVGGDW) and not hasattr(unit, "conv1"):
            unit.conv, unit.conv1 = _split_branches(unit.conv, small_kernel=3)
        elif isinstance(unit, Conv):
            _move_bias_to_batch_norm(unit, unit.conv)
        elif isinstance(unit, ConvTranspose) and not hasattr(unit, "bn"):
            _move_bias_to_batch_norm(unit, unit.conv_transpose)
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d) and norm.eps != BATCH_NORM_EPS:
            variance: Any = norm.running_var
            norm.weight.mul_(((variance + BATCH_NORM_EPS) / (variance + norm.eps)).sqrt())
            norm.eps = BATCH_NORM_EPS
    model.eval()
    return was_fused


def _move_bias_to_batch_norm(unit: Any, conv: Any) -> None:
    """Move the bias of `conv` into `unit.bn`, which is created as an identity if it is missing.

    Fused convolutions have a bias, and so do some in the official YOLO12 weights.
    """
    if not hasattr(unit, "bn"):
        unit.bn = nn.BatchNorm2d(conv.out_channels, BATCH_NORM_EPS)
        unit.bn.running_var -= BATCH_NORM_EPS
    if conv.bias is not None:
        unit.bn.running_mean -= conv.bias
        conv.bias = None


def _split_branches(conv: Any, small_kernel: int) -> tuple[Conv, Conv]:
    """Return two `Conv`s whose sum is `conv`. The second has a BatchNorm weight of zero."""
    main, small = (
        Conv(conv.in_channels, conv.out_channels, kernel, conv.stride, g=conv.groups, act=False)
        for kernel in (conv.kernel_size[0], small_kernel)
    )
    margin = (conv.kernel_size[0] - small_kernel) // 2
    small.conv.weight.copy_(conv.weight[..., margin:-margin, margin:-margin])
    small.bn.weight.zero_()
    main.conv = conv
    del main.bn
    _move_bias_to_batch_norm(main, conv)
    return main, small


def _restore_head_branches(head: Any) -> None:
    """Copy the remaining branch over a removed one that the head cannot be built without."""
    if getattr(head, "cv2", None) is None or not list(head.cv2.parameters()):
        source_prefix, target_prefix, head.end2end = ONE_TO_ONE_PREFIX, "", True
    elif isinstance(head, v10Detect) and head.one2one_cv2 is None:
        source_prefix, target_prefix, head.end2end = "", ONE_TO_ONE_PREFIX, False
    else:
        return
    one_to_one_names = [name for name in head._modules if ONE_TO_ONE_PREFIX in name]
    for one_to_one_name in one_to_one_names:
        name = one_to_one_name.removeprefix(ONE_TO_ONE_PREFIX)
        setattr(head, target_prefix + name, deepcopy(getattr(head, source_prefix + name)))


@torch.no_grad()
def calibrate_batch_norm(network: Network, samples: Sequence[Sample], imgsz: int) -> None:
    """Estimate each BatchNorm's statistics from `samples`, preserving its evaluation output.

    An unfused model has placeholder statistics, so its outputs would jump once training starts.
    """
    cache = ImageCache(subsample_evenly(samples, CALIBRATION_IMAGE_COUNT), imgsz, network.device)
    with contextlib.ExitStack() as hooks:
        for norm in network.modules():
            if isinstance(norm, nn.BatchNorm2d):
                hooks.enter_context(norm.register_forward_pre_hook(_set_statistics))
        network.eval().predict_all_branches(cache.get_images(np.arange(len(cache))))


def _set_statistics(norm: Any, inputs: tuple[Tensor, ...]) -> None:
    variance, mean = torch.var_mean(inputs[0], (0, 2, 3), correction=0)
    scale = compute_batch_norm_scale(norm)
    norm.bias += scale * (mean - norm.running_mean)
    norm.weight.copy_(scale * (variance + norm.eps).sqrt())
    norm.running_mean.copy_(mean)
    norm.running_var.copy_(variance)
