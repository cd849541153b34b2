"""COCO json, including the conventions of CVAT and Label Studio."""

import cv2
import numpy as np
import pytest
from pycocotools import mask as coco_mask
from ultralytics.utils.ops import xyxyxyxy2xywhr

from rankcut.data.loading import read_dataset
from rankcut.errors import InputError
from tests.support.datasets import HEIGHT, WIDTH, read_first_boxes, write_dataset, write_file
from tests.support.format_fixtures import (
    MASK,
    MASK_BOX,
    count_runs,
    get_boxes,
    get_stems,
    join_findings,
    read_first_sample,
    write_image,
    write_json,
)

pytestmark = pytest.mark.quick


def write_coco_subset(root, subset, stems, directory=None, info=None, **fields):
    images = [{"id": index, "file_name": f"{stem}.png"} for index, stem in enumerate(stems)]
    boxes = [{"image_id": index, "bbox": [10 + index, 4, 4, 3]} for index in range(len(stems))]
    annotations = [box | {"category_id": 1} | fields for box in boxes]
    for stem in stems:
        write_image(root / (directory or f"images/{subset}") / f"{stem}.png")
    content = {"categories": [{"id": 1, "name": "a"}], "images": images, "annotations": annotations}
    write_json(root / f"annotations/instances_{subset}.json", content | {"info": info})


def write_coco(root, annotations, prefix="instances", **category_fields):
    """Write one image for each split, with a box for each dict of fields in `annotations`."""
    defaults = {"image_id": 1, "category_id": 1, "bbox": [5, 5, 60, 30]}
    content = {
        "images": [{"id": 1, "file_name": "a.png", "width": WIDTH, "height": HEIGHT}],
        "categories": [{"id": 1, "name": "a"} | category_fields],
        "annotations": [defaults | fields for fields in annotations],
    }
    for split in ("train2017", "val2017"):
        write_image(root / split / "a.png")
        write_json(root / f"annotations/{prefix}_{split}.json", content)
    return root


def read_shapes(root, segmentations, task):
    write_coco(root, [{"segmentation": segmentation} for segmentation in segmentations])
    return read_first_sample(root, task).shapes


@pytest.mark.parametrize("bbox", [[10, 4, 4, 3], []])
@pytest.mark.parametrize("attributes", [None, {"occluded": False, "rotation": 90}])
def test_mask_is_a_crowd_unless_cvat_wrote_it(attributes, bbox, tmp_path):
    rle = {"size": [HEIGHT, WIDTH], "counts": count_runs(MASK.T.ravel())}
    fields = {"iscrowd": 1, "segmentation": rle, "attributes": attributes, "bbox": bbox}
    write_coco_subset(tmp_path, "default", ["x"], **fields)
    dataset = read_dataset(tmp_path)
    assert get_boxes(dataset) == {"x": [MASK_BOX]}
    assert dataset.splits["train"][0].crowd.tolist() == [attributes is None]


def test_subsets_without_a_split_name_are_training_data(tmp_path):
    subsets = {"Train": "t", "Validation": "v", "default": "d", "night_2": "v", "val_2": "w"}
    for subset, stem in subsets.items():
        write_coco_subset(tmp_path, subset, [stem])
    write_coco_subset(tmp_path, "old", ["o"], "archive")
    dataset = read_dataset(tmp_path)
    assert get_stems(dataset) == {"train": ["t", "d", "v"], "val": ["v", "w"]}
    assert dataset.splits["train"][2].path.parent.name == "night_2"
    assert "instances_old.json" in join_findings(dataset, "dropped")


@pytest.mark.parametrize("subset", ["default", "trainval"])
def test_source_file_does_not_leak_validation_images(subset, tmp_path):
    write_coco_subset(tmp_path, subset, ["t", "v"])
    write_coco_subset(tmp_path, "val", ["v"])
    write_file(tmp_path / "images/val/v.png", (tmp_path / f"images/{subset}/v.png").read_bytes())
    assert get_stems(read_dataset(tmp_path)) == {"train": ["t"], "val": ["v"]}


@pytest.mark.parametrize(("contributor", "box_count"), [("Label Studio", 1), ("", 2)])
def test_image_listed_twice_is_read_once(contributor, box_count, tmp_path):
    write_coco_subset(tmp_path, "train", ["x", "x"], info={"contributor": contributor})
    dataset = read_dataset(tmp_path)
    assert get_stems(dataset)["train"] == ["x"]
    assert get_boxes(dataset)["x"] == [MASK_BOX, ("a", 11, 4, 15, 7)][:box_count]


def test_ambiguous_files_are_rejected(tmp_path):
    for subset in ("v1", "v2"):
        write_coco_subset(tmp_path, subset, ["x"], "images")
    with pytest.raises(InputError, match=r"v1\.json and .*v2\.json could be the train labels"):
        read_dataset(tmp_path)


