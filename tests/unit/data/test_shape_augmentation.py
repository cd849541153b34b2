"""Augmentation keeps masks, oriented boxes and keypoints aligned with their objects."""

import cv2
import numpy as np
import torch
import yaml

from rankcut.data import demo
from rankcut.data.augmentation import Augmentation, generate_batches
from rankcut.data.image_cache import ImageCache
from rankcut.tasks import TASKS
from tests.support.constants import CPU
from tests.support.format_fixtures import read_for_task

IMAGE_SIZE = 96


def write_demo_dataset(task, directory):
    return demo.write_dataset(directory, {"train": 12, "val": 2}, IMAGE_SIZE, TASKS[task].demo)


def load_image_cache(task, data_yaml):
    return ImageCache(read_for_task(data_yaml, task).splits["train"], IMAGE_SIZE, CPU)


def generate_augmented_images(task, directory, **settings):
    """Yield the foreground mask, class indices, points and training targets of each image."""
    image_cache = load_image_cache(task, write_demo_dataset(task, directory))
    augmentation = Augmentation(hsv_s=0, hsv_v=0, **settings)
    images, labels = next(generate_batches(image_cache, 16, augmentation, 0))
    for image, padded_rows in zip(images, labels.numpy(), strict=True):
        rows = padded_rows[padded_rows[:, 3] > 0]
        classes, boxes = rows[:, 0], rows[:, 1:5]
        points = np.stack((rows[:, 5::2], rows[:, 6::2]), 2)
        targets = TASKS[task].shape_ops.build_targets(classes, boxes, points, IMAGE_SIZE)
        yield (image.amax(0) > 0.5).numpy(), classes, points, targets


def test_masks_stay_aligned_in_rotated_mosaics(tmp_path):
    intersection = union = 0
    images = generate_augmented_images("segment", tmp_path, degrees=30, flipud=0.5)
    for foreground, _, _, targets in images:
        mask = targets["masks"][0] > 0
        expected = cv2.resize(foreground.astype(np.float32), mask.shape) > 0.5
        intersection += (mask & expected).sum()
        union += (mask | expected).sum()
    assert intersection / union > 0.8


def test_oriented_boxes_stay_aligned_in_rotated_mosaics(tmp_path):
    foreground_fractions = []
    images = generate_augmented_images("obb", tmp_path, degrees=30, flipud=0.5)
    for foreground, classes, _, targets in images:
        for box in targets["bboxes"][classes == demo.CLASS_NAMES.index("square")]:
            x, y, width, height = box[:4] * IMAGE_SIZE
            assert 0 <= x <= IMAGE_SIZE and 0 <= y <= IMAGE_SIZE  # boxes are clipped to the image
            inner_box = (x - 0.5, y - 0.5), (width - 2, height - 2), np.degrees(box[4])
            corners = cv2.boxPoints(inner_box).round().astype(int)
            is_inside = cv2.fillPoly(np.zeros(foreground.shape), [corners], 1) > 0
            foreground_fractions.append(foreground[is_inside].mean())
    assert len(foreground_fractions) > 5
    assert np.mean(foreground_fractions) > 0.9


def test_horizontal_flip_swaps_left_and_right_keypoints(tmp_path):
    is_on_object = []
    for foreground, _, points, targets in generate_augmented_images("pose", tmp_path, fliplr=1):
        assert (points[:, 1, 0] < points[:, 2, 0]).all()
        for x, y, visibility in targets["keypoints"][:, 1]:
            if visibility:
                is_on_object.append(foreground[int(IMAGE_SIZE * y), int(IMAGE_SIZE * x)])
    assert np.mean(is_on_object) > 0.85


def test_pose_images_are_not_flipped_without_flip_idx(tmp_path):
    data_yaml = write_demo_dataset("pose", tmp_path)
    config = yaml.safe_load(data_yaml.read_text())
    data_yaml.write_text(yaml.safe_dump(config | {"flip_idx": []}))
    image_cache = load_image_cache("pose", data_yaml)
    with_flip, _ = next(generate_batches(image_cache, 4, Augmentation(fliplr=1), 0))
    without_flip, _ = next(generate_batches(image_cache, 4, Augmentation(fliplr=0), 0))
    assert torch.equal(with_flip, without_flip)
