"""A trained network's detections, against Ultralytics'."""

import numpy as np
import pytest
import torch
from ultralytics import YOLO
from ultralytics.utils.nms import non_max_suppression

from rankcut.data.image_cache import ImageCache
from rankcut.data.loading import read_dataset
from rankcut.measure.inference import detect_boxes
from rankcut.model.checkpoint import read_checkpoint
from tests.support.constants import CPU, IMAGE_SIZE


@pytest.mark.usefixtures("ultralytics_guard")
def test_detections_equal_ultralytics(weights, data):
    image_cache = ImageCache(read_dataset(data).splits["val"][:6], IMAGE_SIZE, CPU)
    with torch.no_grad():
        outputs = YOLO(weights).model.eval()(image_cache.get_images(np.arange(6)))
    expected = non_max_suppression(outputs, 0.001, 0.7, multi_label=True, max_time_img=60)
    actual = detect_boxes(read_checkpoint(weights).network, image_cache)
    for rows, expected_rows in zip(actual, expected, strict=True):
        expected_rows[:, :4].clamp_(0, IMAGE_SIZE)
        assert len(rows) == len(expected_rows)
        assert rows[:10] == pytest.approx(expected_rows[:10].numpy(), abs=1e-2)
