"""Ultralytics' detection loss, computed on padded labels.

The stock loss indexes by boolean masks, which synchronizes with the host and prevents CUDA graph
capture. Here every shape is static. A test asserts that the two losses are equal.
"""

import torch
from torch import Tensor
from torch.nn import functional

from rankcut.tasks.outputs import Prediction
from rankcut.train.assignment import assign_targets, compute_ciou

BOX_GAIN, CLASS_GAIN, DFL_GAIN = 7.5, 0.5, 1.5


def compute_detection_loss(
    prediction: Prediction, labels: Tensor, branch: str
) -> tuple[Tensor, Tensor]:
    """Return the loss summed over the images, and the total assigned weight.

    Ultralytics' loss is the first divided by the second.
    """
    assigned_labels, weights = assign_targets(prediction, labels, branch)
    class_indices = assigned_labels[..., :1].long()
    class_targets = torch.zeros_like(prediction.logits)
    class_targets.scatter_(2, class_indices, weights[..., None])
    class_loss = functional.binary_cross_entropy_with_logits(
        prediction.logits, class_targets, reduction="sum"
    )
    is_foreground = weights[..., None] > 0
    target_boxes = torch.where(is_foreground, assigned_labels[..., 1:], prediction.boxes.detach())
    distance_loss = _compute_distance_loss(prediction, target_boxes)
    ciou = compute_ciou(prediction.boxes / prediction.strides, target_boxes / prediction.strides)
    box_loss = (BOX_GAIN * (1 - ciou) + DFL_GAIN * distance_loss.mean(-1)) * weights
    return CLASS_GAIN * class_loss + box_loss.sum(), weights.sum()


def _compute_distance_loss(prediction: Prediction, target_boxes: Tensor) -> Tensor:
    """Return the loss of the distances from each anchor to the four edges of its target box.

    It is the distribution focal loss (arXiv 2006.04388), or an L1 loss if the head has one bin.
    """
    points = prediction.anchor_points
    distances = torch.cat((points - target_boxes[..., :2], target_boxes[..., 2:] - points), -1)
    bin_count = prediction.box_distributions.shape[-1]
    if bin_count == 1:
        stride, grid_height, _ = prediction.grids[0]
        predicted_distances = prediction.box_distributions[..., 0] * prediction.strides
        return (predicted_distances - distances).abs() / (stride * grid_height)
    target_bins = (distances / prediction.strides).clamp(0, bin_count - 1.01)[..., None]
    # NaN would become an out-of-range index, which on CUDA terminates the process.
    lower_bins = target_bins.nan_to_num().long()
    log_probabilities = prediction.box_distributions.log_softmax(-1)
    lower = log_probabilities.gather(-1, lower_bins)
    upper = log_probabilities.gather(-1, lower_bins + 1)
    return -torch.lerp(lower, upper, target_bins - lower_bins)[..., 0]
