"""The interface that each Ultralytics task implements."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from rankcut.data.dataset import Sample
from rankcut.data.demo import DemoSpec
from rankcut.data.geometry import LabelSpec
from rankcut.data.skeleton import Skeleton
from rankcut.tasks.outputs import Detections, Prediction, Residuals, SampledPrediction

Polyline = np.ndarray  # (n, 2) points. A closed polyline is drawn filled.


class ResidualScale(NamedTuple):
    """The dataset-dependent constants that weight residuals."""

    box_weight: float  # for a box's mean squared error, relative to its size
    skeleton: Skeleton | None


@dataclass(frozen=True)
class ShapeOps:
    """The operations on a task's shapes: masks, keypoints or rotated boxes."""

    # (prediction, raw head output, head) -> the prediction with its extras
    decode_prediction: Callable[[Prediction, dict[str, Any], Any], Prediction]
    # (classes, boxes, points, image_size) -> one image's batch entries for Ultralytics' loss
    build_targets: Callable[[np.ndarray, np.ndarray, np.ndarray, int], dict[str, np.ndarray]]
    # (student, teacher, residual_scale) -> the student's errors
    compute_residuals: Callable[[SampledPrediction, SampledPrediction, ResidualScale], Residuals]
    # Returns the similarity that AP matches by, in [0, 1], as (detections, labels).
    compute_overlaps: Callable[[Detections, Sample], np.ndarray]
    # Returns the polylines that draw each detection, in the original image's pixels.
    build_polylines: Callable[[Detections, Sample], list[list[Polyline]]]
    # Returns which labels are evaluated. A detection that matches another label is ignored.
    get_evaluated_mask: Callable[[Sample], np.ndarray] = lambda sample: ~sample.crowd


@dataclass(frozen=True)
class Task:
    name: str  # as in Ultralytics
    ap_name: str
    label_spec: LabelSpec
    model_class: Any  # an Ultralytics class
    trainer_class: Any  # an Ultralytics class
    # (an export's first four columns, its trailing columns, is_postprocessed)
    # -> (axis-aligned boxes, extras)
    parse_exported_boxes: Callable[[Tensor, Tensor, bool], tuple[Tensor, Tensor]]
    # (rows of box, score and class by descending score, extras, iou_threshold) -> kept indices
    apply_nms: Callable[[Tensor, Tensor, float], Tensor]
    demo: DemoSpec
    shape_ops: ShapeOps | None = None  # None if the task has only boxes
    # (head, its input feature maps) -> the mask prototypes that all head branches share
    compute_prototypes: Callable[[Any, list[Tensor]], Tensor | None] = lambda head, features: None
