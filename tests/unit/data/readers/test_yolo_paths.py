"""Resolution of the paths in a data yaml."""

import pytest

from rankcut.data.loading import check_dataset
from tests.support.datasets import BOXES, CONFIG, ONE, read_first_boxes, write_dataset, write_file
from tests.support.format_fixtures import write_image

pytestmark = pytest.mark.quick


def test_symbolic_links_are_followed_once(tmp_path):
    write_dataset(tmp_path, "yolo")
    write_image(tmp_path / "store/images/extra.png")
    write_file(tmp_path / "store/labels/extra.txt", ONE)
    for directory in ("images", "labels"):
        (tmp_path / directory / "train/linked").symlink_to(tmp_path / "store" / directory)
    (tmp_path / "images/train/parent").symlink_to("..")
    (tmp_path / "store/images/cycle").symlink_to(".")
    train = check_dataset(tmp_path).summary()["train"]
    assert (train["images"], train["boxes"]) == (4, 7)


def test_stale_path_is_resolved_by_its_last_components(tmp_path):
    write_dataset(tmp_path / "set", "yolo")
    write_file(tmp_path / "data.yaml", "path: C:\\Users\\else\\job\\set\n" + CONFIG)
    assert read_first_boxes(tmp_path / "data.yaml") == BOXES
