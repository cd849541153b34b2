"""Batches of images and boxes from an image cache."""

import numpy as np

from rankcut.data import image_cache
from rankcut.data.augmentation import Augmentation, generate_batches
from rankcut.data.image_cache import ImageCache
from rankcut.data.loading import read_dataset
from tests.support.constants import CPU

SQUARE_CLASS = 1


def test_augmented_boxes_stay_aligned_with_objects(data):
    cache = ImageCache(read_dataset(data).splits["val"], 96, CPU)
    augmentation = Augmentation(flipud=0.5, hsv_s=0, hsv_v=0)
    images, labels = next(generate_batches(cache, 32, augmentation, 0))
    interiors = []
    for image, rows in zip(images, labels, strict=True):
        for x1, y1, x2, y2 in rows[rows[:, 0] == SQUARE_CLASS, 1:].round().int():
            if min(x2 - x1, y2 - y1) > 6:
                interiors.append(image[:, y1 + 2 : y2 - 2, x1 + 2 : x2 - 2].flatten(1))
    assert len(interiors) > 10
    for pixels in interiors:
        assert pixels.min() > 0.48
        assert pixels.std(1).max() < 0.02


def test_images_that_exceed_memory_are_decoded_on_demand(data, monkeypatch):
    samples = read_dataset(data).splits["val"]
    cached = ImageCache(samples, 64, CPU)
    monkeypatch.setattr(image_cache, "get_free_memory", lambda device: 1000)
    streamed = ImageCache(samples, 64, CPU)
    assert cached._cache is not None
    assert streamed._cache is None
    indices = np.array([5, 1])
    assert (cached.get_pixels(indices) == streamed.get_pixels(indices)).all()
