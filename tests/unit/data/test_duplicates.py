"""Near-duplicate detection, and its effect on the splits."""

import cv2
import numpy as np
import pytest

from rankcut.data.loading import check_dataset, read_dataset
from rankcut.data.splits import assign_splits, get_unseen_samples
from tests.support.datasets import (
    NORMALIZED_BOX,
    SCENE_SIZE,
    generate_scene,
    get_stems,
    write_data_yaml,
    write_distinct_scenes,
    write_sample,
)


def rotate_and_zoom(pixels):
    matrix = cv2.getRotationMatrix2D((SCENE_SIZE / 2, SCENE_SIZE / 2), 5, 1.05)
    return cv2.warpAffine(pixels, matrix, (SCENE_SIZE, SCENE_SIZE), borderMode=cv2.BORDER_REFLECT)


@pytest.mark.quick
def test_near_duplicates_of_training_images_are_not_evaluated(tmp_path):
    x, y, width, height = box = NORMALIZED_BOX
    train_images = [generate_scene((0, index)) for index in range(7)]
    variants = {
        "relit": (cv2.convertScaleAbs(train_images[0], alpha=1.2, beta=10), box),
        "blurred": (cv2.GaussianBlur(train_images[1], (0, 0), 1), box),
        "enlarged": (cv2.resize(train_images[2], (150, 100)), box),
        "mirrored": (train_images[3][:, ::-1], (1 - x, y, width, height)),
        "rotated": (np.rot90(train_images[4]), (y, 1 - x, height, width)),
        "train5_aug": (rotate_and_zoom(train_images[5]), box),
        "same view, other box": (train_images[6] + 1, (0.7, 0.7, width, height)),
    }
    for name, (pixels, variant_box) in variants.items():
        write_sample(tmp_path, "val", name, pixels, variant_box)
    dataset = check_dataset(write_distinct_scenes(tmp_path, train=30, val=2))
    assert get_stems(get_unseen_samples(dataset, "val")) == ["same view, other box", "val0", "val1"]
    [finding] = [finding for finding in dataset.findings if finding.where.endswith("mirrored.png")]
    assert finding.what.startswith("is not scored: it is a near-duplicate of")
    assert finding.what.endswith("train3.png")


@pytest.mark.quick
def test_same_object_on_different_textures_is_not_a_near_duplicate(tmp_path):
    for index in range(40):
        shape = SCENE_SIZE, SCENE_SIZE, 3
        pixels = np.random.default_rng(index).integers(0, 80, shape, np.uint8)
        pixels[13:38, 10:29] = 220
        write_sample(tmp_path, "train", f"part{index}", pixels)
    assert read_dataset(write_data_yaml(tmp_path)).near_duplicates == {}


def test_roboflow_augmentations_of_one_image_stay_in_one_split(tmp_path):
    for source_index in range(110):
        # Only the file names relate these images, as after a mosaic augmentation.
        for copy_index in range(3):
            name = f"photo{source_index}_jpg.rf.{copy_index}f{source_index}"
            write_sample(tmp_path, "train", name, generate_scene((source_index, copy_index)))
    splits = assign_splits(read_dataset(write_data_yaml(tmp_path)))
    source_counts = [
        len({stem.partition(".")[0] for stem in get_stems(samples)})
        for samples in (splits.train, splits.val, splits.holdout)
    ]
    assert source_counts == [88, 15, 7]


@pytest.mark.quick
def test_unrelated_roboflow_uploads_with_one_name_are_both_used(tmp_path):
    write_sample(tmp_path, "train", "1_jpg.rf.aa", generate_scene(1))
    write_sample(tmp_path, "val", "1_jpg.rf.bb", generate_scene(3))
    dataset = read_dataset(write_data_yaml(tmp_path))
    assert get_stems(get_unseen_samples(dataset, "val")) == ["1_jpg.rf.bb"]


def test_panning_video_is_split_into_separated_segments(tmp_path):
    panorama = generate_scene(0, SCENE_SIZE + 3 * 200)
    for index in range(200):
        frame = panorama[:, 3 * index : 3 * index + SCENE_SIZE]
        write_sample(tmp_path, "train", f"frame_{index}", frame, (0.5, 0.5, 0.5, 0.5))
    splits = assign_splits(read_dataset(write_data_yaml(tmp_path)))
    train, val, holdout = (
        [int(stem.removeprefix("frame_")) for stem in get_stems(samples)]
        for samples in (splits.train, splits.val, splits.holdout)
    )
    assert len(train) >= 120
    assert splits.holdout_name == "set-aside"
    for first, second in ((train, val), (train, holdout), (val, holdout)):
        assert np.abs(np.subtract.outer(first, second)).min() > 2
