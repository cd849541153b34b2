"""Matching oriented boxes, against Ultralytics."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from ultralytics.engine.validator import BaseValidator
from ultralytics.utils import ops
from ultralytics.utils.metrics import batch_probiou

from rankcut.data.geometry import InstanceShape
from rankcut.measure.matching import IOU_THRESHOLDS, match_shapes
from rankcut.tasks.obb import OBB
from tests.support.detections import (
    SHAPE_IMAGE_COUNT,
    build_detections,
    build_sample,
    generate_instances,
)

pytestmark = pytest.mark.quick


def test_matches_equal_ultralytics():
    random = np.random.default_rng(0)
    validator = SimpleNamespace(iouv=torch.tensor(IOU_THRESHOLDS))
    true_positive_rates = []
    for _ in range(SHAPE_IMAGE_COUNT):
        classes, boxes, label_indices, rows = generate_instances(random)
        if not len(boxes):
            continue
        label_angles = random.uniform(0, np.pi, len(boxes))
        detected_angles = label_angles[label_indices] + random.normal(0, 0.3, len(rows))
        label_boxes = np.column_stack((ops.xyxy2xywh(boxes), label_angles))
        detected_boxes = np.column_stack((ops.xyxy2xywh(rows[:, :4]), detected_angles))
        sample = build_sample(classes, boxes, map(InstanceShape, ops.xywhr2xyxyxyxy(label_boxes)))
        detections = build_detections(rows, detected_boxes)

        matches = match_shapes(OBB.shape_ops, detections, sample, image_index=0, max_per_class=100)
        overlaps = batch_probiou(label_boxes, detected_boxes)
        expected = BaseValidator.match_predictions(
            validator, torch.tensor(rows[:, 5]), torch.tensor(classes), overlaps
        )
        order = np.argsort(-matches.confidences)
        assert np.array_equal(matches.is_true_positive[order], expected.numpy())
        true_positive_rates.append(matches.is_true_positive.mean())
    assert 0.1 < np.mean(true_positive_rates) < 0.4
