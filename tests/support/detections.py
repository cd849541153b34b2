"""Random labels and detections, and their AP according to pycocotools."""

from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from rankcut.data.dataset import Sample
from rankcut.tasks.outputs import Detections

BOX_CLASS_COUNT = 4  # of `generate_box_samples`; the last class has no labels
# For masks, keypoints and rotated boxes.
SHAPE_CLASS_COUNT = 2
SHAPE_IMAGE_SIZE = 96
SHAPE_IMAGE_COUNT = 25


def generate_box_samples(random, count, crowd_probability=0.0):
    samples = []
    for _ in range(count):
        box_count = random.integers(0, 5)
        corners = random.uniform(0, 60, (box_count, 2))
        boxes = np.hstack((corners, corners + random.uniform(10, 40, (box_count, 2))))
        classes = random.integers(0, BOX_CLASS_COUNT - 1, box_count)
        crowd = random.random(box_count) < crowd_probability
        samples.append(Sample(Path(), 100, 100, "", classes, boxes, crowd))
    return samples


def generate_box_detections(random, samples, error_std=1.5):
    """Return three noisy detections per label, of which 30% have a random class."""
    detections = []
    for sample in samples:
        boxes, classes = np.repeat(sample.boxes, 3, 0), np.repeat(sample.classes, 3)
        errors = random.normal(0, error_std, boxes.shape).clip(-4.9, 4.9)
        has_random_class = random.random(len(boxes)) < 0.3
        random_classes = random.integers(0, BOX_CLASS_COUNT, len(boxes))
        classes = np.where(has_random_class, random_classes, classes)
        scores = random.random(len(boxes)) * (1 - 0.5 * has_random_class)
        detections.append(np.column_stack((boxes + errors, scores, classes)))
    return detections


def generate_instances(random):
    """Return up to four labels and three detections per label, for one image.

    The result is (classes, boxes, the label index of each detection, detection rows).
    """
    count = random.integers(0, 5)
    corners = random.uniform(5, 40, (count, 2))
    boxes = np.hstack((corners, corners + random.uniform(20, 45, (count, 2))))
    classes = random.integers(0, SHAPE_CLASS_COUNT, count)
    label_indices = np.repeat(np.arange(count), 3)
    detection_count = len(label_indices)
    is_misclassified = random.random(detection_count) < 0.2
    true_classes = classes[label_indices]
    detected_classes = np.where(is_misclassified, 1 - true_classes, true_classes)
    scores = np.sort(random.random(detection_count))[::-1]
    order = random.permutation(detection_count)
    detected_boxes = boxes[label_indices] + random.uniform(-4, 4, (detection_count, 4))
    rows = np.column_stack((detected_boxes[order], scores, detected_classes[order]))
    return classes, boxes, label_indices[order], rows


def build_sample(classes, boxes, shapes, crowd=None, skeleton=None):
    crowd = np.zeros(len(boxes), bool) if crowd is None else crowd
    size = SHAPE_IMAGE_SIZE
    return Sample(
        Path(), size, size, "", classes, boxes, crowd, shapes=tuple(shapes), skeleton=skeleton
    )


def build_detections(rows, extras, prototypes=None):
    """Return detections whose letterbox transform is the identity."""
    input_size = SHAPE_IMAGE_SIZE, SHAPE_IMAGE_SIZE
    return Detections(rows, extras, prototypes, np.ones(2), np.zeros(2), input_size)


def compute_reference_box_ap(samples, detections):
    """Return pycocotools' [AP, AP50] for detection rows."""
    label_fields = [[{"area": 1}] * len(sample.boxes) for sample in samples]
    result_fields = [[{"bbox": _to_xywh(row)} for row in rows] for rows in detections]
    return compute_reference_ap("bbox", samples, label_fields, detections, result_fields)


def compute_reference_ap(iou_type, samples, label_fields, detections, result_fields):
    """Return pycocotools' [AP, AP50] for each image's detection rows in `detections`.

    `label_fields` and `result_fields` have, for each image, the additional COCO fields of each
    label and of each detection.
    """
    images, annotations, results = [], [], []
    for image_id, sample in enumerate(samples):
        images.append({"id": image_id, "width": sample.width, "height": sample.height})
        labels = zip(
            sample.classes, sample.boxes, sample.crowd, label_fields[image_id], strict=True
        )
        for class_index, box, is_crowd, fields in labels:
            annotation = {
                "id": len(annotations) + 1,
                "image_id": image_id,
                "category_id": int(class_index),
                "bbox": _to_xywh(box),
                "iscrowd": int(is_crowd),
            }
            annotations.append(annotation | fields)
        for row, fields in zip(detections[image_id], result_fields[image_id], strict=True):
            results.append(
                {"image_id": image_id, "category_id": int(row[5]), "score": row[4], **fields}
            )

    ground_truth = COCO()
    ground_truth.dataset = {
        "info": {},
        "images": images,
        "categories": [{"id": index} for index in range(BOX_CLASS_COUNT)],
        "annotations": annotations,
    }
    ground_truth.createIndex()
    evaluation = COCOeval(ground_truth, ground_truth.loadRes(results), iou_type)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return 100 * evaluation.stats[:2]


def _to_xywh(box):
    return [*box[:2], *(box[2:4] - box[:2])]
