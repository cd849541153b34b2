"""Properties of box repair and of the bounding boxes of rotated shapes."""

import numpy as np
import pytest

from rankcut.data.boxes import BoxRepair, enclose_ellipse, repair_box
from rankcut.data.readers.regions import build_ellipse

pytestmark = pytest.mark.quick

WIDTH, HEIGHT = 80, 40


def test_repair_equals_clipping_and_is_idempotent():
    for coordinates in np.random.default_rng(0).integers(-20, 100, (500, 4)):
        corners = np.sort(coordinates.reshape(2, 2), axis=0).clip(0, (WIDTH, HEIGHT))
        box, action, _ = repair_box(coordinates.tolist(), WIDTH, HEIGHT)
        if (corners[0] == corners[1]).any():
            assert (box, action) == (None, "dropped")
        else:
            assert box == tuple(corners.ravel())
            assert action == ("" if box == tuple(coordinates) else "repaired")
            assert repair_box(list(box), WIDTH, HEIGHT) == BoxRepair(box)


def test_bounding_box_of_an_ellipse_matches_its_polygon():
    for x, y, x_radius, y_radius, degrees in np.random.default_rng(0).uniform(1, 180, (50, 5)):
        polygon = build_ellipse((x, y), x_radius, y_radius, degrees).geometry.polygons[0]
        vertices = np.reshape(polygon, (-1, 2))
        expected = [*vertices.min(0), *vertices.max(0)]
        box = enclose_ellipse(x, y, x_radius, y_radius, degrees)
        assert box == pytest.approx(expected, abs=0.002 * max(x_radius, y_radius))
