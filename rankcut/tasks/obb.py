"""Oriented boxes, as x, y, width, height and angle.

Their overlap is ProbIoU (arXiv 2106.06072), as in Ultralytics.
"""

from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_iou
from ultralytics.models.yolo.obb import OBBTrainer
from ultralytics.nn.tasks import OBBModel
from ultralytics.utils.metrics import batch_probiou, probiou
from ultralytics.utils.ops import xywhr2xyxyxyxy, xyxyxyxy2xywhr

from rankcut.data.dataset import Sample
from rankcut.data.demo import OUTLINES, DemoObject, DemoSpec
from rankcut.data.geometry import AnnotationContext, InstanceShape, LabelSpec, RawGeometry
from rankcut.data.masks import parse_mask_shape
from rankcut.tasks.detect import offset_boxes_by_class
from rankcut.tasks.outputs import Detections, Prediction, Residuals, SampledPrediction
from rankcut.tasks.task import Polyline, ResidualScale, ShapeOps, Task

NMS_BATCH_SIZE = 128
HUBER_DELTA = 0.25  # as a fraction of a side; the divergence is linear beyond it
MIN_SIDE_LENGTH = 4.0  # pixels; the lower bound of the divisor of a relative error


def parse_shape(geometry: RawGeometry, context: AnnotationContext) -> InstanceShape | None:
    """Return four corners as labeled, or the minimum-area rectangle of other polygons or a mask."""
    mask_shape = parse_mask_shape(geometry, context) if geometry.rle else None
    if mask_shape:
        polygons = [mask_shape.points]
    else:
        polygons = [
            context.scale_points(polygon) for polygon in geometry.polygons if len(polygon) >= 6
        ]
    if not polygons:
        return None
    vertices = np.concatenate(polygons)
    is_closed = len(vertices) == 5 and (vertices[0] == vertices[4]).all()
    if len(vertices) == 4 or is_closed:
        return InstanceShape(vertices[:4])
    return InstanceShape(xywhr2xyxyxyxy(xyxyxyxy2xywhr(vertices[None]))[0])


def decode_prediction(prediction: Prediction, raw: dict[str, Any], head: Any) -> Prediction:
    """Rotate the boxes of `prediction`: the head's four distances lie along the rotated axes."""
    angles = raw["angle"].mT
    top_left, bottom_right = prediction.boxes.chunk(2, 2)
    offsets = ((top_left + bottom_right) / 2 - prediction.anchor_points)[..., None]
    centers = prediction.anchor_points + (offsets * _compute_axes(angles)).sum(2)
    xywh = torch.cat((centers, bottom_right - top_left), 2)
    boxes, extras = parse_exported_boxes(xywh, angles, is_postprocessed=False)
    return prediction._replace(boxes=boxes, extras=extras, raw=raw)


def parse_exported_boxes(
    boxes: Tensor, angles: Tensor, is_postprocessed: bool
) -> tuple[Tensor, Tensor]:
    """Return the enclosing axis-aligned boxes, and the rotated boxes as extras."""
    centers, extents = boxes.chunk(2, -1)
    half_extents = (extents[..., None] * _compute_axes(angles).abs()).sum(-2) / 2
    enclosing_boxes = torch.cat((centers - half_extents, centers + half_extents), -1)
    return enclosing_boxes, torch.cat((boxes, angles), -1)


def _compute_axes(angles: Tensor) -> Tensor:
    """Return the unit vectors along each box's width and height, as (..., 2, 2)."""
    cos, sin = angles.cos(), angles.sin()
    return torch.cat((cos, sin, -sin, cos), -1).unflatten(-1, (2, 2))


def apply_nms(rows: Tensor, rotated_boxes: Tensor, iou_threshold: float) -> Tensor:
    """Suppress each box that overlaps any higher-scoring box, as Ultralytics does.

    This runs in batches, whereas Ultralytics' implementation holds all pairs in memory.
    """
    boxes = offset_boxes_by_class(rows)
    is_kept = torch.ones(len(rows), dtype=torch.bool)
    for start in range(0, len(rows), NMS_BATCH_SIZE):
        stop = start + NMS_BATCH_SIZE
        intersects = box_iou(boxes[start:stop], boxes[:stop]) > 0
        lower_scoring, higher_scoring = intersects.tril(start - 1).nonzero().T
        overlaps = probiou(rotated_boxes[start + lower_scoring], rotated_boxes[higher_scoring])
        is_kept[start + lower_scoring[overlaps.flatten() > iou_threshold]] = False
    return is_kept.nonzero()[:, 0]


