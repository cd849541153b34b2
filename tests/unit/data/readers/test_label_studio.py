"""Label Studio's JSON and JSON-MIN exports."""

import itertools

import numpy as np
import pytest

from rankcut.data.loading import read_dataset
from tests.support.format_fixtures import (
    LABEL_STUDIO_SIZE,
    MASK,
    MASK_BOX,
    build_label_studio_region,
    get_boxes,
    get_stems,
    join_findings,
    read_boxes_by_path,
    read_masks,
    write_image,
    write_json,
)

pytestmark = pytest.mark.quick


def write_label_studio(root, tasks, image="x.png"):
    write_image(root / image)
    write_json(root / "export.json", tasks)
    return root


def build_rectangle(x, **fields):
    return {"x": x, "y": 25, "width": 25, "height": 50} | fields


def test_uploads_rotations_and_canceled_tasks_are_handled(tmp_path):
    # The rotation is about the first corner.
    rectangle = build_label_studio_region("a", 40, 10, 60, 18) | {"rotation": 90}
    polygon = {"points": [[10, 10], [50, 20], [20, 50]], "polygonlabels": ["b"]}
    results = [LABEL_STUDIO_SIZE | {"value": value} for value in (rectangle, polygon)]
    annotations = {"x": {"result": results}, "y": {"result": [], "was_cancelled": True}}
    tasks = [
        {"annotations": [annotation], "data": {"image": f"/data/upload/3/0a1b2c3d-{stem}.png"}}
        for stem, annotation in annotations.items()
    ]
    write_label_studio(tmp_path, tasks)
    expected = {"x.png": [("a", 32, 10, 40, 30), ("b", 8, 4, 40, 20)]}
    assert read_boxes_by_path(tmp_path / "export.json") == expected


@pytest.mark.parametrize("order", [1, -1])
def test_json_min_keeps_the_latest_annotation(order, tmp_path):
    records = [
        {
            "image": "/data/upload/1/0a1b2c3d-my_x_1.png",
            "box": [build_rectangle(x, **LABEL_STUDIO_SIZE)],
            "label": [build_rectangle(x, labels=["a"], **LABEL_STUDIO_SIZE)],
            "updated_at": f"2025-01-{x}T00:00:00Z",
        }
        for x in (10, 25)[::order]
    ]
    dataset = read_dataset(write_label_studio(tmp_path, records, "my x (1).png"))
    assert get_stems(dataset)["train"] == ["my x (1)"]
    assert get_boxes(dataset) == {"my x (1)": [("a", 20, 10, 40, 30)]}
    assert not join_findings(dataset, "dropped")


def test_ground_truth_is_preferred_and_needs_no_original_size(tmp_path):
    values = [build_rectangle(x, rectanglelabels=["a"]) for x in ("25", 50)]
    results = [{"result": [{"value": value}]} for value in values]
    annotations = [results[0] | {"ground_truth": True}, results[1]]
    tasks = [
        {"data": {"image": "x.png"}, "annotations": annotations},
        {"data": {"image": "y.png"}, "annotations": [], "predictions": results},
    ]
    dataset = read_dataset(write_label_studio(tmp_path, tasks))
    assert get_boxes(dataset) == {"x": [("a", 20, 10, 40, 30)]}
    assert "tasks[1]" in join_findings(dataset, "dropped")


def test_brush_is_decoded(tmp_path):
    values = np.repeat(MASK.ravel() * 255, 4)
    bits = f"{len(values):032b}{7:05b}" + "".join(f"{width - 1:04b}" for width in (3, 4, 8, 16))
    for value, run in itertools.groupby(values):
        length = len(list(run))
        is_literal = length <= 8
        header = f"000{length - 1:03b}" if is_literal else f"111{length - 1:016b}"
        bits += header + f"{value:08b}" * (length if is_literal else 1)
    brush = {"rle": np.packbits(list(map(int, bits))).tolist(), "brushlabels": ["a"]}
    task = {
        "data": {"image": "x.png"},
        "annotations": [{"result": [LABEL_STUDIO_SIZE | {"value": brush}]}],
    }
    assert get_boxes(read_dataset(write_label_studio(tmp_path, [task]))) == {"x": [MASK_BOX]}
    np.testing.assert_array_equal(read_masks(tmp_path), [MASK])
