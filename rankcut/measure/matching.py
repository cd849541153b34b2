"""Match detections to labels by COCO's rules.

hotcoco matches boxes, and receives only the detections that overlap a label enough to match it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import hotcoco
import numpy as np

from rankcut.data.dataset import Sample
from rankcut.tasks.outputs import Detections
from rankcut.tasks.task import ShapeOps

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
MATCH_BATCH_SIZE = 250  # images; hotcoco returns Python lists, which use much memory


@dataclass(frozen=True)
class DetectionLimits:
    """The maximum number of detections that are evaluated in one image."""

    per_image: int
    per_class: int


COCO_DETECTION_LIMITS = DetectionLimits(per_image=300, per_class=100)


class Matches(NamedTuple):
    """The result of matching, with one row per detection."""

    image_indices: np.ndarray
    classes: np.ndarray
    confidences: np.ndarray
    is_true_positive: np.ndarray  # (detections, IoU thresholds)
    # The same shape. Matched to a crowd region, so neither a true nor a false positive.
    is_ignored: np.ndarray

    def select_rows(self, indices: np.ndarray) -> "Matches":
        return Matches(*(column[indices] for column in self))


def compute_detection_limits(samples: Sequence[Sample]) -> DetectionLimits:
    """Return COCO's limits, raised if needed to 1.5 times the largest label count of an image."""

    def compute_limit(label_count: int) -> int:
        return 100 * math.ceil(1.5 * label_count / 100)

    max_per_image = max(len(sample.classes) for sample in samples)
    max_per_class = max(int(np.bincount(sample.classes, minlength=1).max()) for sample in samples)
    return DetectionLimits(
        per_image=max(COCO_DETECTION_LIMITS.per_image, compute_limit(max_per_image)),
        per_class=max(COCO_DETECTION_LIMITS.per_class, compute_limit(max_per_class)),
    )


def match_by_class(
    samples: Sequence[Sample], detections: Sequence[np.ndarray], class_count: int
) -> Iterator[Matches]:
    """Match box `detections` to the labels of `samples`, and group the result by class."""
    max_per_class = compute_detection_limits(samples).per_class
    batch_matches = []
    for start in range(0, len(samples), MATCH_BATCH_SIZE):
        batch = slice(start, start + MATCH_BATCH_SIZE)
        top_rows = [rows[_select_top_per_class(rows, max_per_class)] for rows in detections[batch]]
        matches = _match_boxes(samples[batch], top_rows, class_count, max_per_class)
        batch_matches.append(matches._replace(image_indices=matches.image_indices + start))
    return group_by_class(batch_matches, class_count)


def group_by_class(batch_matches: Sequence[Matches], class_count: int) -> Iterator[Matches]:
    """Yield the matches of each class, in descending order of confidence."""
    matches = Matches(*map(np.concatenate, zip(*batch_matches, strict=True)))
    for class_index in range(class_count):
        indices = np.flatnonzero(matches.classes == class_index)
        order = np.argsort(-matches.confidences[indices], kind="stable")
        yield matches.select_rows(indices[order])


def match_shapes(
    shape_ops: ShapeOps,
    detections: Detections,
    sample: Sample,
    image_index: int,
    max_per_class: int,
) -> Matches:
    """Match one image's masks, keypoints or rotated boxes greedily, by descending confidence.

    Each detection matches the unmatched label with the highest overlap. An ignored label is
    matched only if no other label qualifies.
    """
    detections = detections.select_rows(_select_top_per_class(detections.rows, max_per_class))
    rows = detections.rows
    is_true_positive, is_ignored = np.zeros((2, len(rows), len(IOU_THRESHOLDS)), bool)
    if len(rows) and len(sample.classes):
        overlaps = shape_ops.compute_overlaps(detections, sample) * (rows[:, 5:] == sample.classes)
        is_label_ignored = ~shape_ops.get_evaluated_mask(sample)
        is_label_matched = np.zeros((len(IOU_THRESHOLDS), len(sample.classes)), bool)
        thresholds = np.arange(len(IOU_THRESHOLDS))
        for index in np.flatnonzero((overlaps >= IOU_THRESHOLDS[0]).any(1)):
            is_available = (overlaps[index] >= IOU_THRESHOLDS[:, None]) & ~is_label_matched
            priorities = np.where(is_available, overlaps[index] + ~is_label_ignored, 0)
            best_labels = priorities.argmax(1)
            is_matched = is_available[thresholds, best_labels]
            # A crowd region can match any number of detections.
            is_label_matched[thresholds, best_labels] |= is_matched & ~sample.crowd[best_labels]
            is_true_positive[index] = is_matched & ~is_label_ignored[best_labels]
            is_ignored[index] = is_matched & is_label_ignored[best_labels]
    return Matches(
        image_indices=np.full(len(rows), image_index),
        classes=rows[:, 5].astype(int),
        confidences=rows[:, 4].copy(),
        is_true_positive=is_true_positive,
        is_ignored=is_ignored,
    )