def build_targets(
    classes: np.ndarray, boxes: np.ndarray, corners: np.ndarray, image_size: int
) -> dict[str, np.ndarray]:
    rotated_boxes = xyxyxyxy2xywhr(corners) if len(corners) else np.zeros((0, 5), np.float32)
    crosses_border = ((corners < 0) | (corners > image_size)).any((1, 2))
    for index in np.flatnonzero(crosses_border):
        rotated_boxes[index] = _crop_box(rotated_boxes[index], image_size)
    divisors = (image_size, image_size, image_size, image_size, 1)
    return {"cls": classes, "bboxes": rotated_boxes / divisors}


def _crop_box(box: np.ndarray, image_size: int) -> np.ndarray:
    """Return the smallest box at the same angle that encloses the visible part of `box`."""
    x, y, width, height, angle = box.tolist()
    box_rectangle = (x, y), (width, height), np.degrees(angle)
    image_rectangle = (image_size / 2, image_size / 2), (image_size, image_size), 0
    _, intersection = cv2.rotatedRectangleIntersection(box_rectangle, image_rectangle)
    if intersection is None:
        return np.zeros(5)  # Ultralytics' loss skips an empty box
    axes = _compute_axes(torch.from_numpy(box[4:])).numpy()
    projections = intersection.reshape(-1, 2) @ axes.T
    center = (projections.min(0) + projections.max(0)) / 2 @ axes
    return np.array([*center, *np.ptp(projections, axis=0), angle])


def compute_residuals(
    student: SampledPrediction, teacher: SampledPrediction, residual_scale: ResidualScale
) -> Residuals:
    """Return the displacements of the box's center and of its side midpoints.

    They are projected on the teacher's axes and divided by its side lengths, so that the angle
    matters for a thin box and not for a square.
    """
    scale = teacher.image_size / student.image_size
    center_shifts = student.extras[..., :2] * scale - teacher.extras[..., :2]
    student_matrices = _compute_shape_matrix(student.extras) * scale
    matrix_differences = student_matrices - _compute_shape_matrix(teacher.extras)
    displacements = torch.cat((center_shifts[..., None, :], matrix_differences / 2), 2)
    teacher_axes = _compute_axes(teacher.extras[..., 4:])[:, :, None]
    projections = (displacements[..., None, :] * teacher_axes).sum(-1)
    relative_errors = projections / teacher.extras[..., None, 2:4].clamp(min=MIN_SIDE_LENGTH)
    return Residuals(
        errors=relative_errors.flatten(2) / HUBER_DELTA,
        weights=residual_scale.box_weight * HUBER_DELTA**2 / 2,
    )


def _compute_shape_matrix(boxes: Tensor) -> Tensor:
    """Return the symmetric matrix that maps a circle of unit diameter to each box's ellipse.

    Several (width, height, angle) triples describe the same box, but this matrix is unique.
    """
    axes = _compute_axes(boxes[..., 4:])
    return (boxes[..., 2:4, None, None] * axes[..., None] * axes[..., None, :]).sum(-3)


def compute_overlaps(detections: Detections, sample: Sample) -> np.ndarray:
    label_corners = np.stack([shape.points for shape in sample.shapes])
    letterboxed_corners = label_corners * detections.scale + detections.offset
    label_boxes = xyxyxyxy2xywhr(letterboxed_corners).astype(float)
    return batch_probiou(detections.extras, label_boxes).numpy()


def build_polylines(detections: Detections, sample: Sample) -> list[list[Polyline]]:
    return [
        [detections.unletterbox_points(corners[[0, 1, 2, 3, 0]])]
        for corners in xywhr2xyxyxyxy(detections.extras)
    ]


def _format_demo_label(demo_object: DemoObject) -> list[float]:
    return demo_object.to_image_coordinates(OUTLINES["square"]).ravel().tolist()


OBB = Task(
    name="obb",
    ap_name="Rotated-box AP",
    label_spec=LabelSpec("an oriented-box model needs four corners or a polygon", parse_shape),
    model_class=OBBModel,
    trainer_class=OBBTrainer,
    parse_exported_boxes=parse_exported_boxes,
    apply_nms=apply_nms,
    demo=DemoSpec(head=("OBB", ["nc", 1]), format_label=_format_demo_label, is_rotated=True),
    shape_ops=ShapeOps(
        decode_prediction=decode_prediction,
        build_targets=build_targets,
        compute_residuals=compute_residuals,
        compute_overlaps=compute_overlaps,
        build_polylines=build_polylines,
    ),
)
