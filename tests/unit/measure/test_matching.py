"""The limits on evaluated detections."""

import numpy as np
import pytest

from rankcut.measure.matching import DetectionLimits, compute_detection_limits
from tests.support.datasets import build_box_grid

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        ([], DetectionLimits(300, 100)),
        ([0] * 66, DetectionLimits(300, 100)),
        ([0] * 150, DetectionLimits(300, 300)),
        (list(range(10)) * 40, DetectionLimits(600, 100)),
    ],
)
def test_limits_grow_with_largest_label_count(classes, expected):
    sparse_sample, _ = build_box_grid(1)
    dense_sample, _ = build_box_grid(len(classes), np.array(classes, int))
    assert compute_detection_limits([sparse_sample, dense_sample]) == expected
