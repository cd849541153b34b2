"""The batches that `rankcut.data.augmentation` generates."""

import itertools
from dataclasses import replace

import pytest
import torch

from rankcut.data.augmentation import Augmentation, generate_batches
from rankcut.data.image_cache import ImageCache
from rankcut.data.loading import read_dataset
from tests.support.constants import CPU, IMAGE_SIZE
from tests.support.simulated_device import simulate_device
from tests.support.small_model import relabel_with_rare_class


@pytest.fixture(scope="module")
def samples(data):
    return read_dataset(data).splits["train"]


def test_mosaic_labels_cover_their_objects(samples):
    image_cache = ImageCache(samples, IMAGE_SIZE, CPU)
    images, labels = next(generate_batches(image_cache, 8, Augmentation(hsv_s=0, hsv_v=0), 0))
    is_bright = images.amax(1) > 0.55
    is_in_box = torch.zeros(8, IMAGE_SIZE, IMAGE_SIZE, dtype=torch.bool)
    for mask, rows in zip(is_in_box, labels, strict=True):
        for x1, y1, x2, y2 in rows[rows.any(1), 1:].round().int().tolist():
            mask[y1:y2, x1:x2] = True
    assert is_bright[is_in_box].float().mean() > 0.55
    assert is_bright[~is_in_box].float().mean() < 0.01


def test_rare_class_is_oversampled(samples):
    image_cache = ImageCache(relabel_with_rare_class(samples), IMAGE_SIZE, CPU)
    batches = generate_batches(image_cache, 14, Augmentation(scale=0.2, mosaic=0), 0)
    classes = torch.cat([labels[:, 0, 0] for _, labels in itertools.islice(batches, 14)])
    assert (classes == 2).sum() == 6  # two images, three times each in an epoch of 196


def test_gpu_labels_are_padded_per_batch_and_keep_every_box(samples):
    first, *others = samples[:12]
    repeated_fields = {
        name: getattr(first, name)[:1].repeat(100, 0) for name in ("classes", "boxes", "crowd")
    }
    dense_samples = [replace(first, **repeated_fields), *others]

    def generate_labels(device):
        image_cache = ImageCache(dense_samples, 32, device)
        batches = generate_batches(image_cache, 4, Augmentation(scale=0), seed=0)
        return [labels.cpu() for _, labels in itertools.islice(batches, 12)]

    with simulate_device("cuda") as gpu:
        gpu_labels = generate_labels(gpu.device)
    for padded, expected in zip(gpu_labels, generate_labels(CPU), strict=True):
        assert torch.equal(padded[:, : expected.shape[1]], expected)
    # The worst case, a mosaic of four such images, would need 400 rows.
    assert max(labels.shape[1] for labels in gpu_labels) == 128
