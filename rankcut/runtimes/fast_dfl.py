"""A faster equivalent of Ultralytics' `DFL` box decoding, for exported graphs."""

from typing import Any

import torch
from torch import Tensor, nn


class FastDFL(nn.Module):
    """The expected value of each box distance over `bin_count` bins.

    Ultralytics' `DFL` computes it with a softmax over a non-final axis, which takes about 10% of a
    small INT8 model's latency.
    """

    def __init__(self, bin_count: int) -> None:
        super().__init__()
        self.bins = nn.Buffer(torch.arange(float(bin_count))[:, None])

    def forward(self, box_logits: Tensor) -> Tensor:
        logits = box_logits.view(box_logits.shape[0], 4, len(self.bins), -1)
        weights = (logits - logits.amax(2, keepdim=True)).exp()
        return (weights * self.bins).sum(2) / weights.sum(2)


def install_fast_dfl(model: Any) -> None:
    """Replace the `DFL` of the `YOLO` `model` in place.

    The box decoding then contains no convolution, which `find_decoding_nodes` relies on.
    """
    head = model.model.model[-1]
    if head.reg_max > 1:
        head.dfl = FastDFL(head.reg_max)
