"""Keypoint AP, against pycocotools and Ultralytics."""

import numpy as np
import pytest
from ultralytics.utils import ops

from rankcut.data.geometry import InstanceShape
from rankcut.data.skeleton import Skeleton
from rankcut.measure.ap import compute_task_ap
from rankcut.measure.interval import compute_ap_difference
from rankcut.tasks.pose import POSE, compute_overlaps
from tests.support.detections import (
    SHAPE_CLASS_COUNT,
    SHAPE_IMAGE_COUNT,
    SHAPE_IMAGE_SIZE,
    build_detections,
    build_sample,
    compute_reference_ap,
    generate_instances,
)

pytestmark = pytest.mark.quick
KEYPOINT_COUNT = 17


def generate_pose_image(random, max_error_std):
    """Return (sample, COCO label fields, detections, COCO result fields)."""
    classes, boxes, label_indices, rows = generate_instances(random)
    count = len(boxes)
    points = random.uniform(boxes[:, None, :2], boxes[:, None, 2:], (count, KEYPOINT_COUNT, 2))
    is_labeled = random.random((count, KEYPOINT_COUNT, 1)) < 0.7
    is_labeled &= random.random((count, 1, 1)) < 0.85  # some objects have no labeled keypoint
    areas = random.uniform(300, 900, count)
    crowd = random.random(count) < 0.1
    keypoints = np.concatenate((points, 2 * is_labeled), 2).reshape(-1, 3 * KEYPOINT_COUNT)

    shapes, label_fields = [], []
    for index, area in enumerate(areas):
        shapes.append(InstanceShape(np.where(is_labeled[index], points[index], np.nan), area=area))
        label_fields.append(
            {
                "keypoints": keypoints[index].tolist(),
                "area": area,
                "num_keypoints": is_labeled[index].sum(),
            }
        )
    sample = build_sample(classes, boxes, shapes, crowd, Skeleton(KEYPOINT_COUNT))

    noise = max_error_std * random.normal(size=(len(rows), 3 * KEYPOINT_COUNT))
    extras = keypoints[label_indices] + noise * random.random((len(rows), 1))
    result_fields = [{"keypoints": values} for values in extras.clip(0, SHAPE_IMAGE_SIZE).tolist()]
    return sample, label_fields, build_detections(rows, extras), result_fields


def generate_pose_dataset(seed, max_error_std):
    random = np.random.default_rng(seed)
    images = [generate_pose_image(random, max_error_std) for _ in range(SHAPE_IMAGE_COUNT)]
    return zip(*images, strict=True)


@pytest.mark.parametrize("seed", range(3))
def test_keypoint_ap_equals_pycocotools(seed):
    samples, label_fields, detections, result_fields = generate_pose_dataset(seed, max_error_std=4)
    rows = [image.rows for image in detections]
    expected = compute_reference_ap("keypoints", samples, label_fields, rows, result_fields)
    score = compute_task_ap(POSE, samples, detections, SHAPE_CLASS_COUNT)
    assert [score.ap, score.ap50] == pytest.approx(expected)
    assert 10 < score.ap < 90


def test_keypoints_outside_image_are_clipped_as_in_ultralytics():
    size = SHAPE_IMAGE_SIZE
    keypoints = np.array([[[-20.0, 40], [50, size + 20]]])
    [clipped] = ops.scale_coords((size, size), keypoints.copy(), (size, size))
    box = [0.0, 30, 60, size]
    shapes = [InstanceShape(clipped)]
    sample = build_sample(np.array([0]), np.array([box]), shapes, skeleton=Skeleton(2, 2))
    detections = build_detections(np.array([[*box, 0.9, 0]]), keypoints.reshape(1, 4))
    assert compute_overlaps(detections, sample).item() == pytest.approx(1)


def test_keypoint_errors_lower_only_keypoint_ap():
    scores = []
    for max_error_std in (3, 4):
        samples, _, detections, _ = generate_pose_dataset(0, max_error_std)
        scores.append(compute_task_ap(POSE, samples, detections, SHAPE_CLASS_COUNT))
    before, after = scores
    assert compute_ap_difference([after], [before]).significance == "worse"
    assert after.box_ap == before.box_ap


def test_box_errors_lower_only_box_ap():
    samples, _, detections, _ = generate_pose_dataset(0, max_error_std=3)
    shift = np.array([4, 4, 4, 4, 0, 0])
    shifted_detections = [image._replace(rows=image.rows + shift) for image in detections]
    before = compute_task_ap(POSE, samples, detections, SHAPE_CLASS_COUNT)
    after = compute_task_ap(POSE, samples, shifted_detections, SHAPE_CLASS_COUNT)
    assert after.ap == before.ap
    assert compute_ap_difference([after.box_score], [before.box_score]).significance == "worse"
