"""Pose estimation, evaluated by COCO's object keypoint similarity (OKS)."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from ultralytics.models.yolo.pose import PoseTrainer
from ultralytics.nn.modules.head import Pose26
from ultralytics.nn.tasks import PoseModel
from ultralytics.utils.ops import xyxy2xywh

from rankcut.data.dataset import Sample
from rankcut.data.demo import DemoObject, DemoSpec
from rankcut.data.geometry import AnnotationContext, InstanceShape, LabelSpec, RawGeometry
from rankcut.data.skeleton import Skeleton
from rankcut.tasks.detect import DETECT
from rankcut.tasks.outputs import Detections, Prediction, Residuals, SampledPrediction
from rankcut.tasks.task import Polyline, ResidualScale, ShapeOps

BOX_AREA_FRACTION = 0.53  # Ultralytics' ratio of object area to box area, for a label without one
OKS_WEIGHT = 2.0  # AP falls from 100 to 0 over half of the OKS range
VISIBILITY_WEIGHT = 0.5  # AP ignores visibility, but applications use it
VISIBILITY_THRESHOLD = 0.5


def parse_shape(geometry: RawGeometry, context: AnnotationContext) -> InstanceShape | None:
    """Return the keypoints in image pixels. An unlabeled keypoint is NaN."""
    if not geometry.keypoints:
        return None
    keypoints = np.array(geometry.keypoints, float).reshape(-1, 3)
    is_labeled = keypoints[:, 2] > 0
    points = np.full((len(keypoints), 2), np.nan)
    points[is_labeled] = context.scale_points(keypoints[is_labeled, :2].ravel().tolist())
    area = float(geometry.area or 0) * context.scale[0] * context.scale[1]
    return InstanceShape(points, area=area if 0 < area < np.inf else None)


def decode_prediction(prediction: Prediction, raw: dict[str, Any], head: Any) -> Prediction:
    """Add the x and y of each keypoint as extras, and its visibility if `head` predicts one."""
    outputs = raw["kpts"].mT.unflatten(2, tuple(head.kpt_shape))
    anchor_points = prediction.anchor_points[:, None]
    strides = prediction.strides[:, None]
    offsets = outputs[..., :2] if isinstance(head, Pose26) else 2 * outputs[..., :2] - 0.5
    keypoints = torch.cat((anchor_points + offsets * strides, outputs[..., 2:].sigmoid()), 3)
    return prediction._replace(extras=keypoints, raw=raw)


def build_targets(
    classes: np.ndarray, boxes: np.ndarray, points: np.ndarray, image_size: int
) -> dict[str, np.ndarray]:
    is_visible = ((points >= 0) & (points <= image_size)).all(2, keepdims=True)
    keypoints = np.concatenate((np.where(is_visible, points / image_size, 0), is_visible), 2)
    return {"cls": classes, "bboxes": xyxy2xywh(boxes) / image_size, "keypoints": keypoints}


def compute_residuals(
    student: SampledPrediction, teacher: SampledPrediction, residual_scale: ResidualScale
) -> Residuals:
    """Return keypoint offsets whose squares sum to the OKS exponent, and visibility errors.

    Each offset is weighted by the visibility that the teacher predicts.
    """
    student_points, teacher_points = student.extras, teacher.extras
    _, _, keypoint_count, dimensions = teacher_points.shape
    skeleton = residual_scale.skeleton or Skeleton(count=keypoint_count, dimensions=dimensions)
    box_extents = (teacher.boxes[..., 2:] - teacher.boxes[..., :2]).clamp(min=1)
    areas = BOX_AREA_FRACTION * box_extents.prod(2)
    sigmas = _get_sigmas(skeleton, areas.device)
    oks_scales = (8 * areas).sqrt()[..., None, None] * sigmas[:, None]
    scale = teacher.image_size / student.image_size
    offsets = (student_points[..., :2] * scale - teacher_points[..., :2]) / oks_scales

    visibility = teacher_points[..., 2:].prod(3, keepdim=True)  # 1 if the head predicts none
    offset_weights = OKS_WEIGHT * visibility / visibility.sum(2, keepdim=True).clamp(min=1)
    offset_weights = offset_weights.expand_as(offsets)
    visibility_errors = student_points[..., 2:] - teacher_points[..., 2:]
    visibility_weights = torch.full_like(visibility_errors, VISIBILITY_WEIGHT / skeleton.count)
    weights = torch.cat((offset_weights, visibility_weights), 3)
    errors = torch.cat((offsets, visibility_errors), 3)
    return Residuals(errors.flatten(2), weights.flatten(2))


@lru_cache(maxsize=8)
def _get_sigmas(skeleton: Skeleton, device: torch.device) -> Tensor:
    return torch.tensor(skeleton.sigmas, dtype=torch.float32).to(device)


def _reshape_keypoints(detections: Detections, skeleton: Skeleton) -> np.ndarray:
    """Return the extras of `detections` as (detections, keypoints, 2 or 3)."""
    detection_count, value_count = detections.extras.shape
    return detections.extras.reshape(detection_count, skeleton.count, value_count // skeleton.count)


def get_evaluated_mask(sample: Sample) -> np.ndarray:
    """Exclude crowd regions and objects without a labeled keypoint, as pycocotools does."""
    has_keypoints = np.array([np.isfinite(shape.points).any() for shape in sample.shapes], bool)
    return ~sample.crowd & has_keypoints


def compute_overlaps(detections: Detections, sample: Sample) -> np.ndarray:
    """Return the OKS of each detection with each label."""
    assert sample.skeleton
    points = detections.unletterbox_points(_reshape_keypoints(detections, sample.skeleton)[..., :2])
    points = points.clip(0, (sample.width, sample.height))  # as Ultralytics' `predict` does
    variances = (2 * sample.skeleton.sigmas) ** 2
    oks = np.zeros((len(points), len(sample.shapes)))
    for label_index, (shape, box) in enumerate(zip(sample.shapes, sample.boxes, strict=True)):
        extent = box[2:] - box[:2]
        if np.isfinite(shape.points).any():
            targets = shape.points
        else:
            # As in pycocotools, the distance is then to the box, enlarged on each side.
            targets = points.clip(box[:2] - extent, box[2:] + extent)
        area = shape.area or BOX_AREA_FRACTION * extent.prod()
        exponents = np.square(points - targets).sum(2) / variances / area / 2
        is_labeled = np.isfinite(exponents)
        similarity_sums = np.exp(-exponents).sum(1, where=is_labeled)
        oks[:, label_index] = similarity_sums / is_labeled.sum(1).clip(min=1)
    return oks


def build_polylines(detections: Detections, sample: Sample) -> list[list[Polyline]]:
    assert sample.skeleton
    line_segments = sample.skeleton.line_segments

    def select_visible_segments(keypoints: np.ndarray) -> list[Polyline]:
        return [
            detections.unletterbox_points(keypoints[endpoints, :2])
            for endpoints in line_segments
            if (keypoints[endpoints, 2:] >= VISIBILITY_THRESHOLD).all()
        ]

    return list(map(select_visible_segments, _reshape_keypoints(detections, sample.skeleton)))


def _format_demo_label(demo_object: DemoObject) -> list[float]:
    """Return the box and three keypoints: top, lower left and lower right."""
    points = demo_object.to_image_coordinates([(0, -1), (-0.6, 0.6), (0.6, 0.6)])
    return [*demo_object.box, *(value for x, y in points for value in (x, y, 2))]


POSE = replace(
    DETECT,
    name="pose",
    ap_name="Keypoint AP",
    label_spec=LabelSpec("a pose model needs keypoints", parse_shape, has_keypoints=True),
    model_class=PoseModel,
    trainer_class=PoseTrainer,
    demo=DemoSpec(
        head=("Pose", ["nc", [3, 3]]),
        format_label=_format_demo_label,
        settings={"kpt_shape": [3, 3], "flip_idx": [0, 2, 1], "kpt_oks_sigmas": [0.15] * 3},
    ),
    shape_ops=ShapeOps(
        decode_prediction=decode_prediction,
        build_targets=build_targets,
        compute_residuals=compute_residuals,
        compute_overlaps=compute_overlaps,
        build_polylines=build_polylines,
        get_evaluated_mask=get_evaluated_mask,
    ),
)
