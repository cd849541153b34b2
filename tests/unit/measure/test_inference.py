"""Postprocessing the outputs of networks and exported models."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from ultralytics.utils.nms import non_max_suppression

from rankcut.data.image_cache import ImageCache
from rankcut.measure.inference import detect_boxes, evaluate_exported, postprocess_outputs
from rankcut.model.checkpoint import read_arch
from rankcut.model.network import Network
from rankcut.space.changes import Change, apply_plan
from tests.support.constants import CPU
from tests.support.datasets import build_box_grid
from tests.support.detections import SHAPE_IMAGE_SIZE, build_sample

CLASS_COUNT = 2
EXTRA_COUNTS = [("detect", 0), ("segment", 8), ("pose", 6), ("obb", 1)]


@pytest.mark.usefixtures("ultralytics_guard")
@pytest.mark.parametrize("swaps", [[], ["head=nms-free"]])
def test_crowded_image_keeps_more_than_300_detections(swaps, tiny_yaml, data):
    sample, _ = build_box_grid(400)
    sample = replace(sample, path=data.parent / "images/val/0.png")
    network = Network(apply_plan(read_arch(tiny_yaml), map(Change.parse, swaps)))
    [rows] = detect_boxes(network, ImageCache([sample], 256, CPU))
    assert len(rows) == 600


@pytest.mark.quick
@pytest.mark.parametrize(("task", "extra_count"), EXTRA_COUNTS)
def test_postprocessed_rows_are_kept_and_padding_is_dropped(task, extra_count):
    output = np.zeros((1, 3, 6 + extra_count), np.float32)
    output[0, 0, :6] = 10, 20, 30, 40, 0.9, 1
    [row] = postprocess_outputs([output], task, CLASS_COUNT, is_postprocessed=True)
    # A rotated box is exported as its center, width and height.
    expected_box = [-5, 0, 25, 40] if task == "obb" else [10, 20, 30, 40]
    assert row[:6] == pytest.approx([*expected_box, 0.9, 1])


@pytest.mark.quick
def test_class_mapped_to_minus_one_is_not_evaluated(tmp_path):
    box = [10.0, 10, 50, 50]
    sample = replace(build_sample(np.array([0]), np.array([box]), []), path=tmp_path / "image.png")
    Image.new("RGB", (SHAPE_IMAGE_SIZE, SHAPE_IMAGE_SIZE)).save(sample.path)
    image_cache = ImageCache([sample], SHAPE_IMAGE_SIZE, CPU)
    output = np.array([[[60, 60, 90, 90, 0.9, 0], [*box, 0.8, 1]]], np.float32)
    score = evaluate_exported(
        lambda _: [output], image_cache, "detect", 2, is_postprocessed=True, class_map=[-1, 0]
    )
    assert (score.ap, score.precision, score.class_ap.shape[1]) == pytest.approx((100, 100, 1))


@pytest.mark.quick
@pytest.mark.parametrize(("task", "extra_count"), EXTRA_COUNTS)
def test_nms_of_exported_outputs_equals_ultralytics(task, extra_count):
    generator = torch.Generator().manual_seed(0)
    output = torch.rand(1, 4 + CLASS_COUNT + extra_count, 200, generator=generator)
    output[:, :4] = 20 + 30 * output[:, :4]
    rows = postprocess_outputs(
        [output.numpy()], task, CLASS_COUNT, is_postprocessed=False, confidence=0.3
    )
    [expected] = non_max_suppression(
        output, 0.3, 0.7, nc=CLASS_COUNT, multi_label=True, rotated=task == "obb", max_time_img=60
    )
    assert 5 < len(rows) < 250
    assert rows[:, 4:6] == pytest.approx(expected[:, 4:6].numpy())
    assert rows[:, rows.shape[1] - extra_count :] == pytest.approx(expected[:, 6:].numpy())
