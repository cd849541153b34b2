"""Model outputs: dense predictions, predictions at sampled anchors, and final detections."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor


class Prediction(NamedTuple):
    """The output of one head branch at every anchor, in float32 and input pixels."""

    logits: Tensor  # (images, anchors, classes)
    box_distributions: Tensor  # (images, anchors, 4, reg_max), before decoding
    boxes: Tensor  # (images, anchors, 4) as x1, y1, x2, y2; axis-aligned for every task
    anchor_points: Tensor  # (anchors, 2)
    strides: Tensor  # (anchors, 1)
    # The stride, height and width of each detection level, in anchor order.
    grids: tuple[tuple[int, int, int], ...]
    task: str = "detect"
    # (images, anchors, ...): mask coefficients, keypoints or a rotated box.
    extras: Tensor = torch.empty(0)
    prototypes: Tensor | None = None  # (images, prototypes, height, width), for masks
    raw: dict[str, Any] | None = None  # the head's raw output, for Ultralytics' loss

    @property
    def input_size(self) -> tuple[int, int]:
        """The input's width and height."""
        stride, height, width = self.grids[0]
        return stride * width, stride * height

    def to_compact(self) -> "Prediction":
        """Return only what a teacher's prediction needs, so that many can be cached."""
        prototypes = None if self.prototypes is None else self.prototypes.half()
        return self._replace(
            box_distributions=self.box_distributions.new_empty(0), prototypes=prototypes, raw=None
        )


class SampledPrediction(NamedTuple):
    """A prediction at a sample of each image's anchors."""

    boxes: Tensor  # (images, sampled anchors, 4)
    extras: Tensor  # (images, sampled anchors, ...)
    prototypes: Tensor | None
    image_size: int  # the input's width


class Residuals(NamedTuple):
    """The errors of a student's masks, keypoints or rotated boxes against a teacher's.

    The weighted sum of their squares approximates the relative AP drop.
    """

    errors: Tensor  # (images, sampled anchors, n), scaled so that 1 is a large error
    weights: Tensor | float


class Detections(NamedTuple):
    """The detections of one image, in descending order of score."""

    rows: np.ndarray  # x1, y1, x2, y2 in the original image's pixels, score and class
    extras: np.ndarray  # (detections, n), in input pixels
    prototypes: np.ndarray | None
    # The letterbox transform: input_point = image_point * scale + offset.
    scale: np.ndarray
    offset: np.ndarray
    input_size: tuple[int, int]  # the input's width and height

    def select_rows(self, indices: np.ndarray) -> "Detections":
        return self._replace(rows=self.rows[indices], extras=self.extras[indices])

    def unletterbox_points(self, points: np.ndarray) -> np.ndarray:
        return (points - self.offset) / self.scale
