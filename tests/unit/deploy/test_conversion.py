from dataclasses import replace

import pytest

from rankcut.deploy.conversion import compute_input_shape
from rankcut.model.checkpoint import read_arch


@pytest.mark.quick
@pytest.mark.parametrize(
    ("proportions", "expected"),
    [((9 / 16, 1), (384, 640)), ((1, 0.75), (640, 480)), ((1, 1), (640, 640))],
)
def test_input_shape_follows_image_proportions(proportions, expected):
    arch = replace(read_arch("yolov8n.yaml"), imgsz=640)
    assert compute_input_shape(arch, proportions) == expected
