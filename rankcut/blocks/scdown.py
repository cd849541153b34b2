"""Spatial-channel decoupled downsampling of YOLOv10 (arXiv 2405.14458), as an `SCDown` row.

The paper trains it from scratch. Here it is initialized from the stride-2 convolution that it
replaces, by a rank-1 factorization and then by least-squares reconstruction.
"""

import torch
from torch import Tensor
from torch.nn import functional

from rankcut.blocks.block import Block, copy_batch_norm, factorize_kernels
from rankcut.blocks.least_squares import compute_preactivation, fit_least_squares
from rankcut.layers.row import Layer, Row


def rewrite_row(row: Row) -> Row:
    return Row(row.sources, 1, "SCDown", (row.width, 3, 2))


def initialize_weights(new: Layer, old: Layer) -> None:
    pointwise_weights, filters = factorize_kernels(old.conv.weight)
    new.cv1.conv.weight.copy_(pointwise_weights[..., None, None])
    new.cv2.conv.weight.copy_(filters)
    copy_batch_norm(new.cv1.bn, old.bn)
    # SCDown has no final activation, so its last BatchNorm must reproduce the mean and standard
    # deviation of the old activation's output. They are estimated for a Gaussian preactivation.
    quantiles = torch.special.ndtri(torch.linspace(0.01, 0.99, 50)).to(old.bn.weight)[:, None]
    outputs = old.act(quantiles * old.bn.weight + old.bn.bias)
    new.cv2.bn.weight.copy_(outputs.std(0))
    new.cv2.bn.bias.copy_(outputs.mean(0))


def fit_layer(new: Layer, old: Layer, inputs: Tensor) -> None:
    """Fit the 1x1 convolution on each window's mean, then the depthwise 3x3 on its output."""
    window_means = functional.avg_pool2d(inputs, 3, 2, 1)
    fit_least_squares(new.cv1, window_means, compute_preactivation(old, inputs))
    fit_least_squares(new.cv2, new.cv1(inputs), old(inputs))


SCDOWN = Block(
    name="scdown",
    site_kind="downsample",
    rewrite_row=rewrite_row,
    initialize_weights=initialize_weights,
    fit_least_squares=fit_layer,
)
