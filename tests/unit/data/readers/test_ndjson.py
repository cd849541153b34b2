"""Ultralytics NDJSON."""

import json

import numpy as np
import pytest

from rankcut.data.loading import read_dataset
from rankcut.errors import InputError
from tests.support.datasets import write_file
from tests.support.format_fixtures import get_boxes, read_for_task, write_image

pytestmark = pytest.mark.quick

BOX_ROW = [1, 0.5, 0.5, 0.5, 0.5]
DIAMOND_ROW = [1, 0.5, 0.25, 0.75, 0.5, 0.5, 0.75, 0.25, 0.5]
DIAMOND = [[40, 10], [60, 20], [40, 30], [20, 20]]


def write_ndjson(root, annotations, header=(), image_fields=()):
    names = {"1": "b", "0": "a"}
    records = [{"type": "dataset", "path": "set", "class_names": names} | dict(header)]
    for split in ("train", "val"):
        write_image(root / f"set/images/{split}/x.png")
        record = {"type": "image", "file": "x.png", "split": split, "annotations": annotations}
        records.append(record | dict(image_fields))
    write_file(root / "set.ndjson", "\ufeff" + "\r\n".join(map(json.dumps, records)) + "\r\n\r\n")
    return root / "set.ndjson"


@pytest.mark.parametrize(
    ("task", "annotations", "points"),
    [
        ("detect", {"boxes": [BOX_ROW]}, None),
        ("detect", {"bboxes": [BOX_ROW]}, None),
        ("segment", {"boxes": [BOX_ROW], "segments": [DIAMOND_ROW]}, DIAMOND),
        ("obb", {"obb": [DIAMOND_ROW]}, DIAMOND),
        ("pose", {"pose": [[*BOX_ROW, 0.5, 0.25, 2, 0, 0, 0]]}, [[40, 10], [np.nan, np.nan]]),
        ("pose", {"pose": [[*BOX_ROW, 0.5, 0.25, 0.75, 0.5]]}, DIAMOND[:2]),
    ],
)
def test_each_task_is_read(task, annotations, points, tmp_path):
    path = write_ndjson(tmp_path, annotations, {"task": task})
    dataset = read_for_task(path, task)
    assert get_boxes(dataset) == get_boxes(read_dataset(tmp_path)) == {"x": [("b", 20, 10, 60, 30)]}
    assert [split[0].path.parent.name for split in dataset.splits.values()] == ["train", "val"]
    if points:
        np.testing.assert_allclose(dataset.splits["val"][0].shapes[0].points, points)


def test_classes_are_named_by_index(tmp_path):
    path = write_ndjson(tmp_path, {"boxes": [BOX_ROW]}, {"class_names": {"2": "c", "0": "a"}})
    assert read_dataset(path).names == ("a", "class1", "c")


@pytest.mark.parametrize(
    ("image_fields", "message"),
    [({}, r"ndjson:3: there is no image .*val.x\.png"), ({"url": "remote"}, "does not download")],
)
def test_missing_image_is_not_taken_from_another_split(image_fields, message, tmp_path):
    path = write_ndjson(tmp_path, {"boxes": [BOX_ROW]}, image_fields=image_fields)
    (tmp_path / "set/images/val/x.png").unlink()
    with pytest.raises(InputError, match=message):
        read_dataset(path)


@pytest.mark.parametrize(
    ("row", "header", "image_fields", "message"),
    [
        (BOX_ROW, {"task": "classify"}, {}, "`task` must be one of .* got 'classify'"),
        (BOX_ROW, {}, {"split": "other"}, "ndjson:2: .*`split` must be"),
        ([0, 40, 20, 10, 10], {}, {}, r"ndjson:2: boxes\[0\]: .*pixels"),
        ([None, *BOX_ROW[1:]], {}, {}, r"ndjson:2: boxes\[0\]: class None"),
        (BOX_ROW, {"task": "pose"}, {}, "kpt_shape"),
    ],
)
def test_invalid_record_error_names_the_cause(row, header, image_fields, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_dataset(write_ndjson(tmp_path, {"boxes": [row]}, header, image_fields))
