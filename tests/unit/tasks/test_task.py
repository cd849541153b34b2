"""Behavior that all tasks share."""

import numpy as np
import pytest
import torch

from rankcut.data.geometry import AnnotationContext, RawGeometry
from rankcut.data.skeleton import Skeleton
from rankcut.measure.ap import compute_task_ap
from rankcut.tasks import TASKS
from rankcut.tasks.outputs import SampledPrediction
from rankcut.tasks.task import ResidualScale
from tests.support.detections import (
    SHAPE_CLASS_COUNT,
    SHAPE_IMAGE_SIZE,
    build_detections,
    build_sample,
)

pytestmark = pytest.mark.quick
# The extras of a detection that matches the label of the test below.
MATCHING_EXTRAS = {"detect": [], "segment": [1], "pose": [20, 20, 1], "obb": [30, 30, 40, 40, 0]}


@pytest.mark.parametrize("task_name", TASKS)
def test_images_without_detections_or_labels_are_evaluated(task_name):
    task = TASKS[task_name]
    box = 10, 10, 50, 50
    square = RawGeometry(polygons=[[10, 10, 50, 10, 50, 50, 10, 50]], keypoints=[20, 20, 2])
    context = AnnotationContext((SHAPE_IMAGE_SIZE, SHAPE_IMAGE_SIZE), (1, 1), box, crowd=False)
    parse_shape = task.label_spec.parse_shape
    shapes = [parse_shape(square, context)] if parse_shape else []
    labeled = build_sample(np.array([0]), np.array([box], float), shapes, skeleton=Skeleton(1))
    unlabeled = build_sample(labeled.classes[:0], labeled.boxes[:0], [], skeleton=Skeleton(1))

    extras = np.array([MATCHING_EXTRAS[task_name]], float)
    prototypes = np.ones((1, 24, 24), np.float32)
    detection = build_detections(np.array([[*box, 0.9, 0]]), extras, prototypes)
    samples = [labeled, labeled, unlabeled]
    detections = [detection, detection.select_rows([]), detection]
    score = compute_task_ap(task, samples, detections, SHAPE_CLASS_COUNT)
    assert (score.ap, score.precision, score.recall) == pytest.approx((100 * 51 / 101, 50, 50))


@pytest.mark.parametrize(
    ("task_name", "teacher_extras", "equivalent_extras", "different_extras"),
    [
        ("obb", [30, 20, 40, 10, 0.3], [15, 10, 5, 20, 0.3 + torch.pi / 2], [15, 10, 20, 5, 0.6]),
        ("pose", [[30, 20, 1], [8, 8, 0]], [[15, 10, 1], [30, 30, 0]], [[25, 10, 1], [4, 4, 0]]),
    ],
)
def test_equivalent_shape_at_half_size_has_zero_residual(
    task_name, teacher_extras, equivalent_extras, different_extras
):
    box = torch.tensor([[[10.0, 10, 50, 30]]])
    teacher = SampledPrediction(box, torch.tensor([[teacher_extras]]), None, 64)

    def compute_weighted_error(student_extras):
        student = SampledPrediction(box / 2, torch.tensor([[student_extras]]), None, 32)
        residual_scale = ResidualScale(box_weight=40, skeleton=None)
        residuals = TASKS[task_name].shape_ops.compute_residuals(student, teacher, residual_scale)
        return (residuals.errors.square() * residuals.weights).sum()

    assert compute_weighted_error(equivalent_extras) < 1e-6
    assert compute_weighted_error(different_extras) > 0.1
