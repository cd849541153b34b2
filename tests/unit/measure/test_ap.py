"""Box AP and its bootstrap resamples, against pycocotools."""

import numpy as np
import pytest

from rankcut.measure.ap import compute_box_ap
from tests.support.datasets import build_box_grid
from tests.support.detections import (
    BOX_CLASS_COUNT,
    compute_reference_box_ap,
    generate_box_detections,
    generate_box_samples,
)


def compute_last_resample_ap(samples, detections, resamples):
    """Return pycocotools' AP on the images of the last bootstrap resample."""
    count = len(samples)
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), resamples)
    indices = np.repeat(np.arange(count), draws[-1])
    ap, _ = compute_reference_box_ap(
        [samples[index] for index in indices], [detections[index] for index in indices]
    )
    return ap


@pytest.mark.quick
@pytest.mark.parametrize("seed", range(8))
def test_ap_equals_pycocotools(seed):
    random = np.random.default_rng(seed)
    samples = generate_box_samples(random, 40, crowd_probability=0.15)
    detections = generate_box_detections(random, samples)
    detections[0] = np.vstack([*detections] * 3)  # exceeds the limit of 100 per class
    if seed % 2:
        for rows in detections:
            rows[:, 4] = rows[:, 4].round(1)  # creates tied scores
    result = compute_box_ap(samples, detections, BOX_CLASS_COUNT, resamples=1)
    assert [result.ap, result.ap50] == pytest.approx(compute_reference_box_ap(samples, detections))


@pytest.mark.quick
def test_resample_equals_ap_of_repeated_images():
    random = np.random.default_rng(0)
    samples = generate_box_samples(random, 40)
    detections = generate_box_detections(random, samples)
    result = compute_box_ap(samples, detections, BOX_CLASS_COUNT, resamples=1)
    assert result.mean_ap[1] == pytest.approx(compute_last_resample_ap(samples, detections, 1))


def test_ap_equals_pycocotools_across_image_and_resample_batches():
    random = np.random.default_rng(0)
    samples = generate_box_samples(random, 300, crowd_probability=0.15)
    detections = generate_box_detections(random, samples, error_std=4)
    result = compute_box_ap(samples, detections, BOX_CLASS_COUNT, resamples=200)
    assert [result.ap, result.ap50] == pytest.approx(compute_reference_box_ap(samples, detections))
    assert result.mean_ap[-1] == pytest.approx(compute_last_resample_ap(samples, detections, 200))


@pytest.mark.quick
def test_ap_is_zero_without_detections():
    samples = generate_box_samples(np.random.default_rng(0), 9)
    assert compute_box_ap(samples, [np.empty((0, 6))] * 9, BOX_CLASS_COUNT).ap == 0


@pytest.mark.quick
def test_ap_counts_more_than_100_objects_per_image():
    sample, rows = build_box_grid(150)
    assert compute_box_ap([sample], [rows], 1, resamples=0).ap == pytest.approx(100)
    partial_result = compute_box_ap([sample], [rows[:100]], 1, resamples=0)
    assert partial_result.ap == pytest.approx(100 * 67 / 101)


@pytest.mark.quick
def test_precision_and_recall_count_only_confident_detections():
    sample, rows = build_box_grid(6)
    sample.crowd[5] = True  # both this label and its detection are ignored
    rows[2, 4] = 0.2
    rows[3, :4] += 200
    result = compute_box_ap([sample], [rows], 1, resamples=0)
    assert (result.precision, result.recall) == (75, 60)
