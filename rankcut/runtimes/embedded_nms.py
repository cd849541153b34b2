"""NMS inside an exported graph, with the output layout of Ultralytics' `nms=True`.

Ultralytics' `NMSModel` reads shapes as tensors, which only the TorchScript tracer supports.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves
from torchvision.ops import nms
from ultralytics.utils.metrics import batch_probiou

from rankcut.runtimes.runtime import NMS_CONFIDENCE, NMS_IOU, ConversionOptions

SCORE_COLUMN, CLASS_COLUMN = 4, 5


class EmbeddedNMS(nn.Module):
    """Return `max_detections` rows of box, score, class and extras per image, zero-padded."""

    def __init__(self, model: Any, conversion: ConversionOptions) -> None:
        super().__init__()
        self.model = model
        self.stride = model.stride  # torch2exported_program reads it for dynamic shapes
        self.max_batch_size = conversion.batch
        self.max_detections = conversion.max_detections

    def forward(self, images: Tensor) -> Tensor | tuple[Tensor, ...]:
        predictions, *prototypes = tree_leaves(self.model(images))
        # The loop is unrolled in the graph, so a smaller dynamic batch is padded.
        padded = _resize_rows(predictions, self.max_batch_size)
        rows = torch.stack([self._select_detections(image.T) for image in padded.unbind()])
        rows = rows.index_select(0, torch.arange(images.shape[0], device=rows.device))
        return (rows, *prototypes) if prototypes else rows

    def _select_detections(self, anchors: Tensor) -> Tensor:
        extras_start = 4 + len(self.model.names)
        scores, classes = anchors[:, 4:extras_start].max(1, keepdim=True)
        is_oriented = self.model.task == "obb"
        centers, sizes = anchors[:, :2], anchors[:, 2:4]
        boxes = (centers, sizes) if is_oriented else (centers - sizes / 2, centers + sizes / 2)
        rows = torch.cat((*boxes, scores, classes.to(scores), anchors[:, extras_start:]), 1)
        candidates = rows.index_select(0, (scores[:, 0] > NMS_CONFIDENCE).nonzero()[:, 0])
        # torchvision's exported NMS asserts that it keeps 2 rows. These equal the final padding.
        candidates = torch.cat((candidates, rows.new_zeros(2, rows.shape[1])))
        suppress = _suppress_oriented_boxes if is_oriented else _suppress_boxes
        kept = candidates.index_select(0, suppress(candidates.float()))
        return _resize_rows(kept, self.max_detections)


def _resize_rows(rows: Tensor, row_count: int) -> Tensor:
    """Truncate or zero-pad dimension 0 to the static size `row_count`."""
    padded = torch.cat((rows, rows.new_zeros(row_count, *rows.shape[1:])))
    return padded.index_select(0, torch.arange(row_count, device=rows.device))


def _suppress_boxes(rows: Tensor) -> Tensor:
    """Return the indices that class-wise NMS keeps, in descending order of score."""
    boxes = rows[:, :4]
    extent = 2 * boxes.abs().max()
    return nms(boxes + extent * rows[:, CLASS_COLUMN, None], rows[:, SCORE_COLUMN], NMS_IOU)


def _suppress_oriented_boxes(rows: Tensor) -> Tensor:
    """Return the indices that class-wise Fast NMS keeps, in descending order of score."""
    order = rows[:, SCORE_COLUMN].argsort(descending=True)
    rows = rows.index_select(0, order)
    boxes, classes = torch.cat((rows[:, :4], rows[:, -1:]), 1), rows[:, CLASS_COLUMN]
    overlaps = (batch_probiou(boxes, boxes) >= NMS_IOU) & (classes[:, None] == classes)
    ranks = torch.arange(rows.shape[0], device=rows.device)
    suppressor_counts = (overlaps & (ranks[:, None] < ranks)).float().sum(0)
    return order.index_select(0, (suppressor_counts == 0).nonzero()[:, 0])
