"""Measure how often the intervals contain the true difference of two simulated detectors.

Usage: python -m tests.support.interval_coverage REPEATS
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rankcut.data.dataset import Sample
from rankcut.measure.ap import APResult, compute_box_ap
from rankcut.measure.interval import compute_ap_difference, compute_recall_difference

CLASS_FREQUENCIES = np.array([0.5, 0.3, 0.12, 0.05, 0.02, 0.01])
CLASS_COUNT = len(CLASS_FREQUENCIES)
FIRST_RARE_CLASS = 3
POPULATION_SIZE = 20_000
RESAMPLES = 200
JITTER_SCALES = [1, 1, 1, 1, 0.1, 0]  # for x1, y1, x2, y2, score and class


class Degradation(NamedTuple):
    """How the second detector differs from the first."""

    jitter_std: float  # in pixels, for each box coordinate
    miss_rate: float  # the fraction of boxes that it misses
    rare_miss_rate: float  # the same, for rare classes


class SimulatedImage(NamedTuple):
    sample: Sample
    before: np.ndarray  # the first detector's rows
    after: np.ndarray


DEGRADATIONS = {
    "noisy boxes": Degradation(jitter_std=0.8, miss_rate=0.0, rare_miss_rate=0.0),
    "uniform misses": Degradation(jitter_std=0.0, miss_rate=0.04, rare_miss_rate=0.04),
    "rare-class misses": Degradation(jitter_std=0.3, miss_rate=0.0, rare_miss_rate=0.3),
}


def simulate_image(random: np.random.Generator, degradation: Degradation) -> SimulatedImage:
    """Simulate one image, whose boxes are correlated in class and in localization error."""
    count = random.integers(1, 5)
    classes = random.choice(CLASS_COUNT, count, p=CLASS_FREQUENCIES)
    classes[random.random(count) < 0.5] = classes[0]
    corners = random.uniform(0, 160, (count, 2))
    boxes = np.hstack((corners, corners + random.uniform(20, 40, (count, 2))))
    sample = Sample(Path(), 200, 200, "", classes, boxes, np.zeros(count, bool))

    errors = random.normal(0, random.uniform(1, 2.5), boxes.shape).clip(-7, 7)
    rows = np.column_stack((boxes + errors, random.uniform(0.3, 1, count), classes))
    false_score = random.uniform(0, 0.6)
    false_positive = [0, 0, 9, 9, false_score, random.choice(CLASS_COUNT, p=CLASS_FREQUENCIES)]

    jitter = random.normal(0, degradation.jitter_std, rows.shape).clip(-2, 2) * JITTER_SCALES
    is_rare = classes >= FIRST_RARE_CLASS
    miss_rates = np.where(is_rare, degradation.rare_miss_rate, degradation.miss_rate)
    degraded_rows = (rows + jitter)[random.random(count) >= miss_rates]
    return SimulatedImage(
        sample, np.vstack((rows, false_positive)), np.vstack((degraded_rows, false_positive))
    )


def compute_scores(images: list[SimulatedImage], resamples: int) -> list[APResult]:
    samples, before, after = zip(*images, strict=True)
    return [compute_box_ap(samples, rows, CLASS_COUNT, resamples) for rows in (before, after)]


def measure_coverage(
    degradation: Degradation,
    image_counts: list[int],
    repeats: int,
    population_size: int = POPULATION_SIZE,
) -> dict[int, np.ndarray]:
    """Return the coverage of the AP and recall intervals for each of `image_counts`.

    The true difference is that of the population. For AP, it is averaged over the classes that
    occur in the sampled images.
    """
    random = np.random.default_rng(0)
    population = [simulate_image(random, degradation) for _ in range(population_size)]
    population_before, population_after = compute_scores(population, 0)
    true_class_gains = population_after.class_ap[0] - population_before.class_ap[0]
    true_recall_gain = population_after.recall - population_before.recall

    def check_random_subset(image_count: int) -> tuple[bool, bool]:
        images = [population[index] for index in random.integers(0, population_size, image_count)]
        before, after = compute_scores(images, RESAMPLES)
        ap = compute_ap_difference([after], [before])
        recall = compute_recall_difference([after], [before])
        true_ap_gain = true_class_gains[~np.isnan(before.class_ap[0])].mean()
        return ap.low <= true_ap_gain <= ap.high, recall.low <= true_recall_gain <= recall.high

    return {
        image_count: np.mean([check_random_subset(image_count) for _ in range(repeats)], 0)
        for image_count in image_counts
    }


def print_coverage(repeats: int) -> None:
    for name, degradation in DEGRADATIONS.items():
        coverage = measure_coverage(degradation, [20, 50, 200], repeats)
        for image_count, (ap, recall) in coverage.items():
            print(f"{name}, {image_count} images: AP {ap:.1%}, recall {recall:.1%}")


if __name__ == "__main__":
    print_coverage(int(sys.argv[1]))
