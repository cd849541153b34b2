"""Instance segmentation. A mask is a linear combination of prototypes, cropped to its box."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import Any

import cv2
import hotcoco
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from ultralytics.data.utils import polygons2masks_overlap
from ultralytics.models.yolo.segment import SegmentationTrainer
from ultralytics.nn.modules.block import Proto26
from ultralytics.nn.tasks import SegmentationModel
from ultralytics.utils.ops import segment2box, xyxy2xywh

from rankcut.data.dataset import Sample
from rankcut.data.demo import OUTLINES, DemoObject, DemoSpec
from rankcut.data.geometry import LabelSpec
from rankcut.data.masks import find_contours, get_mask_size, parse_mask_shape
from rankcut.tasks.detect import DETECT
from rankcut.tasks.outputs import Detections, Prediction, Residuals, SampledPrediction
from rankcut.tasks.task import Polyline, ResidualScale, ShapeOps

MASK_RATIO = 4  # Ultralytics' downsampling factor for training masks
POINTS_PER_BOX = 32  # at which the student's and the teacher's masks are compared
MIN_IOU = 0.5  # the lowest threshold of AP


def compute_prototypes(head: Any, feature_maps: list[Tensor]) -> Tensor:
    if isinstance(head.proto, Proto26):
        return head.proto(feature_maps, return_semantic=False).float()
    return head.proto(feature_maps[0]).float()


def decode_prediction(prediction: Prediction, raw: dict[str, Any], head: Any) -> Prediction:
    return prediction._replace(
        extras=raw["mask_coefficient"].mT, raw=raw | {"proto": prediction.prototypes}
    )


def build_targets(
    classes: np.ndarray, boxes: np.ndarray, outlines: np.ndarray, image_size: int
) -> dict[str, np.ndarray]:
    masks, order = polygons2masks_overlap((image_size, image_size), list(outlines), MASK_RATIO)
    outline_boxes = np.array([segment2box(outline, image_size, image_size) for outline in outlines])
    outline_boxes = outline_boxes.reshape(-1, 4)
    has_area = (outline_boxes[:, 2:] > outline_boxes[:, :2]).all(1, keepdims=True)
    boxes = np.where(has_area, outline_boxes, boxes)
    return {
        "cls": classes[order],
        "bboxes": xyxy2xywh(boxes[order]) / image_size,
        "masks": masks[None],
    }


def compute_residuals(
    student: SampledPrediction, teacher: SampledPrediction, residual_scale: ResidualScale
) -> Residuals:
    """Return the mask differences at quasi-random points in each of the teacher's boxes.

    Their squares approximate twice the KL divergence, which grows with the lost IoU.
    """
    assert student.prototypes is not None and teacher.prototypes is not None
    _, anchor_count, _ = teacher.boxes.shape
    top_left, bottom_right = (teacher.boxes[:, :, None] / teacher.image_size).chunk(2, -1)
    points = torch.lerp(top_left, bottom_right, _sample_sobol_points(anchor_count, top_left.device))

    # The student is read at its own prototype cells, and the teacher is interpolated there.
    grid_size = student.prototypes.shape[-1]
    cells = (points * grid_size).nan_to_num().clamp(0, grid_size - 1).long()
    cell_indices = (cells[..., 1] * grid_size + cells[..., 0]).flatten(1)
    gather_indices = cell_indices[:, None].expand(-1, student.extras.shape[2], -1)
    student_values = student.prototypes.flatten(2).gather(2, gather_indices)
    cell_centers = (2 * cells + 1) / grid_size - 1
    teacher_values = functional.grid_sample(
        teacher.prototypes.float(), cell_centers, align_corners=False
    )

    student_values = student_values.float().unflatten(2, (anchor_count, -1))
    student_masks = _compute_arcsine_probabilities(student.extras, student_values)
    teacher_masks = _compute_arcsine_probabilities(teacher.extras, teacher_values)
    return Residuals(student_masks - teacher_masks, 1 / POINTS_PER_BOX)


def _compute_arcsine_probabilities(coefficients: Tensor, prototypes: Tensor) -> Tensor:
    """Return arcsin(2p - 1) for the mask probability p at each point.

    This transform makes the Fisher information of a Bernoulli variable constant.
    """
    logits = (coefficients.mT[..., None] * prototypes).sum(1)
    return 2 * (logits / 4).tanh().atan()


@lru_cache(maxsize=8)
def _sample_sobol_points(anchor_count: int, device: torch.device) -> Tensor:
    """Return points in the unit square. They differ by anchor, as many anchors share an object."""
    points = torch.quasirandom.SobolEngine(2).draw(anchor_count * POINTS_PER_BOX)
    return points.view(anchor_count, POINTS_PER_BOX, 2).to(device)


class _MaskDecoder:
    """Decodes one image's masks at the evaluation resolution, each only inside its box."""

    def __init__(self, detections: Detections, sample: Sample) -> None:
        assert detections.prototypes is not None
        self.coefficients = detections.extras.astype(np.float32)
        self.prototypes = np.asarray(detections.prototypes, np.float32)
        self.scale = get_mask_size(sample.width, sample.height) / (sample.width, sample.height)
        # A pixel belongs to a box if its center does, as in Ultralytics' `crop_mask`.
        corners = np.nan_to_num(detections.rows[:, :4]) * np.tile(self.scale, 2)
        self.boxes = np.ceil(corners - 0.5 - 1e-6).astype(int)
        self.columns, self.rows = _compute_sampling_grid(detections, sample)

    def decode_crop(self, index: int) -> np.ndarray:
        x1, y1, x2, y2 = self.boxes[index]
        if x2 <= x1 or y2 <= y1:
            return np.zeros((0, 0), bool)
        logits = np.tensordot(self.coefficients[index], self.prototypes, 1)
        xs, ys = np.meshgrid(self.columns[x1:x2], self.rows[y1:y2])
        return cv2.remap(logits, xs, ys, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) > 0


