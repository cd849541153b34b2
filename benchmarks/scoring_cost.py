"""Measure the CPU time and memory of AP evaluation on synthetic detections.

python -m benchmarks.scoring_cost IMAGE_COUNT CLASS_COUNT
"""

import resource
import sys
import time
from pathlib import Path

import numpy as np

from rankcut.data.dataset import Sample
from rankcut.measure.ap import compute_box_ap

DETECTIONS_PER_IMAGE = 300
DETECTIONS_PER_BOX = 4
MEAN_BOX_COUNT = 7  # as in COCO


def draw_boxes(generator: np.random.Generator, count: int) -> np.ndarray:
    corners = generator.uniform(0, 440, (count, 2))
    return np.hstack((corners, corners + generator.uniform(30, 200, (count, 2))))


def draw_image(generator: np.random.Generator, class_count: int) -> tuple[Sample, np.ndarray]:
    """Return a sample and its detections: a few near each box, and low-score false positives."""
    box_count = generator.poisson(MEAN_BOX_COUNT)
    boxes = draw_boxes(generator, box_count)
    classes = generator.integers(0, class_count, box_count)
    sample = Sample(Path(), 640, 640, "", classes, boxes, np.zeros(box_count, bool))

    jittered = np.repeat(boxes, DETECTIONS_PER_BOX, 0)
    jittered += generator.normal(0, 7, jittered.shape).clip(-14, 14)
    scores = generator.random(len(jittered))
    matches = np.column_stack((jittered, scores, np.repeat(classes, DETECTIONS_PER_BOX)))

    false_count = DETECTIONS_PER_IMAGE - len(matches)
    false_boxes = draw_boxes(generator, false_count)
    false_scores = generator.random(false_count) ** 8
    false_classes = generator.integers(0, class_count, false_count)
    detections = np.vstack((matches, np.column_stack((false_boxes, false_scores, false_classes))))
    return sample, detections[np.argsort(-detections[:, 4])]


def get_peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3  # Linux reports kilobytes


def main(image_count: int, class_count: int) -> None:
    generator = np.random.default_rng(0)
    images = [draw_image(generator, class_count) for _ in range(image_count)]
    samples, detections = zip(*images, strict=True)
    initial_megabytes = get_peak_megabytes()
    start_time = time.process_time()
    result = compute_box_ap(samples, detections, class_count)
    seconds = time.process_time() - start_time
    added_megabytes = get_peak_megabytes() - initial_megabytes
    print(f"AP {result.ap:.4f}: {seconds:.1f} s, {added_megabytes:.0f} MB more at the peak")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