def _select_top_per_class(rows: np.ndarray, max_per_class: int) -> np.ndarray:
    """Return the indices of the `max_per_class` highest-scoring `rows` of each class."""
    order = np.lexsort((-rows[:, 4], rows[:, 5]))
    sorted_classes = rows[order, 5]
    rank_in_class = np.arange(len(rows)) - np.searchsorted(sorted_classes, sorted_classes)
    return order[rank_in_class < max_per_class]


def _match_boxes(
    samples: Sequence[Sample],
    detections: Sequence[np.ndarray],
    class_count: int,
    max_per_class: int,
) -> Matches:
    rows = np.concatenate(detections)
    image_indices = np.repeat(np.arange(len(samples)), [len(image) for image in detections])
    is_matched, is_ignored = np.zeros((2, len(rows), len(IOU_THRESHOLDS)), bool)
    candidates = np.flatnonzero(np.concatenate(list(map(_has_matching_box, samples, detections))))
    if len(candidates):
        ground_truth = _to_coco(samples, class_count)
        results = np.column_stack(
            (image_indices[candidates], _to_xywh(rows[candidates]), rows[candidates, 4:])
        )
        evaluation = hotcoco.COCOeval(ground_truth, ground_truth.load_res(results), "bbox")
        evaluation.params.areaRng = [[0, 1e10]]
        evaluation.params.areaRngLbl = ["all"]
        evaluation.params.maxDets = [max_per_class]
        evaluation.evaluate()
        records = [record for record in evaluation.eval_imgs if record and record["dtIds"]]
        result_ids = np.concatenate([record["dtIds"] for record in records])
        row_indices = candidates[result_ids - 1]  # result IDs start at 1
        is_ignored[row_indices] = np.hstack([record["dtIgnore"] for record in records]).T
        is_matched[row_indices] = np.hstack([record["dtMatches"] for record in records]).T
    return Matches(
        image_indices=image_indices,
        classes=rows[:, 5].astype(int),
        confidences=rows[:, 4].copy(),
        is_true_positive=is_matched & ~is_ignored,
        is_ignored=is_ignored,
    )


def _has_matching_box(sample: Sample, rows: np.ndarray) -> np.ndarray:
    """Return whether each detection reaches the lowest IoU threshold with a label of its class.

    Any other detection is a false positive at every threshold and affects no other match.
    """
    if not len(rows) or not len(sample.boxes):
        return np.zeros(len(rows), bool)
    overlaps = hotcoco.mask.bbox_iou(_to_xywh(rows), _to_xywh(sample.boxes), sample.crowd)
    return ((overlaps >= IOU_THRESHOLDS[0]) & (rows[:, 5:] == sample.classes)).any(1)


def _to_xywh(rows: np.ndarray) -> np.ndarray:
    corners = rows[:, :4].astype(float)
    return np.hstack((corners[:, :2], corners[:, 2:] - corners[:, :2]))


def _to_coco(samples: Sequence[Sample], class_count: int) -> hotcoco.COCO:
    images = []
    annotations: list[dict[str, object]] = []
    for image_index, sample in enumerate(samples):
        images.append({"id": image_index, "width": sample.width, "height": sample.height})
        boxes = _to_xywh(sample.boxes).tolist()
        for class_index, box, is_crowd in zip(sample.classes, boxes, sample.crowd, strict=True):
            annotations.append(
                {
                    "id": len(annotations) + 1,  # 0 denotes an unmatched detection
                    "image_id": image_index,
                    "category_id": int(class_index),
                    "bbox": box,
                    "area": box[2] * box[3],
                    "iscrowd": int(is_crowd),
                }
            )
    categories = [{"id": index, "name": str(index)} for index in range(class_count)]
    return hotcoco.COCO({"images": images, "categories": categories, "annotations": annotations})
