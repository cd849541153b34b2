"""Sampling corresponding student and teacher anchors."""

import pytest
import torch

from rankcut.measure.anchor_sampling import sample_anchors
from rankcut.tasks.outputs import Prediction

pytestmark = pytest.mark.quick


def build_index_prediction(*grids):
    """Return a prediction whose values are the anchor indices."""
    anchor_count = sum(height * width for _, height, width in grids)
    indices = torch.arange(float(anchor_count))[None, :, None]
    return Prediction(indices, None, indices, None, None, grids, extras=indices)


def test_smaller_student_with_fewer_levels_is_sampled_at_nearest_anchors():
    student = build_index_prediction((8, 2, 2))
    teacher = build_index_prediction((8, 4, 4), (16, 2, 2))
    weights = torch.zeros(1, 20)
    weights[0, [2, 11]] = torch.tensor([1.0, 3.0])
    weights[0, 17] = 9.0  # on the level that the student lacks
    student_sample, teacher_sample, sample_weight = sample_anchors(student, teacher, weights)
    assert teacher_sample.extras.flatten().tolist() == [2] * 16 + [11] * 48
    assert student_sample.extras.flatten().tolist() == [1] * 16 + [3] * 48
    assert sample_weight.item() == 4 / 64
