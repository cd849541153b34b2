"""Pascal VOC, including the variants of roLabelImg and CVAT."""

import numpy as np
import pytest

from rankcut.data.loading import read_dataset
from rankcut.errors import InputError
from tests.support.datasets import BOXES, read_first_boxes, write_dataset, write_file
from tests.support.format_fixtures import (
    format_voc_xml,
    get_boxes,
    get_stems,
    join_findings,
    read_boxes_by_path,
    write_image,
)

pytestmark = pytest.mark.quick


def build_xml(**children):
    return "".join(f"<{tag}>{content}</{tag}>" for tag, content in children.items())


def test_parts_flags_rotated_boxes_and_polygons_are_handled(tmp_path):
    box = build_xml(xmin=1, ymin=2, xmax=9, ymax=8)
    part = build_xml(name="hand", bndbox=build_xml(xmin=3, ymin=3, xmax=4, ymax=4))
    vertices = [build_xml(pt=build_xml(x=x, y=y)) for x, y in ((1, 2), (7, 3), (5, 9))]
    objects = [
        build_xml(name="a", difficult=1, part=part, bndbox=box),
        build_xml(name="a", robndbox=build_xml(cx=30, cy=20, w=20, h=8, angle=np.pi / 2)),
        build_xml(name="a", polygon="".join(vertices)),
        build_xml(name="a", deleted=1, bndbox=box),
    ]
    write_file(
        tmp_path / "x.xml", build_xml(annotation="".join(build_xml(object=o) for o in objects))
    )
    write_image(tmp_path / "x.png")
    dataset = read_dataset(tmp_path)
    expected = [("a", 1, 2, 9, 8), ("a", 26, 10, 34, 30), ("a", 1, 2, 7, 9)]
    assert get_boxes(dataset) == {"x": expected}
    assert "1 parts" in join_findings(dataset, "dropped")
    assert "1 objects marked difficult" in join_findings(dataset, "noted")


def test_cvat_rotation_is_applied_to_the_bounding_box(tmp_path):
    attribute = build_xml(attribute=build_xml(name="rotation", value=90.0))
    document = format_voc_xml([("a", 20, 16, 40, 24)], build_xml(attributes=attribute))
    write_file(tmp_path / "Annotations/x.xml", document)
    write_image(tmp_path / "JPEGImages/x.png")
    assert read_first_boxes(tmp_path) == [("a", 26, 10, 34, 30)]


def test_cvat_subsets_are_training_data(tmp_path):
    lists = write_dataset(tmp_path, "voc") / "ImageSets/Main"
    write_file(tmp_path / "labelmap.txt", "scuff:0,0,0::\n")
    for name, text in {"train": "a0", "default": "a1", "day": "a2", "scuff": "a0 -1\n"}.items():
        write_file(lists / f"{name}.txt", text)
    assert get_stems(read_dataset(tmp_path))["train"] == ["a0", "a2", "a1"]


def test_each_year_is_read_with_its_own_files(tmp_path):
    for year in (2007, 2012):
        directory = tmp_path / f"VOC{year}"
        for split, stem in {"train": "a", "val": "b", "test": "c"}.items():
            write_image(directory / f"JPEGImages/{stem}.png")
            write_file(directory / f"ImageSets/Main/{split}.txt", stem)
            write_file(directory / f"Annotations/{stem}.xml", format_voc_xml([(year, 1, 1, 9, 9)]))
    (tmp_path / "VOC2012/Annotations/c.xml").unlink()  # as VOC2012 is published
    actual = {
        split: [(sample.path.parts[-3], sample.path.stem, *sample.classes) for sample in samples]
        for split, samples in read_dataset(tmp_path).splits.items()
    }
    assert actual == {
        "train": [("VOC2007", "a", 0), ("VOC2012", "a", 1)],
        "val": [("VOC2007", "b", 0), ("VOC2012", "b", 1)],
        "test": [("VOC2007", "c", 0)],
    }


def test_label_that_matches_two_images_requires_the_folder_tag(tmp_path):
    document = format_voc_xml(BOXES)
    write_file(tmp_path / "Annotations/0.xml", document)
    for directory in ("left", "right"):
        write_image(tmp_path / f"JPEGImages/{directory}/0.png")
    with pytest.raises(InputError, match=r"matches both .*left.* and .*right"):
        read_dataset(tmp_path)
    tags = build_xml(folder="right", filename="0.png")
    write_file(tmp_path / "Annotations/0.xml", document.replace("<object>", f"{tags}<object>", 1))
    assert list(read_boxes_by_path(tmp_path)) == ["JPEGImages/right/0.png"]
