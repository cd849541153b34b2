"""Task-aligned assignment (TOOD, arXiv 2108.07755) as in Ultralytics, with static shapes.

`labels` is (images, boxes, 5): class, x1, y1, x2, y2, padded with rows of zeros.
"""

import torch
from torch import Tensor
from ultralytics.utils.metrics import bbox_iou

from rankcut.tasks.outputs import Prediction

MAX_PAIRS = 1 << 20  # box-anchor pairs compared in one pass
# Boxes per pass on CUDA, where a pass launches about 90 kernels. 32 take 25 MB per image at 640 px.
MIN_CUDA_BOXES = 32
TOP_K = {"one2many": 10, "one2one": 7}  # candidate anchors per box


def compute_ciou(first_boxes: Tensor, second_boxes: Tensor) -> Tensor:
    return bbox_iou(first_boxes, second_boxes, xywh=False, CIoU=True).squeeze(-1)


@torch.no_grad()
def assign_targets(prediction: Prediction, labels: Tensor, branch: str) -> tuple[Tensor, Tensor]:
    """Return each anchor's label row, and its weight, which is 0 for background."""
    # Smaller boxes are enlarged to the second level's stride, so that they contain anchors.
    min_box_size, _, _ = prediction.grids[:2][-1]
    scores = prediction.logits.sigmoid()
    box_indices, is_foreground = _assign_anchors(
        prediction, scores, labels, TOP_K[branch], min_box_size
    )
    assigned_labels = labels.gather(1, box_indices[..., None].expand(-1, -1, 5))
    overlap, _ = _compute_overlap(
        assigned_labels[..., 1:], prediction.boxes, prediction.anchor_points, min_box_size
    )
    class_scores = scores.gather(2, assigned_labels[..., :1].long())[..., 0]
    alignment = _compute_alignment(class_scores, overlap) * is_foreground

    def compute_box_maximum(values: Tensor) -> Tensor:
        """Return, for each anchor, the maximum of `values` over the anchors of its box."""
        maxima = torch.zeros_like(labels[..., 0]).scatter_reduce_(1, box_indices, values, "amax")
        return maxima.gather(1, box_indices)

    if branch == "one2one":
        is_foreground = is_foreground & (alignment == compute_box_maximum(alignment))
        alignment = alignment * is_foreground
    max_overlap = compute_box_maximum(overlap * is_foreground)
    max_alignment = compute_box_maximum(alignment)
    return assigned_labels, alignment * max_overlap / (max_alignment + 1e-9)


def _assign_anchors(
    prediction: Prediction, scores: Tensor, labels: Tensor, top_k: int, min_box_size: int
) -> tuple[Tensor, Tensor]:
    """Return each anchor's box index, and whether any box has the anchor in its `top_k`.

    An anchor that several boxes select is assigned to the box with the highest overlap.
    """
    selection_counts = torch.zeros_like(scores[..., 0], dtype=torch.long)
    index_sums = selection_counts.clone()  # the box index, where exactly one box selects the anchor
    best_indices = selection_counts.clone()
    best_overlap = torch.full_like(scores[..., 0], -1)
    min_boxes = MIN_CUDA_BOXES if labels.is_cuda else 1
    boxes_per_pass = max(MAX_PAIRS // selection_counts.numel(), min_boxes)
    for start in range(0, labels.shape[1], boxes_per_pass):
        rows = labels[:, start : start + boxes_per_pass]
        overlap, is_inside = _compute_overlap(
            rows[:, :, None, 1:], prediction.boxes[:, None], prediction.anchor_points, min_box_size
        )
        class_scores = scores.mT.gather(1, rows[..., :1].long().expand_as(overlap))
        alignment = _compute_alignment(class_scores, overlap)
        top_anchors = alignment.topk(min(top_k, alignment.shape[2])).indices
        is_selected = is_inside.gather(2, top_anchors).long()
        box_indices = torch.arange(start, start + rows.shape[1], device=labels.device)[:, None]
        selection_counts.scatter_add_(1, top_anchors.flatten(1), is_selected.flatten(1))
        index_sums.scatter_add_(1, top_anchors.flatten(1), (is_selected * box_indices).flatten(1))
        pass_overlap, pass_indices = overlap.max(1)
        best_indices = torch.where(pass_overlap > best_overlap, pass_indices + start, best_indices)
        best_overlap = torch.maximum(best_overlap, pass_overlap)
    return torch.where(selection_counts > 1, best_indices, index_sums), selection_counts > 0


def _compute_overlap(
    boxes: Tensor, predicted_boxes: Tensor, anchor_points: Tensor, min_box_size: int
) -> tuple[Tensor, Tensor]:
    """Return the CIoU, zeroed where the anchor is outside the box, and the inside mask."""
    centers = (boxes[..., :2] + boxes[..., 2:]) / 2
    extents = boxes[..., 2:] - boxes[..., :2]
    is_within = (anchor_points - centers).abs() < extents.clamp(min=min_box_size) / 2
    is_inside = is_within.all(-1) & (extents[..., 0] > 0)  # padding rows have no width
    return compute_ciou(boxes, predicted_boxes).clamp(min=0) * is_inside, is_inside


def _compute_alignment(scores: Tensor, overlap: Tensor) -> Tensor:
    """Return the alignment metric score^0.5 * overlap^6."""
    return scores.sqrt() * overlap.square() ** 3
