import numpy as np
import pytest
import torch

from rankcut.model.checkpoint import build_untrained_network, read_arch
from rankcut.train.score_calibration import (
    ScoreCalibration,
    fit_score_calibration,
    fold_score_calibration,
)

pytestmark = pytest.mark.quick


def draw_logits(seed, count):
    return np.sort(np.random.default_rng(seed).normal(-1, 2, count))[::-1]


def test_fit_recovers_the_affine_map_of_each_class():
    baseline = [draw_logits(0, 2000), draw_logits(1, 2000)]
    student = [(baseline[0] - 0.8) / 1.3, (baseline[1] + 0.4) / 0.9]
    calibration = fit_score_calibration(student, baseline)
    assert calibration.scale == pytest.approx([1.3, 0.9], abs=0.01)
    assert calibration.shift == pytest.approx([0.8, -0.4], abs=0.01)


def test_class_without_detections_takes_the_pooled_map():
    baseline = [draw_logits(0, 2000), np.empty(0)]
    calibration = fit_score_calibration([baseline[0] - 1, np.empty(0)], baseline)
    assert calibration.shift == pytest.approx([1, 1], abs=0.01)


def test_no_detections_give_the_identity():
    calibration = fit_score_calibration([np.empty(0)], [np.empty(0)])
    assert (calibration.scale.tolist(), calibration.shift.tolist()) == ([1], [0])


@pytest.mark.parametrize("model", ["yolov8n.yaml", "yolo26n.yaml", "yolov10n.yaml"])
def test_fold_changes_only_the_logits_of_the_deployed_branch(model):
    network, images = build_untrained_network(read_arch(model, 2)), torch.rand(1, 3, 32, 32)
    before = network(images)
    fold_score_calibration(network, ScoreCalibration(np.array([2, 0.5]), np.array([1, -1])))
    after = network(images)
    expected = before.logits * torch.tensor([2, 0.5]) + torch.tensor([1, -1])
    torch.testing.assert_close(after.logits, expected)
    assert torch.equal(after.boxes, before.boxes)
