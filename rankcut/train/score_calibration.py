"""Calibrate a student's class scores to the baseline's, so that a user's threshold still applies.

Distillation lowers the scores of uncertain detections, which costs recall at a fixed threshold
even where AP holds. Each class gets an increasing affine map of its logit, fitted so that both
models return as many detections above every threshold. That keeps each class's ranking, uses no
labels, and folds into the head's last convolution.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit, logit

from rankcut.data.image_cache import ImageCache
from rankcut.measure.inference import detect_boxes
from rankcut.model.network import Network

MIN_SCORE = 0.05  # the baseline's detections below it are not matched
MAX_SCORE = 1 - 1e-6  # keeps the logit finite
# Ridge penalties, in detections at score 0.5. A rare class stays near the fit over all classes.
PRIOR_WEIGHT = 1.0
SCALE_RANGE = (0.5, 2.0)


class ScoreCalibration(NamedTuple):
    """The calibrated logit of class c is `scale[c] * logit + shift[c]`."""

    scale: np.ndarray
    shift: np.ndarray


def collect_class_logits(network: Network, image_cache: ImageCache) -> list[np.ndarray]:
    """Return, for each class, the logits of its detections after NMS, in descending order."""
    detections = np.concatenate(detect_boxes(network, image_cache))
    detections = detections[np.argsort(-detections[:, 4])]
    logits = logit(detections[:, 4].clip(max=MAX_SCORE))
    return [logits[detections[:, 5] == index] for index in range(network.arch.class_count)]


def fit_score_calibration(
    student_logits: Sequence[np.ndarray], baseline_logits: Sequence[np.ndarray]
) -> ScoreCalibration:
    """Regress the baseline's k-th highest logit on the student's k-th highest, by class."""
    pairs = list(map(_pair_by_rank, student_logits, baseline_logits))
    pooled = _fit_affine_map(np.concatenate(pairs), prior=np.array([1.0, 0.0]))
    scale, shift = np.array([_fit_affine_map(class_pairs, pooled) for class_pairs in pairs]).T
    return ScoreCalibration(scale, shift)


@torch.no_grad()
def fold_score_calibration(network: Network, calibration: ScoreCalibration) -> None:
    """Apply `calibration` in place, to the class branch that inference uses."""
    scale, shift = torch.tensor(np.stack(calibration), dtype=torch.float32).to(network.device)
    for level in getattr(network.model[-1], network.branch)["cls_head"]:
        classifier = level[-1]
        classifier.weight.mul_(scale[:, None, None, None])
        classifier.bias.mul_(scale).add_(shift)


def _pair_by_rank(student_logits: np.ndarray, baseline_logits: np.ndarray) -> np.ndarray:
    count = min(len(student_logits), np.count_nonzero(baseline_logits >= logit(MIN_SCORE)))
    return np.column_stack((student_logits[:count], baseline_logits[:count]))


def _fit_affine_map(pairs: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Return the scale and shift by ridge regression toward `prior`.

    A pair's weight is 4p(1 - p) at the baseline's score p, which favors the usual thresholds.
    """
    inputs, targets = pairs.T
    weights = 4 * expit(targets) * expit(-targets)
    design = np.column_stack((inputs, np.ones_like(inputs)))
    gram = design.T @ (design * weights[:, None]) + PRIOR_WEIGHT * np.eye(2)
    moments = design.T @ (weights * targets) + PRIOR_WEIGHT * prior
    scale = np.clip(np.linalg.solve(gram, moments)[0], *SCALE_RANGE)
    shift = (moments[1] - gram[1, 0] * scale) / gram[1, 1]
    return np.array([scale, shift])
