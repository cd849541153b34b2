"""CVAT's XML exports for images and for video."""

import itertools

import numpy as np
import pytest

from rankcut.data.loading import read_dataset
from rankcut.errors import InputError
from tests.support.datasets import HEIGHT, WIDTH, write_file
from tests.support.format_fixtures import (
    MASK,
    count_runs,
    get_boxes,
    join_findings,
    read_boxes_by_path,
    read_first_sample,
    read_masks,
    write_image,
)

pytestmark = pytest.mark.quick


def write_cvat(root, body, stems, task=""):
    document = f"<annotations><meta><task>{task}</task></meta>{body}</annotations>"
    write_file(root / "annotations.xml", document)
    for stem in stems:
        write_image(root / f"images/{stem}.png")
    return root


def write_cvat_image(root, shapes):
    image = f'<image name="x.png" width="{WIDTH}" height="{HEIGHT}">{shapes}</image>'
    return write_cvat(root, image, ["x"])


def build_track(*keyframes):
    template = '<box frame="{}" xtl="{}" ytl="2" xbr="50" ybr="9" outside="{}"/>'
    return f'<track label="a">{"".join(itertools.starmap(template.format, keyframes))}</track>'


def test_shapes_labels_and_subsets_are_read(tmp_path):
    shapes = (
        '<box label="a" xtl="20" ytl="16" xbr="40" ybr="24" rotation="90"/>'
        '<polygon label="a" points="1,2;9,3;5,8"/>'
        '<ellipse label="b" cx="40" cy="20" rx="10" ry="4" rotation="90"/>'
        '<tag label="c"/>'
        '<mask label="b" left="3" top="4" width="5" height="6"/>'
        '<polyline label="c" points="0,0;5,5"/>'
    )
    labels = "".join(f"<label><name>{name}</name></label>" for name in "bac")
    document = (
        f"<annotations><meta><project><labels>{labels}</labels></project></meta>"
        f'<image name="x.png" subset="Train">{shapes}</image>'
        '<image name="x.png" subset="Validation"/></annotations>'
    )
    write_file(tmp_path / "annotations.xml", document)
    write_image(tmp_path / "images/Train/x.png")
    write_image(tmp_path / "images/Validation/x.png")
    boxes = [("a", 26, 10, 34, 30), ("a", 1, 2, 9, 8), ("b", 36, 10, 44, 30), ("b", 3, 4, 8, 10)]
    expected = {"images/Train/x.png": boxes, "images/Validation/x.png": []}
    assert read_boxes_by_path(tmp_path / "annotations.xml") == expected
    dataset = read_dataset(tmp_path)
    assert dataset.names == ("b", "a", "c")
    assert [finding.action for finding in dataset.findings] == ["dropped", "noted"]  # polyline, tag


def test_groups_merge_parts_but_not_boxes(tmp_path):
    polygon = '<polygon label="{}" group_id="1" points="{x},2;{x},8;30,8"/>'
    box = '<box label="a" group_id="2" xtl="{}" ytl="20" xbr="50" ybr="30"/>'
    shapes = [polygon.format(label, x=x) for label, x in (("a", 1), ("a", 60), ("b", 5))]
    write_cvat_image(tmp_path, "".join(shapes) + box.format(1) + box.format(9))
    expected = [("a", 1, 2, 60, 8), ("b", 5, 2, 30, 8), ("a", 1, 20, 50, 30), ("a", 9, 20, 50, 30)]
    assert get_boxes(read_dataset(tmp_path)) == {"x": expected}


def test_mask_merges_with_a_polygon(tmp_path):
    rle = ", ".join(map(str, count_runs(MASK[4:7, 10:14].ravel())))
    write_cvat_image(
        tmp_path,
        f'<mask label="a" group_id="1" rle="{rle}" left="10" top="4" width="4" height="3"/>'
        '<polygon label="a" group_id="1" points="30,10;40,10;40,20;30,20"/>',
    )
    expected = MASK.copy()
    expected[10:20, 30:40] = 1
    np.testing.assert_array_equal(read_masks(tmp_path), [expected])


def test_box_is_an_oriented_box_but_not_a_mask(tmp_path):
    write_cvat_image(tmp_path, '<box label="a" xtl="20" ytl="16" xbr="40" ybr="24" rotation="90"/>')
    points = read_first_sample(tmp_path, "obb").shapes[0].points
    np.testing.assert_allclose(points, [[34, 10], [34, 30], [26, 30], [26, 10]])
    with pytest.raises(InputError, match="only a box"):
        read_masks(tmp_path)


def test_track_without_metadata_ends_at_its_outside_frame(tmp_path):
    track = build_track((0, 1, 0), (1, 1, 1))
    write_file(tmp_path / "annotations.xml", f"<annotations>{track}</annotations>")
    paths = [f"images/frame_{frame:06}.PNG" for frame in range(2)]
    for path in paths:
        write_image(tmp_path / path)
    assert read_boxes_by_path(tmp_path) == {paths[0]: [("a", 1, 2, 50, 9)], paths[1]: []}


def test_video_export_of_images_follows_start_and_step(tmp_path):
    task = "<size>3</size><mode>annotation</mode><start_frame>4</start_frame>"
    task += "<frame_filter>step=2</frame_filter>"
    track = build_track((4, 1, 0), (6, 2, 0), (8, 2, 1))
    write_cvat(tmp_path, track, ["frame_10", "frame_6", "frame_8"], task)
    expected = {"frame_10": [("a", 1, 2, 50, 9)], "frame_6": [("a", 2, 2, 50, 9)], "frame_8": []}
    assert get_boxes(read_dataset(tmp_path)) == expected
    (tmp_path / "images/frame_6.png").unlink()
    with pytest.raises(InputError, match="3 images by index, and its directory has 2"):
        read_dataset(tmp_path)


def test_video_interpolates_and_skips_frames_outside_the_task(tmp_path):
    task = "<size>3</size><mode>interpolation</mode><frame_filter>step=2</frame_filter>"
    stems = [f"frame_{frame:06}" for frame in range(7)]
    dataset = read_dataset(write_cvat(tmp_path, build_track((0, 10, 0), (4, 30, 0)), stems, task))
    expected = {stems[frame]: [("a", 10 + 5 * frame, 2, 50, 9)] for frame in (0, 2, 4)}
    assert get_boxes(dataset) == expected
    assert "4 images that no annotation refers to" in join_findings(dataset, "dropped")


def test_corrupt_file_is_reported(tmp_path):
    write_cvat_image(tmp_path, '<box label="a" xtl="1" ytl="2" xbr="8" ybr="9"/>')
    write_file(tmp_path / "val.xml", "")
    assert "val.xml: is not a CVAT export" in join_findings(read_dataset(tmp_path), "dropped")