def test_corrupt_split_is_rejected(tmp_path):
    write_file(write_dataset(tmp_path, "coco") / "annotations/instances_val2017.json", "")
    with pytest.raises(InputError, match=r"instances_val2017\.json is not valid json"):
        read_dataset(tmp_path)


def test_missing_image_is_reported_in_the_directory_of_the_other_images(tmp_path):
    (write_dataset(tmp_path, "coco", counts=(3,)) / "train2017").rename(tmp_path / "images")
    (tmp_path / "images/a2.png").unlink()
    with pytest.raises(InputError, match=r"images.a2\.png: does not exist"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("seed", range(4))
def test_polygons_and_both_rle_forms_match_pycocotools(seed, tmp_path):
    rng = np.random.default_rng(seed)
    polygons = [
        (rng.uniform(0, 35, (5, 2)) + np.array([left, 5])).ravel().tolist() for left in (0, 40)
    ]
    polygon_rle = coco_mask.merge(coco_mask.frPyObjects(polygons, HEIGHT, WIDTH))
    ring = np.zeros((HEIGHT, WIDTH), np.uint8)
    cv2.circle(ring, (int(rng.integers(25, 55)), HEIGHT // 2), 15, 1, thickness=8)
    ring_rle = coco_mask.encode(np.asfortranarray(ring))
    compressed = ring_rle | {"counts": ring_rle["counts"].decode()}
    uncompressed = ring_rle | {"counts": count_runs(ring.T.ravel())}

    shapes = read_shapes(tmp_path, [polygons, compressed, uncompressed], "segment")

    for shape, expected in zip(shapes, (polygon_rle, ring_rle, ring_rle), strict=True):
        assert coco_mask.merge([shape.mask]) == expected
    filled_polygon = cv2.fillPoly(np.zeros_like(ring), [shapes[1].points.astype(np.int32)], 1)
    assert (filled_polygon != ring).sum() < 0.02 * ring.sum()  # the hole is preserved


@pytest.mark.parametrize(
    "rle",
    [
        {"size": [9, 9], "counts": [81]},
        {"size": [HEIGHT, WIDTH], "counts": [10**9] * 3},
        {"counts": "0"},
    ],
)
def test_invalid_rle_is_rejected(rle, tmp_path):
    with pytest.raises(InputError, match=r"annotations\[0\]: has invalid geometry"):
        read_shapes(tmp_path, [rle], "segment")


def test_keypoints_have_flip_indices_limbs_and_area(tmp_path):
    write_coco(tmp_path, [{}])
    annotation = {"keypoints": [10, 20, 2, 0, 0, 0, 30, 40, 1], "area": 77}
    names = ["left_eye", "nose", "right_eye"]
    write_coco(tmp_path, [annotation], "person_keypoints", keypoints=names, skeleton=[[1, 2]])
    sample = read_first_sample(tmp_path, "pose")
    np.testing.assert_array_equal(sample.shapes[0].points, [[10, 20], [np.nan, np.nan], [30, 40]])
    assert sample.skeleton.flip_indices == (2, 1, 0)
    assert sample.skeleton.limbs == ((0, 1),)
    assert sample.shapes[0].area == 77
    assert not read_first_sample(tmp_path, "detect").skeleton


def test_multipart_polygons_and_masks_become_oriented_boxes(tmp_path):
    parts = [[20, 10, 30, 10, 15, 25], [60, 30, 40, 30, 45, 25]]
    pixels = np.zeros((HEIGHT, WIDTH), np.uint8, order="F")
    pixels[10:30, 20:40] = pixels[20:30, 40:60] = 1
    rle = coco_mask.encode(pixels)
    shapes = read_shapes(tmp_path, [parts, rle | {"counts": rle["counts"].decode()}], "obb")
    expected = [xyxyxyxy2xywhr(np.reshape(parts, (1, 6, 2)))[0], [40, 20, 40, 20, 0]]
    for shape, box, tolerance in zip(shapes, expected, (1e-3, 1.01), strict=True):
        assert xyxyxyxy2xywhr(shape.points[None])[0] == pytest.approx(box, abs=tolerance)


def test_cvat_rotation_is_an_oriented_box(tmp_path):
    write_coco(tmp_path, [{"bbox": [20, 15, 30, 10], "attributes": {"rotation": 90}}])
    points = read_first_sample(tmp_path, "obb").shapes[0].points
    assert points == pytest.approx(np.array([[40, 5], [40, 35], [30, 35], [30, 5]]))


def test_cvat_rotation_is_applied_to_the_bounding_box(tmp_path):
    write_coco_subset(
        tmp_path, "default", ["x"], bbox=[20, 16, 20, 8], attributes={"rotation": 90.0}
    )
    assert read_first_boxes(tmp_path) == [("a", 26, 10, 34, 30)]
