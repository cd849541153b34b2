"""YOLO rows of boxes, polygons, oriented boxes and keypoints."""

import numpy as np
import pytest
from ultralytics.data.dataset import YOLODataset
from ultralytics.utils.ops import xyxyxyxy2xywhr

from rankcut.data.loading import check_dataset
from rankcut.errors import InputError
from tests.support.datasets import HEIGHT, LABEL, WIDTH, read_first_boxes, write_dataset, write_file
from tests.support.format_fixtures import (
    join_findings,
    read_first_sample,
    read_for_task,
    write_yolo_rows,
)

pytestmark = pytest.mark.quick

BOX_ROW = "0 0.5 0.5 0.4 0.4"
POLYGON_ROW = "0 0.1 0.1 0.5 0.1 0.6 0.4 0.5 0.8 0.1 0.8"
OBB_ROW = "0 0.5 0.1 0.9 0.5 0.5 0.9 0.1 0.5"
POSE_ROW = f"{BOX_ROW} 0.4 0.4 2 0 0 0"
POSE_SETTINGS = {"kpt_shape": [2, 3]}


@pytest.mark.parametrize("seed", range(6))
def test_random_rows_round_trip(seed, tmp_path):
    rng = np.random.default_rng(seed)
    count, dimensions = int(rng.integers(1, 9)), 2 + seed % 2
    points = rng.uniform(0.05, 0.95, (count + 4, 2))
    is_unlabeled = rng.random((count, 1)) < 0.3
    pixel_points = points * (WIDTH, HEIGHT)

    def read_row(prefix, values, task, **settings):
        separator = rng.choice([" ", "\t", ", "])
        text = f"{prefix} {separator.join(map(str, np.ravel(values)))}"
        return read_first_sample(write_yolo_rows(tmp_path, text, **settings), task)

    assert read_row("0", points, "segment").shapes[0].points == pytest.approx(pixel_points)
    assert read_row("0", points[:4], "obb").shapes[0].points == pytest.approx(pixel_points[:4])
    keypoints = np.hstack((np.where(is_unlabeled, -1, points[:count]), 2 * ~is_unlabeled))
    sample = read_row(BOX_ROW, keypoints[:, :dimensions], "pose", kpt_shape=[count, dimensions])
    expected = np.where(is_unlabeled, np.nan, pixel_points[:count])
    np.testing.assert_allclose(sample.shapes[0].points, expected)
    assert sample.boxes[0] == pytest.approx([24, 12, 56, 28])


@pytest.mark.parametrize("vertex_count", [3, 5, 6, 150])
def test_oriented_boxes_from_polygons_match_ultralytics(vertex_count, tmp_path):
    vertices = np.random.default_rng(vertex_count).uniform(0.2, 0.8, 2 * vertex_count)
    write_yolo_rows(tmp_path, "0 " + " ".join(map(str, vertices)))
    loader = YOLODataset(tmp_path / "train", data={"names": {0: "a"}}, task="obb", augment=False)
    instances = loader.get_image_and_label(0)["instances"]
    instances.denormalize(WIDTH, HEIGHT)
    corners = read_first_sample(tmp_path, "obb").shapes[0].points
    expected = xyxyxyxy2xywhr(instances.segments)
    assert corners.shape == (4, 2)
    assert xyxyxyxy2xywhr(corners[None]) == pytest.approx(expected, abs=1e-2)


@pytest.mark.parametrize(
    ("task", "text", "settings", "message"),
    [
        ("segment", BOX_ROW, {}, "a.txt:1: the label is only a box, but a segmentation model"),
        ("segment", BOX_ROW, {}, "a segmentation model .* polygons"),
        ("segment", f"{POLYGON_ROW}\n{BOX_ROW}", {}, "a.txt:2: the label is only a box"),
        ("segment", POSE_ROW, POSE_SETTINGS, "pose dataset, but a segmentation model"),
        ("detect", POSE_ROW, POSE_SETTINGS, "pose dataset, but a detection model"),
        ("obb", BOX_ROW, {}, "only a box"),
        ("segment", POSE_ROW, {}, r"`kpt_shape: \[2, 3\]`"),
        ("pose", OBB_ROW, {}, "declares no keypoints"),
        ("pose", BOX_ROW, POSE_SETTINGS, "requires 10 numbers after the class, got 4"),
        ("pose", f"{BOX_ROW} 40 20 2 0 0 0", POSE_SETTINGS, "keypoints appear to be in pixels"),
        ("pose", f"{BOX_ROW} nan 0.5 2 0 0 0", POSE_SETTINGS, "not a number"),
        ("pose", POSE_ROW, {"kpt_shape": [2]}, r"`kpt_shape` must be .*, got \[2\]"),
        ("pose", POSE_ROW, POSE_SETTINGS | {"flip_idx": [1, 1]}, "`flip_idx` must list each"),
        ("pose", POSE_ROW, POSE_SETTINGS | {"kpt_oks_sigmas": [1, 0]}, "2 positive numbers"),
    ],
)
def test_invalid_label_error_names_the_cause(task, text, settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_for_task(write_yolo_rows(tmp_path, text, **settings), task)


def test_check_accepts_pose_labels_without_a_model(tmp_path):
    dataset = check_dataset(write_yolo_rows(tmp_path, POSE_ROW, **POSE_SETTINGS))
    assert dataset.summary()["train"]["boxes"] == 1
    assert not join_findings(dataset, "refused")


def test_box_far_outside_the_image_is_clipped(tmp_path):
    write_file(write_dataset(tmp_path, "yolo") / LABEL, "0 0.9 0.5 1.7 0.2")
    assert read_first_boxes(tmp_path) == [("scuff", 4, 16, 80, 24)]


def test_six_values_are_a_triangle_in_a_polygon_dataset(tmp_path):
    text = "0 0.5 0.5 0.25 0.25 0.75 1\n0 0 0 0.5 0 0.5 0.5 0 0.5"
    write_file(write_dataset(tmp_path, "yolo") / LABEL, text)
    assert read_first_boxes(tmp_path) == [("scuff", 20, 10, 60, 40), ("scuff", 0, 0, 40, 20)]


def test_box_row_among_polygons_is_reported(tmp_path):
    write_file(write_yolo_rows(tmp_path, POLYGON_ROW) / "val/a.txt", f"{OBB_ROW}\n{BOX_ROW}")
    [finding] = read_for_task(tmp_path, "detect").findings
    assert "val/a.txt:2: is a box row among 2 polygon rows" in str(finding)


def test_keypoint_at_the_origin_without_visibility_is_unlabeled(tmp_path):
    write_yolo_rows(tmp_path, f"{BOX_ROW} 0 0 0 0.5", kpt_shape=[2, 2])
    points = read_first_sample(tmp_path, "pose").shapes[0].points
    np.testing.assert_array_equal(points, [[np.nan, np.nan], [0, HEIGHT / 2]])


def test_moved_vertex_changes_only_the_segmentation_fingerprint(tmp_path):
    def compute_fingerprint(text, task):
        return read_for_task(write_yolo_rows(tmp_path, text), task).compute_fingerprint()

    moved_row = POLYGON_ROW.replace("0.6 0.4", "0.6 0.5")
    fingerprint = compute_fingerprint(POLYGON_ROW, "detect")
    assert compute_fingerprint(moved_row, "detect") == fingerprint
    assert compute_fingerprint(moved_row, "segment") != compute_fingerprint(POLYGON_ROW, "segment")
    expected_keys = {"class names", "train images", "train labels", "val images", "val labels"}
    assert set(fingerprint) == expected_keys
