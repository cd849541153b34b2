import pytest
import torch
from torchvision.ops import batched_nms
from ultralytics.utils.ops import xywh2xyxy

from rankcut.runtimes.embedded_nms import EmbeddedNMS
from rankcut.runtimes.runtime import NMS_IOU, ConversionOptions
from tests.support.exports import SQUARE_SHAPE

pytestmark = pytest.mark.quick


class FixedPredictions(torch.nn.Module):
    names, stride = ("a", "b"), torch.tensor([8])

    def __init__(self, task, anchors):
        super().__init__()
        self.task, self.anchors = task, anchors

    def forward(self, images):
        return self.anchors.T[None]


def test_embedded_nms_equals_class_wise_nms():
    generator = torch.Generator().manual_seed(0)
    anchors = torch.rand(200, 6, generator=generator) * torch.tensor([30, 30, 20, 20, 1, 1])
    anchors[:, 2:4] += 30
    boxes = xywh2xyxy(anchors[:, :4])
    scores, classes = anchors[:, 4:].max(1)
    kept = batched_nms(boxes, scores, classes, NMS_IOU)
    expected = torch.column_stack((boxes, scores, classes))[kept[scores[kept] > 0.25]]
    model = EmbeddedNMS(
        FixedPredictions("detect", anchors), ConversionOptions(SQUARE_SHAPE, batch=2)
    )
    [rows] = model(torch.zeros(1, 3, *SQUARE_SHAPE))
    assert 10 < len(expected) < 150
    assert not rows[len(expected) :].any()
    torch.testing.assert_close(rows[: len(expected)], expected)


def test_embedded_nms_compares_oriented_boxes_within_a_class():
    # Columns: x, y, width, height, the scores of a and b, and the angle.
    duplicate, best = [20, 20, 30, 6, 0.6, 0, 0.02], [20, 20, 30, 6, 0.9, 0, 0]
    crossing, other_class = [20, 20, 30, 6, 0.7, 0, 1.5], [20, 20, 30, 6, 0, 0.8, 0]
    predictions = FixedPredictions("obb", torch.tensor([duplicate, best, crossing, other_class]))
    model = EmbeddedNMS(predictions, ConversionOptions(SQUARE_SHAPE, max_detections=4))
    [rows] = model(torch.zeros(1, 3, *SQUARE_SHAPE))
    expected = [[0.9, 0, 0], [0.8, 1, 0], [0.7, 0, 1.5], [0, 0, 0]]
    torch.testing.assert_close(rows[:, 4:], torch.tensor(expected))
