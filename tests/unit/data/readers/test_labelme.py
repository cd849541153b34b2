"""LabelMe json."""

import base64

import cv2
import numpy as np
import pytest

from rankcut.data.loading import read_dataset
from rankcut.errors import InputError
from tests.support.datasets import (
    HEIGHT,
    WIDTH,
)
from tests.support.format_fixtures import (
    MASK,
    MASK_BOX,
    get_boxes,
    join_findings,
    read_boxes_by_path,
    read_masks,
    write_image,
    write_json,
)

pytestmark = pytest.mark.quick


def write_labelme(root, shapes):
    write_image(root / "x.png")
    write_json(root / "x.json", {"shapes": shapes, "imageWidth": WIDTH, "imageHeight": HEIGHT})
    return root


def test_circles_and_polygons_are_boxes_and_points_are_dropped(tmp_path):
    shapes = [
        {"label": "a", "points": [[30, 20], [33, 24]], "shape_type": "circle"},
        {"label": "A", "points": [[1, 2], [9, 3], [5, 8]]},
        {"label": "b", "points": [[1, 2]], "shape_type": "point"},
    ]
    write_json(tmp_path / "train/x.json", {"shapes": shapes, "imagePath": "..\\train\\x.png"})
    write_image(tmp_path / "train/x.png")
    write_image(tmp_path / "train/not annotated.png")
    expected = {"train/x.png": [("A", 25, 15, 35, 25), ("A", 1, 2, 9, 8)]}
    assert read_boxes_by_path(tmp_path) == expected


def test_shape_without_a_label_is_rejected(tmp_path):
    shape = {"label": None, "points": [[30, 20], [33, 24]], "shape_type": "circle"}
    with pytest.raises(InputError, match=r"shapes\[0\]: has no label"):
        read_dataset(write_labelme(tmp_path, [shape]))


def test_group_is_one_object_for_each_label(tmp_path):
    parts = [("a", 0, 0), ("b", 0, 10), ("a", 0, 20), ("a", None, 30), ("a", None, 40)]
    shapes = [
        {"label": label, "group_id": group_id, "points": [[x, 2], [x + 5, 2], [x + 5, 8], [x, 8]]}
        for label, group_id, x in [*parts, ("__ignore__", None, 50)]
    ]
    dataset = read_dataset(write_labelme(tmp_path, shapes))
    expected = [("a", 0, 2, 25, 8), ("b", 10, 2, 15, 8), ("a", 30, 2, 35, 8), ("a", 40, 2, 45, 8)]
    assert get_boxes(dataset) == {"x": expected}
    assert "__ignore__" in join_findings(dataset, "dropped")
    assert [mask.sum() for mask in read_masks(tmp_path)] == [60, 30, 30, 30]


def test_mask_is_decoded(tmp_path):
    encoded = base64.b64encode(cv2.imencode(".png", MASK[2:9, 8:16])[1]).decode()
    shape = {"label": "a", "shape_type": "mask", "points": [[8, 2], [15, 8]], "mask": encoded}
    assert get_boxes(read_dataset(write_labelme(tmp_path, [shape]))) == {"x": [MASK_BOX]}
    np.testing.assert_array_equal(read_masks(tmp_path), [MASK])