def _compute_sampling_grid(detections: Detections, sample: Sample) -> list[np.ndarray]:
    """Return the prototype coordinate of each mask column and of each mask row.

    Ultralytics crops the letterbox padding off before it upsamples, at the coarsest resolution
    that divides the padding. The coordinates therefore stay half such a pixel inside the image.
    """
    assert detections.prototypes is not None
    extents = np.round(detections.scale * (sample.width, sample.height))
    paddings = np.concatenate((detections.offset, detections.input_size - extents)).astype(int)
    margin = math.gcd(MASK_RATIO, *paddings) / 2
    cells_per_pixel = np.divide(detections.prototypes.shape[:0:-1], detections.input_size)
    grid = []
    for axis, length in enumerate(get_mask_size(sample.width, sample.height)):
        centers = (np.arange(length) + 0.5) * extents[axis] / length
        input_pixels = centers.clip(margin, extents[axis] - margin) + detections.offset[axis]
        grid.append((input_pixels * cells_per_pixel[axis] - 0.5).astype(np.float32))
    return grid


def compute_overlaps(detections: Detections, sample: Sample) -> np.ndarray:
    """Return the mask IoU of each detection with each label.

    A pair whose classes or boxes rule out a match is 0, and its masks are not decoded.
    """
    decoder = _MaskDecoder(detections, sample)
    ious = np.zeros((len(detections.rows), len(sample.shapes)))
    for label_index, shape in enumerate(sample.shapes):
        assert shape.mask
        x, y, width, height = hotcoco.mask.toBbox(shape.mask)
        label_area = int(hotcoco.mask.area(shape.mask))
        is_crowd = sample.crowd[label_index]

        top_left = np.maximum(decoder.boxes[:, :2], (x, y))
        bottom_right = np.minimum(decoder.boxes[:, 2:], (x + width, y + height))
        box_intersections = (bottom_right - top_left).clip(0).prod(1)
        min_intersection = max(0 if is_crowd else MIN_IOU * label_area, 1)
        has_same_class = detections.rows[:, 5] == sample.classes[label_index]
        candidates = np.flatnonzero((box_intersections >= min_intersection) & has_same_class)
        if not len(candidates):
            continue

        label_mask = hotcoco.mask.decode(shape.mask).view(bool)
        for index in candidates.tolist():
            crop = decoder.decode_crop(index)
            x1, y1, x2, y2 = decoder.boxes[index]
            intersection = int(np.count_nonzero(crop & label_mask[y1:y2, x1:x2]))
            detection_area = int(np.count_nonzero(crop))
            union = detection_area if is_crowd else detection_area + label_area - intersection
            ious[index, label_index] = intersection / max(union, 1)
    return ious


def build_polylines(detections: Detections, sample: Sample) -> list[list[Polyline]]:
    decoder = _MaskDecoder(detections, sample)
    polylines = []
    for index, box in enumerate(decoder.boxes):
        contours = find_contours(decoder.decode_crop(index))
        closed_contours = [np.vstack((contour, contour[:1])) for contour in contours]
        polylines.append([(contour + box[:2]) / decoder.scale for contour in closed_contours])
    return polylines


def _format_demo_label(demo_object: DemoObject) -> list[float]:
    return demo_object.to_image_coordinates(OUTLINES[demo_object.name]).ravel().tolist()


SEGMENT = replace(
    DETECT,
    name="segment",
    ap_name="Mask AP",
    label_spec=LabelSpec("a segmentation model needs polygons or masks", parse_mask_shape),
    model_class=SegmentationModel,
    trainer_class=SegmentationTrainer,
    demo=DemoSpec(head=("Segment", ["nc", 16, 32]), format_label=_format_demo_label),
    shape_ops=ShapeOps(
        decode_prediction=decode_prediction,
        build_targets=build_targets,
        compute_residuals=compute_residuals,
        compute_overlaps=compute_overlaps,
        build_polylines=build_polylines,
    ),
    compute_prototypes=compute_prototypes,
)
