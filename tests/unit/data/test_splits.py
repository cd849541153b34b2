"""Assigning images to the training, validation and held-out sets."""

import numpy as np
import pytest

from rankcut.data.loading import check_dataset, read_dataset
from rankcut.data.splits import assign_splits, get_unseen_samples, select_comparison_samples
from rankcut.errors import InputError
from tests.support.datasets import (
    CONFIG,
    IMAGE,
    generate_scene,
    get_stems,
    write_data_yaml,
    write_dataset,
    write_distinct_scenes,
    write_file,
    write_sample,
)


def summarize_splits(splits):
    return len(splits.train), len(splits.val), len(splits.holdout), splits.holdout_name


def count_distinct_paths(splits):
    return len({sample.path for sample in (*splits.train, *splits.val, *splits.holdout)})


def test_exact_duplicates_are_excluded_and_missing_splits_are_created(tmp_path):
    write_dataset(tmp_path, "yolo", counts=(320, 3))
    write_file(tmp_path / "images/val/val0.png", (tmp_path / IMAGE).read_bytes())
    dataset = read_dataset(tmp_path)
    assert get_stems(get_unseen_samples(dataset, "val")) == ["val1", "val2"]
    with pytest.raises(InputError, match="Too few images"):
        assign_splits(dataset, is_trained=True)

    write_file(tmp_path / "data.yaml", CONFIG.replace("val: images/val\n", ""))
    dataset = read_dataset(tmp_path)
    splits = assign_splits(dataset)
    assert [finding.action for finding in dataset.findings] == ["split"]
    assert summarize_splits(splits) == (256, 43, 21, "set-aside")
    assert count_distinct_paths(splits) == 320
    assert read_dataset(tmp_path).compute_fingerprint() == dataset.compute_fingerprint()


def test_small_validation_split_is_extended_with_training_images(tmp_path):
    dataset = check_dataset(write_distinct_scenes(tmp_path, train=150, val=30))
    splits = assign_splits(dataset)
    assert summarize_splits(splits) == (135, 23, 22, "set-aside")
    assert count_distinct_paths(splits) == 180
    with pytest.raises(InputError, match="Too few images"):
        assign_splits(dataset, is_trained=True)
    assert "weights that were trained on it will reject" in dataset.findings[-1].what


@pytest.mark.quick
def test_check_reports_that_a_search_would_reject_the_dataset(tmp_path):
    [finding] = check_dataset(write_distinct_scenes(tmp_path, train=8, val=4)).findings
    assert finding.what.startswith("a search will reject it. Too few images")


@pytest.mark.parametrize("val_directory", [None, "train", "copy"])
def test_evaluation_on_training_images_is_named_trained_on(val_directory, tmp_path):
    write_distinct_scenes(tmp_path, train=200)
    if val_directory == "copy":
        for index in range(60):
            write_sample(tmp_path, "copy", f"c{index}", generate_scene((0, index)))
    if val_directory:
        write_data_yaml(tmp_path, val=val_directory)
    dataset = read_dataset(tmp_path)
    assert summarize_splits(assign_splits(dataset)) == (160, 20, 20, "set-aside")
    splits = assign_splits(dataset, is_trained=True)
    assert summarize_splits(splits) == (160, 20, 20, "probably trained-on")
    assert select_comparison_samples(dataset, "train")[1] == "probably trained-on"
    if val_directory != "copy":
        assert select_comparison_samples(dataset, None)[1] == "probably trained-on"


def test_independent_test_split_keeps_its_name(tmp_path):
    dataset = read_dataset(write_distinct_scenes(tmp_path, train=100, test=20))
    assert summarize_splits(assign_splits(dataset, is_trained=True)) == (80, 20, 20, "test")
    assert select_comparison_samples(dataset, None)[1] == "test"


def test_evaluation_on_near_duplicates_is_named_training_like(tmp_path):
    for index in range(80):
        pixels = generate_scene(0) + np.uint8([index % 9, index // 9, 0])
        write_sample(tmp_path, "train" if index % 4 == 0 else "val", f"{index}", pixels)
    dataset = read_dataset(write_data_yaml(tmp_path))
    splits = assign_splits(dataset, is_trained=True)
    assert summarize_splits(splits) == (20, 40, 20, "training-like")
    assert select_comparison_samples(dataset, None)[1] == "training-like"
