"""Mask decoding and mask AP, against Ultralytics and pycocotools."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from pycocotools import mask as coco_mask
from ultralytics.utils import ops

from rankcut.data.demo import OUTLINES
from rankcut.data.geometry import AnnotationContext, InstanceShape, RawGeometry
from rankcut.data.image_cache import ImageCache
from rankcut.data.masks import parse_mask_shape
from rankcut.measure.ap import compute_task_ap
from rankcut.tasks.segment import SEGMENT, compute_overlaps
from tests.support.constants import CPU
from tests.support.detections import (
    SHAPE_CLASS_COUNT,
    SHAPE_IMAGE_COUNT,
    SHAPE_IMAGE_SIZE,
    build_detections,
    build_sample,
    compute_reference_ap,
    generate_instances,
)

IMAGE_SHAPE = SHAPE_IMAGE_SIZE, SHAPE_IMAGE_SIZE
PROTOTYPE_SIZE = SHAPE_IMAGE_SIZE // 4


def to_tensors(*arrays):
    return [torch.tensor(array, dtype=torch.float32) for array in arrays]


def generate_mask_image(random):
    """Return (sample, COCO label fields, detections, COCO result fields) with elliptical masks."""
    classes, boxes, label_indices, rows = generate_instances(random)
    crowd = random.random(len(boxes)) < 0.15
    centers, extents = np.hsplit(ops.xyxy2xywh(boxes), 2)
    polygons = [
        (center + extent / 2 * OUTLINES["disc"]).ravel().tolist()
        for center, extent in zip(centers, extents, strict=True)
    ]
    context = AnnotationContext(IMAGE_SHAPE, (1, 1), (0, 0, 1, 1), crowd=False)
    shapes = [parse_mask_shape(RawGeometry([polygon]), context) for polygon in polygons]
    label_fields = [{"segmentation": [polygon], "area": 1} for polygon in polygons]

    # One prototype per label, which is positive inside its ellipse, and one of noise.
    cell_centers = (np.mgrid[:PROTOTYPE_SIZE, :PROTOTYPE_SIZE][::-1] + 0.5) * 4
    offsets = (cell_centers - centers[..., None, None]) / extents[..., None, None] * 2
    noise = random.normal(size=(1, PROTOTYPE_SIZE, PROTOTYPE_SIZE))
    prototypes = np.concatenate((1 - np.square(offsets).sum(1), noise)).astype(np.float32)
    noise_coefficients = random.uniform(0, 0.6, len(rows))
    coefficients = np.column_stack((np.eye(len(boxes))[label_indices], noise_coefficients))

    masks = []
    if len(rows):
        tensors = to_tensors(prototypes, coefficients, rows[:, :4])
        masks = ops.process_mask_native(*tensors, IMAGE_SHAPE).byte().numpy()
    result_fields = [{"segmentation": coco_mask.encode(np.asfortranarray(mask))} for mask in masks]
    sample = build_sample(classes, boxes, shapes, crowd)
    return sample, label_fields, build_detections(rows, coefficients, prototypes), result_fields


@pytest.mark.parametrize("seed", range(3))
def test_mask_ap_equals_pycocotools_on_ultralytics_masks(seed):
    random = np.random.default_rng(seed)
    images = [generate_mask_image(random) for _ in range(SHAPE_IMAGE_COUNT)]
    samples, label_fields, detections, result_fields = zip(*images, strict=True)
    rows = [image.rows for image in detections]
    expected = compute_reference_ap("segm", samples, label_fields, rows, result_fields)
    score = compute_task_ap(SEGMENT, samples, detections, SHAPE_CLASS_COUNT)
    assert [score.ap, score.ap50] == pytest.approx(expected)
    assert 10 < score.ap < 90
    assert abs(score.box_ap - score.ap) > 0.1


@pytest.mark.quick
@pytest.mark.parametrize(
    ("width", "height"), [(96, 96), (200, 100), (90, 150), (131, 77), (50, 23)]
)
def test_masks_of_letterboxed_images_equal_ultralytics(width, height):
    random = np.random.default_rng(0)
    prototypes = random.normal(size=(4, PROTOTYPE_SIZE, PROTOTYPE_SIZE)).astype(np.float32)
    coefficients = random.normal(size=(6, 4)).astype(np.float32)
    corners = np.sort(random.uniform(-0.3, 1.3, (6, 2, 2)), 1).clip(0, 1)
    boxes = (corners * (width, height)).reshape(6, 4)
    boxes[0] = 0, 0, width, height

    tensors = to_tensors(prototypes, coefficients, boxes)
    regions, batches, is_nonempty = ops.process_mask_local(*tensors, (height, width))
    shapes = []
    for x1, y1, x2, y2, batch_index, row_index in regions[is_nonempty].tolist():
        mask = np.zeros((height, width), np.uint8, order="F")
        mask[y1:y2, x1:x2] = batches[batch_index][row_index, : y2 - y1, : x2 - x1]
        shapes.append(InstanceShape(np.zeros((0, 2)), coco_mask.encode(mask)))
    assert len(shapes) >= 4

    boxes, coefficients = boxes[is_nonempty.numpy()], coefficients[is_nonempty.numpy()]
    sample = build_sample(np.zeros(len(boxes), int), boxes, shapes)
    sample = replace(sample, width=width, height=height)
    image_cache = ImageCache([sample], SHAPE_IMAGE_SIZE, CPU, capacity={})
    rows = np.column_stack((boxes, np.ones(len(boxes)), sample.classes))
    detections = build_detections(rows, coefficients, prototypes)
    detections = detections._replace(scale=image_cache.scales[0], offset=image_cache.offsets[0])
    assert compute_overlaps(detections, sample).diagonal() == pytest.approx(1, abs=5e-4)
