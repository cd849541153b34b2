"""Detection of pose rows in a dataset that has no `kpt_shape`."""

import re

import numpy as np
import pytest

from rankcut.errors import InputError
from tests.support.format_fixtures import read_first_sample, read_for_task, write_yolo_rows

pytestmark = pytest.mark.quick


def format_yolo_rows(rows):
    return "\n".join("0 " + " ".join(map(str, np.ravel(row))) for row in rows)


@pytest.mark.parametrize("shape", [(2, 3), (4, 3), (4, 2), (17, 2)])
@pytest.mark.parametrize("box_size", [0.1, 0.3])
def test_pose_rows_without_kpt_shape_are_rejected(shape, box_size, tmp_path):
    rng, rows = np.random.default_rng(0), []
    for center in rng.uniform(0.2, 0.8, (20, 2)):
        points = center + box_size * rng.uniform(-0.5, 0.5, (shape[0], 2))
        keypoints = np.column_stack((points, rng.integers(0, 3, shape[0])))[:, : shape[1]]
        rows.append([*center, box_size, box_size, *keypoints.ravel()])
    rows.append(rows[0][:-2])  # truncated
    with pytest.raises(InputError, match=re.escape(f"`kpt_shape: {list(shape)}`")):
        read_for_task(write_yolo_rows(tmp_path, format_yolo_rows(rows)), "detect")


@pytest.mark.parametrize("vertex_count", [4, 5, 8, 32])
@pytest.mark.parametrize("radius", [0.02, 0.1, 0.25])
def test_polygons_of_equal_length_are_not_detected_as_pose_rows(vertex_count, radius, tmp_path):
    rng, rows = np.random.default_rng(0), []
    for center in rng.uniform(0.25, 0.75, (20, 2)):
        angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False) + rng.uniform(0, 6)
        radii = radius * rng.uniform(0.3, 1, (vertex_count, 1))
        rows.append(center + radii * np.column_stack((np.cos(angles), np.sin(angles))))
    write_yolo_rows(tmp_path, format_yolo_rows(rows))
    assert len(read_first_sample(tmp_path, "segment").shapes) == 20
