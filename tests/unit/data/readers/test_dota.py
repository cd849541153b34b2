"""DOTA label files."""

import pytest

from rankcut.data.loading import read_dataset
from rankcut.errors import InputError
from tests.support.datasets import write_file
from tests.support.format_fixtures import (
    get_boxes,
    get_stems,
    join_findings,
    read_for_task,
    write_image,
)

pytestmark = pytest.mark.quick

DOTA_ROW = "40 10 60 20 40 30 20 20 storage-tank 0"
DIAMOND = [[40, 10], [60, 20], [40, 30], [20, 20]]  # the polygon of DOTA_ROW


def write_dota(root, text, images="{}/images", labels="{}/labelTxt"):
    for split in ("train", "val"):
        write_image(root / images.format(split) / "x.png")
        write_file(root / labels.format(split) / "x.txt", text)
    config = f"train: {images.format('train')}\nval: {images.format('val')}\n"
    write_file(root / "data.yaml", config + "names: [ship, storage tank]\n")
    return root


@pytest.mark.parametrize("has_yaml", [True, False])
@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("{}/images", "{}/labelTxt"),
        ("{}/images", "{}/labelTxt-v1.0/labelTxt"),
        ("{}/images", "{}/annfiles"),
        ("images/{}", "labels/{}_original"),
        ("images/{}", "labels/{}"),
        ("{}", "{}"),
    ],
)
def test_each_layout_is_read(images, labels, has_yaml, tmp_path):
    text = f"imagesource:GoogleEarth\r\ngsd:null\r\n{DOTA_ROW}\r\n1 2 9 2 9 8 1 8 ship 1\r\n"
    write_dota(tmp_path, text, images, labels)
    if not has_yaml:
        (tmp_path / "data.yaml").unlink()
    dataset = read_for_task(tmp_path, "obb")
    name = "storage tank" if has_yaml else "storage-tank"
    assert get_boxes(dataset) == {"x": [(name, 20, 10, 60, 30), ("ship", 1, 2, 9, 8)]}
    polygons = [split[0].shapes[0].points.tolist() for split in dataset.splits.values()]
    assert polygons == [DIAMOND, DIAMOND]
    assert "2 objects marked difficult" in join_findings(dataset, "noted")
    assert not join_findings(dataset, "dropped")


@pytest.mark.parametrize("ending", ["storage tank 0", "storage-tank", "1 0", "storage-tank 0.0"])
def test_class_spellings_match_the_data_yaml(ending, tmp_path):
    dataset = read_dataset(write_dota(tmp_path, f"40,10,60,20,40,30,20,20,{ending}"))
    assert get_boxes(dataset) == {"x": [("storage tank", 20, 10, 60, 30)]}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1 2 9 2 9 8 ship 0", "needs 8 coordinates"),
        ("#N/A 2 9 2 9 8 1 8 ship 0", "needs 8 coordinates"),
        ("1 2 9 2 9 8 1 8 car 0", "class 'car'"),
    ],
)
def test_invalid_row_is_rejected(row, message, tmp_path):
    with pytest.raises(InputError, match=rf"x\.txt:2: .*{message}"):
        read_dataset(write_dota(tmp_path, f"{DOTA_ROW}\n{row}"))


def test_split_without_labels_is_not_background(tmp_path):
    (write_dota(tmp_path, DOTA_ROW) / "data.yaml").unlink()
    write_image(tmp_path / "test/images/y.png")
    dataset = read_dataset(tmp_path)
    assert get_stems(dataset) == {"train": ["x"], "val": ["x"]}
    assert "1 test images" in join_findings(dataset, "dropped")


def test_yolo_labels_take_precedence_over_dota(tmp_path):
    write_dota(tmp_path, DOTA_ROW)
    for split in ("train", "val"):
        write_file(tmp_path / split / "labels/x.txt", "0 0.5 0.5 0.25 0.5")
    dataset = read_dataset(tmp_path)
    assert get_boxes(dataset) == {"x": [("ship", 30, 10, 50, 30)]}
    assert "2 DOTA files" in join_findings(dataset, "dropped")
